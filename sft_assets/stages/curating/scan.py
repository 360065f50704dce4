"""Scan the units of a dataset that have no stored scan yet."""

from pathlib import Path

from sft_assets.curation.scans import ScannedUnit, ScanRecord, record_path
from sft_assets.stages.curating.scan_task import ScanSettings, ScanTask, scan_unit
from sft_assets.stages.reread import DatasetUnit, read_again
from sft_assets.store.atomic import load_record
from sft_assets.store.bit_rot import warn_of_rot
from sft_assets.store.seals import all_hold, seals_under
from sft_assets.store.store import Store
from sft_assets.workers.workers import Workers


def scan(units: list[DatasetUnit], settings: ScanSettings, store: Store, workers: Workers) -> list[ScannedUnit]:
    """Returns each unit with its scans, which lie in the folder of its file's key and so go by the content."""
    signatures = _scan_paths(units, settings.signatures_name, store)
    contaminated = _scan_paths(units, settings.contaminated_name, store)
    records = _sound_records({path for path in signatures + contaminated if path}, store)

    # Two files with the same content share their scans, so the first to lack one makes it.
    claimed, missing = {None, *records}, {}
    for position, paths in enumerate(zip(signatures, contaminated, strict=True)):
        if not claimed.issuperset(paths):
            missing[position] = [None if path in claimed else path for path in paths]
            claimed.update(paths)
    if missing:
        size = sum(units[position].file.unit_bytes + 1 for position in missing)
        tasks = (
            ScanTask(texts, store.root.shards / units[position].shard.name, settings, *missing[position])
            for position, texts in read_again(units, missing)
        )
        with workers.progress("Curating", size, "bytes") as advance:
            for result in workers.executor_for(size, "bytes").map(scan_unit, tasks):
                advance(result.size)
                records |= result.records

    return [
        _scanned(unit, of_signatures, of_contaminated, records)
        for unit, of_signatures, of_contaminated in zip(units, signatures, contaminated, strict=True)
    ]


def _scan_paths(units: list[DatasetUnit], name: str | None, store: Store) -> list[Path | None]:
    return [store.root.shards / f"{unit.file.key}/{name}-{unit.number:06d}.arrow" if name else None for unit in units]


def _sound_records(paths: set[Path], store: Store) -> dict[Path, ScanRecord]:
    """Returns the record of each of these scans that is stored, and whose bytes are as they were written."""
    stored = {path: load_record(record_path(path), ScanRecord) for path in paths}
    records = {path: record for path, record in stored.items() if record and all_hold(record.files, path.parent)}
    seals = {file: seal for path, own in records.items() for file, seal in seals_under(path.parent, own.files).items()}
    rotten = store.rot.mark_rotten(seals)
    warn_of_rot(rotten)
    return {path: record for path, record in records.items() if path not in rotten}


def _scanned(
    unit: DatasetUnit, of_signatures: Path | None, of_contaminated: Path | None, records: dict[Path, ScanRecord]
) -> ScannedUnit:
    rows = next(records[path].rows for path in (of_signatures, of_contaminated) if path)
    files = [str(path) if path else None for path in (of_signatures, of_contaminated)]
    return ScannedUnit(unit.place, unit.shard.row_base, rows, *files)
