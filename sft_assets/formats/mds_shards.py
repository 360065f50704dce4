"""MosaicML's MDS container, for shards of one column whose values vary in size.

A shard is a count, the offsets of its samples and its config; then each sample, as a size and a value. All are u32.
"""

import json
import struct
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO

import msgspec
import numpy as np

from sft_assets.core.array_files import map_array, size_of
from sft_assets.core.errors import Damaged, UserError
from sft_assets.core.ragged import offsets_of, owners_at

MAX_SHARD_BYTES = 2**32 - 1
_U32 = struct.Struct("<I")


@dataclass(frozen=True)
class Column:
    name: str
    encoding: str

    @property
    def config(self) -> dict[str, Any]:
        """What a shard of this column says of itself, both in its own header and in the index."""
        return {
            "column_encodings": [self.encoding],
            "column_names": [self.name],
            "column_sizes": [None],
            "compression": None,
            "format": "mds",
            "hashes": [],
            "size_limit": None,
            "version": 2,
        }

    @property
    def header(self) -> bytes:
        return json.dumps(self.config, sort_keys=True).encode()


class Samples:
    """Appends samples to an open shard, and keeps their offsets."""

    def __init__(self, file: BinaryIO) -> None:
        self._file = file
        self._end = file.tell()
        self.offsets = bytearray(_U32.pack(self._end))

    def add(self, value: bytes) -> None:
        self._end += _U32.size + len(value)
        if self._end > MAX_SHARD_BYTES:
            raise UserError("outputs.mds.shards: an MDS shard holds at most 4 GiB. Raise `shards`, or remove it.")
        self._file.write(_U32.pack(len(value)) + value)
        self.offsets += _U32.pack(self._end)


@contextmanager
def new_shard(path: Path, column: Column, count: int) -> Iterator[Samples]:
    """Opens a shard for exactly `count` samples, and writes their offsets once they are all added."""
    with path.open("wb") as file:
        file.seek(_U32.size * (count + 2))
        file.write(column.header)
        samples = Samples(file)
        yield samples
        file.seek(0)
        file.write(_U32.pack(count) + samples.offsets)


def write_index(folder: Path, shards: Sequence[Path], column: Column) -> None:
    (folder / "index.json").write_text(json.dumps(_index(shards, column), sort_keys=True))


def _index(shards: Sequence[Path], column: Column) -> dict[str, Any]:
    entries = []
    for path in shards:
        raw_data = {"basename": path.name, "bytes": size_of(path), "hashes": {}}
        entries.append({**column.config, "raw_data": raw_data, "samples": _count(path), "zip_data": None})
    return {"shards": entries, "version": 2}


def _count(path: Path) -> int:
    with path.open("rb") as file:
        return int.from_bytes(file.read(_U32.size), "little")


def indexed_column(folder: Path, shards: Sequence[Path], columns: Sequence[Column]) -> Column:
    """Returns the one of these columns that the shards hold. Raises `Damaged` unless the index lists just them."""
    path = folder / "index.json"
    try:
        index = msgspec.json.decode(map_array(path, np.uint8).data)
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
        raise Damaged(f"{path} can't be read as JSON: {error}") from None
    for column in columns:
        if index == _index(shards, column):
            return column
    raise Damaged(f"{path} doesn't describe the shards beside it.")


class Shards:
    """The samples of several shards as one sequence, memory-mapped."""

    def __init__(self, paths: Sequence[Path], column: Column) -> None:
        self._shards = [_Shard(path, column) for path in paths]
        self._starts = offsets_of([shard.count for shard in self._shards])

    def __len__(self) -> int:
        return int(self._starts[-1])

    def read(self, start: int, stop: int) -> Iterator[memoryview]:
        first, last = owners_at(self._starts, [start, stop - 1])
        for number in range(first, last + 1):
            shard, before = self._shards[number], int(self._starts[number])
            yield from map(shard.value, range(max(start - before, 0), min(stop - before, shard.count)))


class _Shard:
    def __init__(self, path: Path, column: Column) -> None:
        self._path = path
        self._bytes = map_array(path, np.uint8).data
        self.count = int.from_bytes(self._bytes[: _U32.size], "little")
        config = _U32.size * (self.count + 2)
        if self._bytes[config : config + len(column.header)] != column.header:
            raise Damaged(f"{path} is not an MDS shard of `{column.name}`.")

    def value(self, sample: int) -> memoryview:
        start, stop = struct.unpack_from("<II", self._bytes, _U32.size * (sample + 1))
        size = stop - start - _U32.size
        if size < 0 or stop > len(self._bytes) or _U32.unpack_from(self._bytes, start) != (size,):
            raise Damaged(f"{self._path}: the offsets of sample {sample} don't fit its size.")
        return self._bytes[start + _U32.size : stop]
