"""Parquet as TRL, axolotl and fms-hf-tuning take it: unpadded `input_ids`, `attention_mask` and `labels`.

Pairs, votes and prompts have a column of ids for each part instead, such as `chosen_ids`.
"""

from collections.abc import Callable
from pathlib import Path

import numpy as np
import pyarrow as pa

from sft_assets.core.batch import Batch
from sft_assets.core.dataset_rules import Rules
from sft_assets.core.errors import Damaged
from sft_assets.core.layouts import LAYOUTS, PROMPTS, Layout, Parts
from sft_assets.core.ragged import Ragged
from sft_assets.formats.base import BaseReader, Examples, ShardedWriter, examples_in
from sft_assets.formats.integer_lists import booleans, checked_batch, integer_lists
from sft_assets.formats.parquet_shards import ShardFolder, list_array, split_folder, write_shard
from sft_assets.published.example_index import ExampleIndex

IGNORED = -100
TOKEN_COLUMNS = (
    *("input_ids", "attention_mask", "labels", "seq_lengths"),
    *(f"{part}_ids" for layout in LAYOUTS.values() for part in layout.parts),
)
OtherColumns = Callable[[Examples, range], dict[str, pa.Array]]


class Writer(ShardedWriter):
    def __init__(self, folder: Path, split: Examples, shards: int | None, others: OtherColumns | None = None) -> None:
        super().__init__(folder, split, shards)
        self._others = others

    @staticmethod
    def estimate_bytes(rules: Rules, examples: float, tokens: float) -> float:
        return tokens * 3  # compressed

    def write(self, number: int, examples: range) -> None:
        tables = (self._table(part, batch) for part, batch in self.split.batches(examples))
        write_shard(split_folder(self.folder, self.split.name), number, tables)

    def _table(self, examples: range, batch: Batch) -> pa.Table:
        return pa.table(_columns(batch) | (self._others(self.split, examples) if self._others else {}))


def _columns(batch: Batch) -> dict[str, pa.Array]:
    return _part_columns(batch, batch.parts) if batch.parts else _sequence_columns(batch)


def _part_columns(batch: Batch, parts: Parts) -> dict[str, pa.Array]:
    ids = {name: batch.part(name) for name in parts.layout.parts}
    columns = {f"{name}_ids": list_array(own.values, own.offsets, np.int32) for name, own in ids.items()}
    return columns if parts.labels is None else columns | {"label": pa.array(parts.labels)}


def _sequence_columns(batch: Batch) -> dict[str, pa.Array]:
    columns = labelled_columns(batch)
    if batch.sequences is not None:
        columns["seq_lengths"] = list_array(batch.sequences.values, batch.sequences.offsets, np.int32)
    return columns


def labelled_columns(batch: Batch, prefix: str = "") -> dict[str, pa.Array]:
    """Returns the three columns that Hugging Face's collators take."""
    ids, offsets = batch.ids.values, batch.ids.offsets
    labels = ids if batch.mask is None else np.where(batch.mask, ids, IGNORED)
    return {
        f"{prefix}input_ids": list_array(ids, offsets, np.int32),
        f"{prefix}attention_mask": list_array(np.ones(len(ids), np.int8), offsets, np.int8),
        f"{prefix}labels": list_array(labels, offsets, np.int32),
    }


class Reader(BaseReader):
    def __init__(self, folder: Path, split: str, index: ExampleIndex | None) -> None:
        self._folder = split_folder(folder, split)
        self._shards = ShardFolder(self._folder)

    def __len__(self) -> int:
        return len(self._shards)

    def read(self, start: int, stop: int) -> Batch:
        arrays = self._shards.read(start, stop)
        where = examples_in(self._folder, start, stop)
        if layout := _layout_of(arrays):
            parts = [integer_lists(arrays, f"{name}_ids", where) for name in layout.parts]
            return Batch.of_parts(layout, parts, booleans(arrays, "label", where) if layout.has_label else None)
        ids, labels = (integer_lists(arrays, name, where) for name in ("input_ids", "labels"))
        trained = labels.values != IGNORED
        if not np.array_equal(ids.offsets, labels.offsets) or ((labels.values != ids.values) & trained).any():
            raise Damaged(
                f"{self._folder}: between examples {start} and {stop}, a label is neither its id nor {IGNORED}."
            )
        sequences = integer_lists(arrays, "seq_lengths", where) if "seq_lengths" in arrays else None
        return checked_batch(ids, Ragged(trained.view(np.uint8), ids.offsets), sequences, where)

    def read_ids(self, start: int, stop: int) -> Ragged:
        where = examples_in(self._folder, start, stop)
        return integer_lists(self._shards.read(start, stop, "input_ids"), "input_ids", where)


def _layout_of(columns: dict[str, pa.Array]) -> Layout | None:
    """Returns the layout that the columns are of. One answer's is enough, so that a pair can't pass for a prompt."""
    if "input_ids" in columns or "prompt_ids" not in columns:
        return None
    answered = (own for own in LAYOUTS.values() if any(f"{name}_ids" in columns for name in own.answers))
    return next(answered, PROMPTS)
