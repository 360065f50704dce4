"""The folder that LLaMA-Factory loads as its `tokenized_path`, with the columns that its own processors make."""

from collections import Counter
from pathlib import Path
from typing import Annotated, Literal

import msgspec
import numpy as np
import pyarrow as pa

from sft_assets.core.batch import Batch
from sft_assets.core.errors import Damaged
from sft_assets.core.ragged import Ragged, offsets_of, positions_in
from sft_assets.core.rules import Rules
from sft_assets.formats.base import BaseReader, ShardedWriter
from sft_assets.formats.integer_lists import integer_lists
from sft_assets.formats.parquet import IGNORED
from sft_assets.formats.parquet_shards import list_array
from sft_assets.formats.saved_dataset import SavedSplit, describe_split, split_folder, write_shard
from sft_assets.published.example_index import ExampleIndex

_Columns = dict[str, pa.Array]

_MEDIA = ("images", "videos", "audios")  # its collators for pairs and votes demand these
_SETTINGS_KEY = b"sft_assets.settings"  # in each shard's schema
_PACKS_WARNING = (
    "are packs. Set `neat_packing: true` in LLaMA-Factory, or the conversations of each will attend to each other"
)


class _Settings(msgspec.Struct, frozen=True):
    """All that the columns depend on besides the examples."""

    version: Literal[1]
    max_length: Annotated[int, msgspec.Meta(gt=0, lt=2**32)] | None
    pad_id: Annotated[int, msgspec.Meta(ge=0, lt=2**31)]

    @property
    def pack_width(self) -> int:
        """Its collator pads a batch to a multiple of 8, but not `position_ids`. So it must find nothing to pad."""
        return -(-(self.max_length or 0) // 8) * 8


class Writer(ShardedWriter):
    @staticmethod
    def estimate_bytes(rules: Rules, examples: float, tokens: float) -> float:
        return tokens * (16 if rules.packed else 9)

    def begin(self) -> None:
        split_folder(self.folder, self.split.name).mkdir()

    def write(self, number: int, examples: range) -> Counter[str]:
        batches = (self._record_batch(batch, part.start) for part, batch in self.split.batches(examples))
        write_shard(split_folder(self.folder, self.split.name), number, batches)
        return Counter({_PACKS_WARNING: len(examples)} if self.rules.packed else {})

    def _record_batch(self, batch: Batch, start: int) -> pa.RecordBatch:
        settings = _Settings(1, self.rules.max_length, self.rules.pad_id)
        if batch.sequences is not None:
            columns = _pack_columns(batch, settings)
        else:
            columns = _sequence_columns(batch.ids, batch.full_mask)
        media = dict.fromkeys(_MEDIA, pa.nulls(len(batch.ids)))
        return pa.record_batch(columns | media, metadata={_SETTINGS_KEY: msgspec.json.encode(settings)})

    def finish(self, parts: int) -> None:
        describe_split(split_folder(self.folder, self.split.name), parts)


def _sequence_columns(ids: Ragged, mask: np.ndarray, prefix: str = "") -> _Columns:
    return {
        f"{prefix}input_ids": list_array(ids.values, ids.offsets, np.int32),
        f"{prefix}attention_mask": list_array(np.ones(len(mask), np.int8), ids.offsets, np.int8),
        f"{prefix}labels": list_array(np.where(mask, ids.values, IGNORED), ids.offsets, np.int32),
    }


def _pack_columns(batch: Batch, settings: _Settings) -> _Columns:
    """Returns the columns of packs, as `neat_packing` makes them: `attention_mask` numbers the conversations."""
    sequences, width = batch.full_sequences, settings.pack_width
    is_own = (np.arange(width) < batch.ids.lengths[:, None]).ravel()  # [packs * width]

    def padded(values: np.ndarray, filler: int) -> pa.Array:
        rows = np.full(len(is_own), filler, np.int32)
        rows[is_own] = values
        return list_array(rows, np.arange(len(batch.ids) + 1) * width, np.int32)

    positions = positions_in(sequences.values)
    is_trained = (batch.full_mask != 0) & (positions > 0)  # or the conversation before would be trained to predict it
    return {
        "input_ids": padded(batch.ids.values, settings.pad_id),
        "attention_mask": padded(np.repeat(positions_in(sequences.lengths) + 1, sequences.values), 0),
        "labels": padded(np.where(is_trained, batch.ids.values, IGNORED), IGNORED),
        "position_ids": padded(positions, 0),
    }


class Reader(BaseReader):
    """Reads the examples from some of the columns, and then holds every column to what those examples give."""

    def __init__(self, folder: Path, split: str, index: ExampleIndex | None) -> None:
        self._folder = split_folder(folder, split)
        self._rows = SavedSplit(self._folder)
        self.keeps_first_mask = "position_ids" not in self._rows.names
        try:
            self._settings = msgspec.json.decode(self._rows.metadata.get(_SETTINGS_KEY, b""), type=_Settings)
        except (msgspec.DecodeError, UnicodeDecodeError) as error:
            raise Damaged(f"{self._folder} has no settings that this version of sft-assets knows ({error}).") from None

    def __len__(self) -> int:
        return len(self._rows)

    def read(self, start: int, stop: int) -> Batch:
        found = self._rows.read(start, stop)
        where = f"{self._folder}, from example {start} to {stop - 1}"
        if "position_ids" in found:
            batch = _packs(found, self._settings.pack_width, where)
            expected = _pack_columns(batch, self._settings)
        else:
            batch = _sequences(found, where)
            expected = _sequence_columns(batch.ids, batch.full_mask)
        for name, column in (expected | dict.fromkeys(_MEDIA, pa.nulls(stop - start))).items():
            if name not in found or not found[name].equals(column):
                raise Damaged(f"{where}: `{name}` is missing, or doesn't agree with the other columns.")
        return batch


def _sequences(columns: _Columns, where: str, prefix: str = "") -> Batch:
    ids, labels = (integer_lists(columns, prefix + name, where) for name in ("input_ids", "labels"))
    if not np.array_equal(ids.offsets, labels.offsets):
        raise Damaged(f"{where}: `{prefix}labels` has another length than its ids.")
    return Batch(ids, (labels.values != IGNORED).view(np.uint8))


def _packs(columns: _Columns, width: int, where: str) -> Batch:
    padded = _sequences(columns, where)
    numbers = integer_lists(columns, "attention_mask", where)
    if not width or (padded.ids.lengths != width).any() or (numbers.lengths != width).any():
        raise Damaged(f"{where}: a pack is not padded to {width:,} tokens.")
    grid = numbers.values.reshape(-1, width)  # [packs, width], as are the next two
    is_own = grid != 0
    opens = is_own & (np.diff(grid, prepend=0) != 0)
    lengths = np.diff(np.flatnonzero(opens[is_own]), append=np.count_nonzero(is_own))
    ids = Ragged(padded.ids.values[is_own.ravel()], offsets_of(is_own.sum(axis=1)))
    return Batch(ids, padded.full_mask[is_own.ravel()], Ragged(lengths, offsets_of(opens.sum(axis=1))))
