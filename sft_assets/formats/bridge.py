"""Megatron-Bridge's packed Parquet. Its mask is shifted left by one within each sequence."""

from pathlib import Path

import numpy as np
import pyarrow as pa

from sft_assets.core.batch import Batch
from sft_assets.core.ragged import Ragged, offsets_of
from sft_assets.core.rules import Rules
from sft_assets.formats.base import BaseReader, ShardedWriter
from sft_assets.formats.integer_lists import checked_batch, integer_lists
from sft_assets.formats.parquet_shards import ShardFolder, list_array, split_folder, write_shard
from sft_assets.published.example_index import ExampleIndex


class Writer(ShardedWriter):
    @staticmethod
    def estimate_bytes(rules: Rules, examples: float, tokens: float) -> float:
        return tokens * 1.7  # compressed

    def write(self, number: int, examples: range) -> None:
        tables = (_table(batch) for _, batch in self.split.batches(examples))
        write_shard(split_folder(self.folder, self.split.name), number, tables)


def _table(batch: Batch) -> pa.Table:
    sequences = batch.full_sequences
    # `bounds` is [sequences + 1], in the batch's tokens; `starts` is [sequences], each within its own pack.
    bounds = offsets_of(sequences.values)
    mask = np.roll(batch.full_mask, -1)
    mask[bounds[1:] - 1] = 0
    starts = bounds[:-1] - np.repeat(batch.ids.offsets[:-1], sequences.lengths)
    return pa.table(
        {
            "input_ids": list_array(batch.ids.values, batch.ids.offsets, np.int32),
            "loss_mask": list_array(mask, batch.ids.offsets, np.int8),
            "seq_start_id": list_array(starts, sequences.offsets, np.int32),
        }
    )


class Reader(BaseReader):
    keeps_first_mask = False

    def __init__(self, folder: Path, split: str, index: ExampleIndex | None) -> None:
        self._folder = split_folder(folder, split)
        self._shards = ShardFolder(self._folder)

    def __len__(self) -> int:
        return len(self._shards)

    def read(self, start: int, stop: int) -> Batch:
        arrays = self._shards.read(start, stop)
        where = f"{self._folder}, from example {start} to {stop - 1}"
        ids, shifted, starts = (
            integer_lists(arrays, name, where) for name in ("input_ids", "loss_mask", "seq_start_id")
        )
        mask = Ragged(np.roll(shifted.values, 1), shifted.offsets)
        return checked_batch(ids, mask, _sequence_lengths(starts, ids.offsets), where)


def _sequence_lengths(starts: Ragged, pack_offsets: np.ndarray) -> Ragged:
    # `starts` has a row for each pack, counted from that pack's first token; `pack_offsets` is [packs + 1].
    starts_in_batch = starts.values.astype(np.int64) + np.repeat(pack_offsets[:-1], starts.lengths)
    return Ragged(np.diff(starts_in_batch, append=pack_offsets[-1]), starts.offsets)
