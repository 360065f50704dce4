"""A token shard: flat arrays in an Arrow file, which is memory-mapped when it is read.

A shard is one row of the file, and each column is a list. That lets arrays of different lengths share one file, which
a rename then commits. Only a bundle's file has several shards, and their names end in `#` and the row.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import xxhash

from sft_assets.core.array_files import start_syncing
from sft_assets.core.ragged import Ragged, offsets_of
from sft_assets.core.segments import SEGMENT
from sft_assets.store.atomic import new_file
from sft_assets.store.seals import Seal

# Version 1, which names no version, has no row ids.
SHARD_VERSION = 2
_ROW_MARK = "#"
_SHORT_ROW = 200  # tokens. Under this, a copy of a row costs less than a view.


@dataclass(frozen=True)
class TokenShard:
    ids: Ragged  # [examples] of uint16 or uint32, without BOS and EOS for text
    segments: Ragged  # [examples] of SEGMENT; for text, its sentences or nothing
    rows: np.ndarray  # [examples]: the row of each, from 1 within the unit
    hashes: np.ndarray  # [examples]: `content_hash` of the ids, seeded with a pair's or a vote's `columns`
    rejected: pa.StructArray  # [drops], from `drops_to_arrow`
    row_ids: np.ndarray | None = None  # [examples]: the id of each one's row
    rejected_row_ids: np.ndarray | None = None  # [drops]
    columns: pa.StructArray | None = None  # [examples]: what they carry besides tokens, if anything
    prompt_hashes: np.ndarray | None = None  # [examples]: of the first thing that each one's row asks
    kept_columns: pa.StructArray | None = None  # [examples]: the source's `keep_columns`, each value as JSON
    parts: np.ndarray | None = None  # [examples]: which of the rows that `transform` made of its row, if there is one

    def save(self, path: Path) -> Seal:
        return save_shards([self], path)

    @classmethod
    def open(cls, path: Path) -> "TokenShard":
        file, row = file_and_row(path.name)
        return ShardFile(path.with_name(file)).shard(row)


class ShardFile:
    def __init__(self, path: Path) -> None:
        with pa.memory_map(str(path)) as source:  # the mapping outlives the descriptor
            mapped = source.read_buffer()  # given the file itself, Arrow would hand the reading to its threads
        record = pa.ipc.open_file(mapped).get_batch(0)
        self._columns = {
            name: (_from_arrow(lists.values), lists.offsets.to_pylist())
            for name, lists in zip(record.schema.names, record.columns, strict=True)
        }

    def shard(self, row: int) -> TokenShard:
        arrays = {name: values[offsets[row] : offsets[row + 1]] for name, (values, offsets) in self._columns.items()}
        ids = Ragged(arrays.pop("ids"), arrays.pop("id_offsets"))
        segments = Ragged(arrays.pop("segments").view(SEGMENT), arrays.pop("segment_offsets"))
        return TokenShard(ids, segments, **arrays)


def save_shards(shards: Sequence[TokenShard], path: Path) -> Seal:
    """Saves shards of one source in a file."""
    rows = list(map(_arrays_of, shards))
    lists = {name: _as_lists([row[name] for row in rows]) for name in rows[0]}
    record = pa.record_batch(lists, metadata={"version": str(SHARD_VERSION)})
    with new_file(path) as draft, pa.OSFile(str(draft), "wb") as sink, pa.ipc.new_file(sink, record.schema) as writer:
        writer.write_batch(record)
    start_syncing(path)
    return Seal.of(path)


def name_within(file: str, row: int) -> str:
    """Returns the name of a shard that shares its file."""
    return f"{file}{_ROW_MARK}{row}"


def file_and_row(name: str) -> tuple[str, int]:
    """Returns where the shard of this name is."""
    file, _, row = name.partition(_ROW_MARK)
    return file, int(row or 0)


def _arrays_of(shard: TokenShard) -> dict[str, Any]:
    flattened = {
        "ids": shard.ids.values,
        "id_offsets": shard.ids.offsets,
        "segments": shard.segments.values.view(np.uint64),
        "segment_offsets": shard.segments.offsets,
    }
    return flattened | {name: own for name, own in vars(shard).items() if name not in flattened and own is not None}


def _as_lists(arrays: list[Any]) -> pa.Array:
    """Returns a list for each array. They are all NumPy's, or all Arrow's."""
    join = np.concatenate if isinstance(arrays[0], np.ndarray) else pa.concat_arrays
    values = arrays[0] if len(arrays) == 1 else join(arrays)
    return pa.LargeListArray.from_arrays(_to_arrow(offsets_of(list(map(len, arrays)))), _to_arrow(values))


# Arrow's own conversions of numbers would import pandas, which takes each worker half a second.


def _to_arrow(array: np.ndarray | pa.Array) -> pa.Array:
    if not isinstance(array, np.ndarray):
        return array
    data = pa.py_buffer(np.ascontiguousarray(array))
    return pa.Array.from_buffers(pa.from_numpy_dtype(array.dtype), len(array), [None, data])


def _from_arrow(array: pa.Array) -> Any:
    return array if isinstance(array, pa.StructArray) else np.from_dlpack(array)


def content_hash(ids: np.ndarray, seed: int = 0) -> int:
    return xxhash.xxh3_64_intdigest(ids.data, seed)


def content_hashes(ids: Ragged, seeds: Iterable[int]) -> np.ndarray:
    """Returns each row's `content_hash`, without making an array of each."""
    rows: Iterable[bytes | memoryview]
    if len(ids.values) < _SHORT_ROW * len(ids):
        buffers = [None, pa.py_buffer(ids.offsets * ids.values.itemsize), pa.py_buffer(ids.values)]
        rows = pa.Array.from_buffers(pa.large_binary(), len(ids), buffers).to_pylist()
    else:
        rows = (ids.values.data[start:stop] for start, stop in pairwise(ids.offsets.tolist()))
    return np.fromiter(map(xxhash.xxh3_64_intdigest, rows, seeds), np.uint64, len(ids))
