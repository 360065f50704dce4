"""Megatron-Bridge's packed Parquet. Its mask is shifted left by one within each sequence, which may be padded."""

from pathlib import Path
from typing import Annotated, Literal

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from sft_assets.core.batch import Batch
from sft_assets.core.dataset_rules import Rules
from sft_assets.core.errors import Damaged
from sft_assets.core.ragged import Ragged, offsets_of, positions_in
from sft_assets.formats.base import BaseReader, ShardedWriter, examples_in
from sft_assets.formats.integer_lists import checked_batch, integer_lists
from sft_assets.formats.parquet_shards import ShardFolder, list_array, split_folder, write_shard
from sft_assets.published.example_index import ExampleIndex

_PADDING_KEY = b"sft_assets.padding"  # in the footer of each shard that is padded


class _Padding(msgspec.Struct, frozen=True):
    """Bridge gives the model a sequence less its last token. That much is padded to a multiple, with untrained EOS."""

    version: Literal[1]
    multiple: Annotated[int, msgspec.Meta(gt=1, lt=2**31)]
    token: Annotated[int, msgspec.Meta(ge=0, lt=2**31)]

    def padded_lengths(self, sequences: Ragged) -> Ragged:
        lengths = sequences.values.astype(np.int64)
        return Ragged(lengths + (1 - lengths) % self.multiple, sequences.offsets)

    def add(self, batch: Batch) -> Batch:
        padded = self.padded_lengths(batch.full_sequences)
        is_own = _own_tokens(batch.full_sequences, padded)
        ids = np.full(len(is_own), self.token, np.int32)
        ids[is_own] = batch.ids.values
        mask = np.zeros(len(is_own), np.uint8)
        mask[is_own] = batch.full_mask
        return Batch(Ragged(ids, offsets_of(padded.sums())), mask, padded)

    def remove(self, batch: Batch, sequences: Ragged, where: str) -> Batch:
        """Returns the batch with sequences of these lengths. Raises `Damaged` unless the rest is just the padding."""
        padded, found = self.padded_lengths(sequences), batch.full_sequences
        if not padded.equals(found):
            raise Damaged(f"{where}: a sequence is not padded to a multiple of {self.multiple}.")
        is_own = _own_tokens(sequences, padded)
        if (batch.ids.values[~is_own] != self.token).any() or batch.full_mask[~is_own].any():
            raise Damaged(f"{where}: a sequence's padding is trained, or is not the token {self.token}.")
        ids = Ragged(batch.ids.values[is_own], offsets_of(sequences.sums()))
        return Batch(ids, batch.full_mask[is_own], sequences)


def _own_tokens(sequences: Ragged, padded: Ragged) -> np.ndarray:
    """Returns, for each token of the padded sequences, whether it is no padding."""
    return positions_in(padded.values) < np.repeat(sequences.values, padded.values)


class Writer(ShardedWriter):
    @staticmethod
    def estimate_bytes(rules: Rules, examples: float, tokens: float) -> float:
        return tokens * 1.7  # compressed

    def write(self, number: int, examples: range) -> None:
        tables = (self._padded_table(batch) for _, batch in self.split.batches(examples))
        write_shard(split_folder(self.folder, self.split.name), number, tables)

    def _padded_table(self, batch: Batch) -> pa.Table:
        rules = self.rules
        if rules.pad_multiple == 1:
            return _table(batch)
        padding = _Padding(1, rules.pad_multiple, rules.pad_id if rules.eos_id is None else rules.eos_id)
        return _table(padding.add(batch)).replace_schema_metadata({_PADDING_KEY: msgspec.json.encode(padding)})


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
        self._padding = _padding_of(min(self._folder.glob("*.parquet")))
        self._index = index

    def __len__(self) -> int:
        return len(self._shards)

    def read(self, start: int, stop: int) -> Batch:
        arrays = self._shards.read(start, stop)
        where = examples_in(self._folder, start, stop)
        ids, shifted, starts = (
            integer_lists(arrays, name, where) for name in ("input_ids", "loss_mask", "seq_start_id")
        )
        mask = Ragged(np.roll(shifted.values, 1), shifted.offsets)
        batch = checked_batch(ids, mask, _sequence_lengths(starts, ids.offsets), where)
        if self._padding is None or self._index is None:
            return batch
        # A sequence may itself end in EOS, so only the index has its length.
        pieces = self._index.pieces_of(start, stop)
        return self._padding.remove(batch, Ragged(pieces.values["length"], pieces.offsets), where)


def _padding_of(shard: Path) -> _Padding | None:
    stored = (pq.read_metadata(shard).metadata or {}).get(_PADDING_KEY)
    try:
        return msgspec.json.decode(stored, type=_Padding) if stored else None
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        raise Damaged(
            f"{shard}: its footer gives no padding that this version of sft-assets knows ({error})."
        ) from None


def _sequence_lengths(starts: Ragged, pack_offsets: np.ndarray) -> Ragged:
    # `starts` has a row for each pack, counted from that pack's first token; `pack_offsets` is [packs + 1].
    starts_in_batch = starts.values.astype(np.int64) + np.repeat(pack_offsets[:-1], starts.lengths)
    return Ragged(np.diff(starts_in_batch, append=pack_offsets[-1]), starts.offsets)
