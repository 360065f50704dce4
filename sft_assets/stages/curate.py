"""Stage: find a dataset's contaminated rows, and then the near-duplicates among the rest. It reads no token."""

import logging
import shutil
from collections import Counter
from collections.abc import Iterable
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import pyarrow as pa

from sft_assets.core.errors import UserError
from sft_assets.core.notes import Finding, Note, ReportedWarning
from sft_assets.core.warnings import warnings_of
from sft_assets.curation.curated import DROPS, DROPS_FILE, Curated, CuratedRecord
from sft_assets.curation.near_dedup.find import find_near_duplicates
from sft_assets.curation.scans import ScannedUnit
from sft_assets.curation.unit_drops import ShownDrop, UnitDrops, choose_shown, unit_drops
from sft_assets.curation.unit_list import UnitList
from sft_assets.recipe.curation import NearDedup
from sft_assets.recipe.selection import Target
from sft_assets.shards.source_index import SourceIndex
from sft_assets.stages.curating.curate_keys import PinnedBenchmarks, curated_fingerprint, curated_inputs, stored_curated
from sft_assets.stages.curating.match_samples import match_samples
from sft_assets.stages.curating.scan import scan
from sft_assets.stages.curating.scan_task import ScanSettings
from sft_assets.stages.mix import checked_inputs
from sft_assets.stages.pin import Pinned
from sft_assets.stages.reread import DatasetUnit, list_units
from sft_assets.stages.tokenize import Tokenized
from sft_assets.store.atomic import new_folder
from sft_assets.store.fingerprint import checksum
from sft_assets.store.seals import seal_folder, seals_under
from sft_assets.store.store import Store
from sft_assets.workers.workers import Workers

log = logging.getLogger(__name__)

NO_TEXT = Note(
    "not_compared",
    "its rows are token ids and have no text, so `dedup: near` keeps them all",
    "dedup",
    "`dedup: true` drops exact copies.",
    unit="source",
)


def curate(
    target: Target, tokens: Tokenized, pinned: Pinned, benchmarks: PinnedBenchmarks, store: Store, workers: Workers
) -> Curated:
    """Returns the rows that a dataset leaves out. Its `tokens` say only how the `pinned` files were cut into units."""
    with store.writing():
        sources = checked_inputs(target, tokens, store).sources
        inputs = curated_inputs(target, pinned.sources, benchmarks)
        key = curated_fingerprint(inputs)
        if curated := stored_curated(target, key, store):
            return curated
        _require_text_to_decontaminate(target, sources)
        if curated := _copy_from_another_dataset(target, key, store):
            return curated
        log.info("%s: curating", target.name)

        units, settings = list_units(sources, pinned.sources), _scan_settings(target, benchmarks)
        scanned = scan(units, settings, store, workers)
        folder = store.root.work(target.name) / key
        with new_folder(folder, store.root.scratch) as unfinished, TemporaryDirectory(dir=store.root.scratch) as spills:
            unit_list = UnitList.save(scanned, Path(spills))
            executor = workers.executor_for(sum(source.tally.bytes for source in sources), "bytes")
            if isinstance(target.spec.dedup, NearDedup):
                with workers.progress("Comparing", sum(unit.rows for unit in scanned), "rows") as advance:
                    find_near_duplicates(unit_list, target.spec.dedup.near, executor, advance)
            results = executor.map(partial(unit_drops, unit_list), range(len(units)))
            dropped, picks = _write_drops(unfinished / DROPS_FILE, units, results)
            record = CuratedRecord(
                fingerprint=key,
                inputs=inputs,
                scans=list(filter(None, [settings.signatures_name, settings.contaminated_name])),
                compared=_rows_by_source(units, scanned),
                dropped=dropped,
                matches=match_samples(picks, units, settings, executor),
                warnings=[warning for own in settings.benchmarks for warning in own.warnings] + _without_text(sources),
                files=seal_folder(unfinished),
            )
        store.rot.trust(seals_under(folder, record.files))
        return Curated(folder, record)


def restore_scans(
    target: Target, tokens: Tokenized, pinned: Pinned, benchmarks: PinnedBenchmarks, store: Store, workers: Workers
) -> None:
    """Makes again those of a dataset's scans that are damaged or missing, though no stage needs them now."""
    with store.writing():
        units = list_units(checked_inputs(target, tokens, store).sources, pinned.sources)
        scan(units, _scan_settings(target, benchmarks), store, workers)


def _copy_from_another_dataset(target: Target, key: str, store: Store) -> Curated | None:
    """Returns a copy of the drops of a dataset that is curated alike, such as this one under another tokenizer."""
    folders = sorted(store.root.work("").glob(f"*/{key}"))
    for other in filter(None, map(Curated.load, folders)):
        drops = other.folder / DROPS_FILE
        if drops.is_file() and checksum(drops) == other.record.files[DROPS_FILE].xxh128:
            log.info("%s: curated as %s was", target.name, other.folder.parent.name)
            folder = store.root.work(target.name) / key
            with new_folder(folder, store.root.scratch) as unfinished:
                shutil.copy2(drops, unfinished)  # with its time, so that its seal holds
            return Curated(folder, other.record)
    return None


def _scan_settings(target: Target, benchmarks: PinnedBenchmarks) -> ScanSettings:
    dedup, decontaminate = target.spec.dedup, target.spec.decontaminate
    compare = dedup.compare if isinstance(dedup, NearDedup) else None
    return ScanSettings(compare, benchmarks.required_by(target), decontaminate.coverage if decontaminate else 1)


def _rows_by_source(units: list[DatasetUnit], scanned: list[ScannedUnit]) -> dict[str, int]:
    rows: Counter[str] = Counter()
    for unit, own in zip(units, scanned, strict=True):
        rows[unit.source] += own.rows
    return dict(rows)


def _require_text_to_decontaminate(target: Target, sources: list[SourceIndex]) -> None:
    for source in sources:
        if target.benchmarks and source.shape.tokenized:
            raise UserError(
                f"datasets.{target.name}.decontaminate: the rows of `{source.key}` are token ids, and have no text to "
                "search. Give that source the files with the text, or take it out of `sources`."
            )


def _without_text(sources: list[SourceIndex]) -> list[ReportedWarning]:
    return [warning for own in sources if own.shape.tokenized for warning in warnings_of(own.key, [Finding(NO_TEXT)])]


def _write_drops(
    path: Path, units: list[DatasetUnit], results: Iterable[UnitDrops]
) -> tuple[dict[str, dict[str, int]], list[ShownDrop]]:
    """Writes each unit's drops as they come. Returns their counts by source and reason, and those to be shown."""
    counts: dict[str, Counter[str]] = {unit.source: Counter() for unit in units}
    picks: list[ShownDrop] = []
    options = pa.ipc.IpcWriteOptions(compression="zstd", use_threads=False)
    with pa.OSFile(str(path), "wb") as sink, pa.ipc.new_file(sink, DROPS, options=options) as writer:
        for unit, result in zip(units, results, strict=True):
            writer.write_batch(result.drops)
            counts[unit.source].update(result.counts)
            picks += result.picks
    return {source: dict(own) for source, own in counts.items()}, choose_shown(picks)
