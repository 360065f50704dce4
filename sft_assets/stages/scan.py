"""Read a dataset's sources again, unit for unit as they were tokenized, and scan the units that lack a scan."""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from itertools import groupby
from pathlib import Path

from sft_assets.core.errors import UserError
from sft_assets.curation.scans import ScannedUnit, ScanRecord, record_path
from sft_assets.shards.source_index import ShardRef, SourceIndex
from sft_assets.sources.files import DataFile
from sft_assets.sources.readers import read_first, read_units
from sft_assets.sources.units import Unit
from sft_assets.stages.pin import PinnedSource
from sft_assets.stages.scan_task import ScanSettings, ScanTask, UnitTexts, scan_unit
from sft_assets.store.atomic import load_record
from sft_assets.store.fingerprint import all_hold
from sft_assets.store.rot import seals_under, warn_of_rot
from sft_assets.store.store import Store
from sft_assets.workers.workers import Workers


@dataclass(frozen=True, eq=False)
class SourceFile:
    source: PinnedSource
    data: DataFile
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
            file = SourceFile(source, data, rows_left, shards.tally.bytes // max(len(shards.shards), 1))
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


def scan(units: list[DatasetUnit], settings: ScanSettings, store: Store, workers: Workers) -> list[ScannedUnit]:
    """Returns each unit with its scans, which lie beside its shard and so go by the file's content."""
    signatures = _scan_paths(units, settings.signatures_name, store)
    contaminated = _scan_paths(units, settings.contaminated_name, store)
    records = _sound_records({path for path in signatures + contaminated if path}, store)

    # Two files with the same content share their scans, so the first to lack one makes it.
    claimed, missing = {None, *records}, {}
    for position, paths in enumerate(zip(signatures, contaminated, strict=True)):
        if not claimed.issuperset(paths):
            missing[position] = [None if path in claimed else path for path in paths]
            claimed.update(paths)
    if size := sum(units[position].file.unit_bytes + 1 for position in missing):
        tasks = (
            ScanTask(texts, store.root.shards / units[position].shard.name, settings, *missing[position])
            for position, texts in read_again(units, missing)
        )
        with workers.progress("Curating", size, "bytes") as advance:
            for result in workers.executor_for(size, "bytes").map(scan_unit, tasks):
                advance(result.size)
                records |= result.records

    return [
        _scanned(unit, signed, found, records)
        for unit, signed, found in zip(units, signatures, contaminated, strict=True)
    ]


def _scan_paths(units: list[DatasetUnit], name: str | None, store: Store) -> list[Path | None]:
    shards = (store.root.shards / unit.shard.name for unit in units)
    return [shard.with_name(f"{name}-{shard.name}") if name else None for shard in shards]


def _sound_records(paths: set[Path], store: Store) -> dict[Path, ScanRecord]:
    """Returns the record of each of these scans that is stored, and whose bytes are as they were written."""
    stored = {path: load_record(record_path(path), ScanRecord) for path in paths}
    records = {path: record for path, record in stored.items() if record and all_hold(record.files, path.parent)}
    seals = {file: seal for path, own in records.items() for file, seal in seals_under(path.parent, own.files).items()}
    rotten = store.rot.expose(seals)
    warn_of_rot(rotten)
    return {path: record for path, record in records.items() if path not in rotten}


def _scanned(
    unit: DatasetUnit, signed: Path | None, found: Path | None, records: dict[Path, ScanRecord]
) -> ScannedUnit:
    rows = next(records[path].rows for path in (signed, found) if path)
    files = [str(path) if path else None for path in (signed, found)]
    return ScannedUnit(unit.place, unit.shard.row_base, rows, *files)
