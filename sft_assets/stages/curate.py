"""Stage: find a dataset's contaminated rows, and then the near-duplicates among the rest. It reads no token."""

import logging
from collections import Counter
from collections.abc import Iterable
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import pyarrow as pa

from sft_assets.core.errors import UserError
from sft_assets.core.notes import Finding, Note, ReportedWarning, warnings_of
from sft_assets.curation.curated import DROPS, DROPS_FILE, Curated, CuratedRecord
from sft_assets.curation.near import UnitList, find_near_duplicates
from sft_assets.curation.unit_drops import Pick, UnitDrops, shown, unit_drops
from sft_assets.recipe.curation import NearDedup
from sft_assets.recipe.selection import Target
from sft_assets.shards.source_index import SourceIndex
from sft_assets.stages.curate_keys import PinnedBenchmarks, curated_fingerprint, curated_inputs, stored_curated
from sft_assets.stages.match_samples import match_samples
from sft_assets.stages.mix import checked_inputs
from sft_assets.stages.pin import Pinned
from sft_assets.stages.scan import DatasetUnit, list_units, scan
from sft_assets.stages.scan_task import ScanSettings
from sft_assets.stages.tokenize import Tokenized
from sft_assets.store.atomic import new_folder
from sft_assets.store.fingerprint import seal_folder
from sft_assets.store.rot import seals_under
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
        own_benchmarks = benchmarks.required_by(target)
        inputs = curated_inputs(target, pinned.sources, benchmarks)
        key = curated_fingerprint(inputs)
        if curated := stored_curated(target, key, store):
            return curated
        _require_text_to_decontaminate(target, sources)
        log.info("%s: curating", target.name)

        near = target.spec.dedup if isinstance(target.spec.dedup, NearDedup) else None
        coverage = target.spec.decontaminate.coverage if target.spec.decontaminate else 1
        settings = ScanSettings(near.compare if near else None, own_benchmarks, coverage)
        units = list_units(sources, pinned.sources)
        scanned = scan(units, settings, store, workers)

        executor = workers.executor_for(sum(source.tally.bytes for source in sources), "bytes")
        folder = store.root.work(target.name) / key
        with new_folder(folder, store.root.scratch) as unfinished, TemporaryDirectory(dir=store.root.scratch) as spills:
            listed = UnitList(Path(spills))
            listed.save(scanned)
            if near:
                with workers.progress("Comparing", sum(unit.rows for unit in scanned), "rows") as advance:
                    find_near_duplicates(listed, near.near, executor, advance)
            results = executor.map(partial(unit_drops, listed), range(len(units)))
            dropped, picks = _write_drops(unfinished / DROPS_FILE, units, results)
            matches = match_samples(picks, units, settings, executor)
            files = seal_folder(unfinished)
        store.rot.trust(seals_under(folder, files))

        compared: Counter[str] = Counter()
        for unit, own in zip(units, scanned, strict=True):
            compared[unit.source] += own.rows
        warnings = [warning for benchmark in own_benchmarks for warning in benchmark.warnings] + _without_text(sources)
        return Curated(folder, CuratedRecord(key, inputs, dict(compared), dropped, matches, warnings, files))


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
) -> tuple[dict[str, dict[str, int]], list[Pick]]:
    """Writes each unit's drops as they come. Returns their counts by source and reason, and those to be shown."""
    counts: dict[str, Counter[str]] = {unit.source: Counter() for unit in units}
    picks: list[Pick] = []
    options = pa.ipc.IpcWriteOptions(compression="zstd", use_threads=False)
    with pa.OSFile(str(path), "wb") as sink, pa.ipc.new_file(sink, DROPS, options=options) as writer:
        for unit, result in zip(units, results, strict=True):
            writer.write_batch(result.drops)
            counts[unit.source].update(result.counts)
            picks += result.picks
    return {source: dict(own) for source, own in counts.items()}, shown(picks)
