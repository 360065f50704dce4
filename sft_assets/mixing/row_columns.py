"""What a plan's rows hold besides tokens, gathered in the plan's order: their JSON, and their kept columns."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
import pyarrow as pa

from sft_assets.core.array_files import map_array
from sft_assets.core.json_types import JsonType, common_type, to_arrow, type_of
from sft_assets.core.ragged import groups_of, offsets_of
from sft_assets.mixing.plan import Split
from sft_assets.shards.shard import TokenShard

_OFFSET = np.dtype("<i8")
_MAX_OPEN_FILES = 10_000  # beside the shards, which count against the same limit of mappings


@dataclass(frozen=True)
class RowLines:
    """A folder with a file for each shard: where each entry's line starts and the last one ends, and then the lines."""

    folder: Path

    def save(self, shard: int, entries: int, lines: Iterable[tuple[int, bytes]]) -> None:
        """Saves the lines of some of a shard's entries, which come in order."""
        lengths = np.zeros(entries, np.int64)
        header = (entries + 1) * _OFFSET.itemsize
        with (self.folder / str(shard)).open("wb", buffering=1 << 20) as file:
            file.seek(header)
            for entry, line in lines:
                lengths[entry] = file.write(line)
            file.seek(0)
            file.write((offsets_of(lengths) + header).astype(_OFFSET).data)

    def of(self, split: Split, examples: range) -> Iterator[memoryview]:
        """Yields the line of each row that starts in these examples."""
        opened = lru_cache(_MAX_OPEN_FILES)(self._open)
        places = split.places_of(examples)
        for shard, entry, _ in places[places["start"] == 0].tolist():
            offsets, data = opened(shard)
            yield data[offsets[entry] : offsets[entry + 1]]

    def _open(self, shard: int) -> tuple[np.ndarray, memoryview]:
        data = map_array(self.folder / str(shard), np.uint8)
        header = data[: _OFFSET.itemsize].view(_OFFSET)[0]
        return data[:header].view(_OFFSET), data.data


@dataclass(frozen=True)
class RowColumns:
    """The columns that Parquet has besides tokens: any that `lines` hold, and then the kept ones."""

    kept: dict[str, JsonType]
    lines: RowLines | None
    in_lines: dict[str, JsonType]

    def of(self, split: Split, examples: range) -> dict[str, pa.Array]:
        columns = {}
        if self.lines:
            rows = list(map(msgspec.json.decode, self.lines.of(split, examples)))
            columns = {name: to_arrow([row.get(name) for row in rows], kind) for name, kind in self.in_lines.items()}
        places = split.places_of(examples)
        for name, kind in self.kept.items():
            columns[name] = to_arrow(_kept_values(split, places, name), kind)
            if split.rules.packed or split.rules.chunk:  # an example has several rows, and a value for each
                offsets = split.index.pieces_of(examples.start, examples.stop).offsets
                columns[name] = pa.ListArray.from_arrays(offsets.astype(np.int32), columns[name])
        return columns


def kept_types(shard: Path) -> dict[str, JsonType]:
    """Returns the type of each column that a shard keeps."""
    kept = TokenShard.open(shard).kept_columns
    if kept is None:
        return {}
    values = {name: _decoded(kept.field(name).unique()) for name in kept.type.names}
    return {name: common_type(map(type_of, own)) for name, own in values.items()}


def _kept_values(split: Split, places: np.ndarray, name: str) -> list[Any]:
    """Returns a kept column's value at each place, and None where the source doesn't keep it."""
    values: list[Any] = [None] * len(places)
    for number, group in groups_of(places["shard"]):
        kept = split.catalog.shard(number).kept_columns
        if kept is not None and name in kept.type.names:
            found = _decoded(kept.field(name).take(places["entry"][group]))
            for position, value in zip(group.tolist(), found, strict=True):
                values[position] = value
    return values


def _decoded(texts: pa.Array) -> Iterator[Any]:
    return (None if text is None else msgspec.json.decode(text) for text in texts.to_pylist())
