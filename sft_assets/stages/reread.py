"""Read a dataset's sources again, unit for unit as they were tokenized, for stages that need the rows' text."""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from itertools import groupby, islice
from typing import Any

from sft_assets.core.errors import UserError
from sft_assets.recipe.source import SourceSpec
from sft_assets.shards.source_index import ShardRef, SourceIndex
from sft_assets.sources.files import DataFile
from sft_assets.sources.raw import Shape
from sft_assets.sources.readers import read_first, read_units
from sft_assets.sources.units import Unit, naming_file_in_errors
from sft_assets.stages.pin import PinnedSource


@dataclass(frozen=True)
class UnitTexts:
    """A unit, with all that a worker needs to read its rows."""

    spec: SourceSpec
    shape: Shape
    file: DataFile
    unit: Unit

    def items(self, count: int | None) -> Iterator[Any]:
        """Yields the unit's items, or the first `count`."""
        with naming_file_in_errors(self.file):
            yield from islice(self.unit.rows(), count)
            self.file.require_unchanged()


@dataclass(frozen=True, eq=False)
class SourceFile:
    source: PinnedSource
    data: DataFile
    key: str
    limit: int | None  # what was left of the source's, when this file was reached
    unit_bytes: int  # on average

    def units(self) -> Iterator[Unit]:
        spec, column = self.source.spec, self.source.raw.shape.column
        return read_first(self.data, spec, column, self.limit) if self.limit else read_units(self.data, spec, column)


@dataclass(frozen=True)
class DatasetUnit:
    file: SourceFile
    number: int  # within the file
    shard: ShardRef

    @property
    def source(self) -> str:
        return self.file.source.raw.key

    @property
    def place(self) -> str:
        return f"{self.source}:{self.file.data.name}"


def list_units(indexes: list[SourceIndex], sources: Mapping[str, PinnedSource]) -> list[DatasetUnit]:
    """Returns a unit for each of the sources' shards, in order."""
    units = []
    for index in indexes:
        source = sources[index.key]
        rows_left = source.spec.limit
        for shards, data in zip(index.files, source.raw.listing.files, strict=False):  # a `limit` stops short
            file = SourceFile(source, data, shards.key, rows_left, shards.tally.bytes // max(len(shards.shards), 1))
            units += [DatasetUnit(file, number, shard) for number, shard in enumerate(shards.shards)]
            rows_left = rows_left and rows_left - shards.tally.read
    return units


def read_again(units: list[DatasetUnit], wanted: Collection[int]) -> Iterator[tuple[int, UnitTexts]]:
    """Yields the units at these positions, in order. It opens no other file, and reads none further than it must."""
    for file, positions in groupby(sorted(wanted), lambda position: units[position].file):
        spec, shape = file.source.spec, file.source.raw.shape
        numbered = enumerate(file.units())
        for position in positions:
            unit = next((unit for number, unit in numbered if number == units[position].number), None)
            if unit is None:
                raise UserError(f"{file.data} has changed since it was tokenized. Build again.")
            yield position, UnitTexts(spec, shape, file.data, unit)
