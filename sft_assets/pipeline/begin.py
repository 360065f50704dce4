"""The start of a build, with Dagster or without: pin the sources, find what is pending, and start the workers."""

import logging
from contextlib import suppress
from dataclasses import dataclass

from sft_assets.core.errors import UserError
from sft_assets.pipeline.detected_kinds import without_misfits
from sft_assets.pipeline.pending import Pending, pending
from sft_assets.pipeline.pins import Pins
from sft_assets.pipeline.prepare import prepare_root
from sft_assets.pipeline.repair import expose_rot
from sft_assets.pipeline.snapshot import Snapshot, take_snapshot
from sft_assets.pipeline.stage_values import load_tokens
from sft_assets.recipe.selection import Selection
from sft_assets.recipe.tokenizer import section_of
from sft_assets.sources import units
from sft_assets.stages.curating.curate_keys import save_benchmarks
from sft_assets.stages.freeze import freeze, save_tokenizer
from sft_assets.stages.pin import Pinned, PinnedSource, save_pins
from sft_assets.stages.tokenize import tokenize_ahead
from sft_assets.stages.write import write
from sft_assets.store.store import Store
from sft_assets.workers.workers import Workers

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Begun:
    store: Store
    pins: Pins
    workers: Workers
    selection: Selection  # without the datasets that don't fit their sources' kinds
    problems: list[str]  # of those datasets
    parts: list[tuple[Selection, Pending]]  # each tokenizer's part, with its work


def begin(selection: Selection, store: Store, workers: Workers, repair: bool = False) -> Begun:
    """Starts a build. The caller holds the store's lock until the build ends."""
    pins = Pins(store)
    selection, problems = without_misfits(selection, pins.of(selection.partitions.values()))
    for warning in selection.warnings:
        log.warning("%s", warning)
    parts = selection.by_tokenizer()
    _warn_of_shared_ids(parts, pins.of(selection.partitions.values()))
    work = [_begin_part(part, store.for_tokenizer(part.tokenizer_name), pins, workers, repair) for part in parts]
    return Begun(store, pins, workers, selection, problems, list(zip(parts, work, strict=True)))


def give_head_start(begun: Begun) -> None:
    """Has the workers tokenize the first large files, for a caller that is about to spend seconds starting Dagster."""
    for part, work in begun.parts:
        pinned = begun.pins.of(part.partitions[key] for key in work.sources)
        sources = {key: source for key, source in pinned.sources.items() if _is_large_and_local(source)}
        if sources and begun.workers.pool:
            store = begun.store.for_tokenizer(part.tokenizer_name)
            with suppress(UserError):  # the tokenizer's step will meet it again, and report it
                tokenizer = freeze(part.tokenizer, store)
                save_tokenizer(tokenizer, store)
                tokenize_ahead(Pinned(sources, {}), tokenizer.info, store, begun.workers.pool)
        if work.sources:
            return


def _is_large_and_local(source: PinnedSource) -> bool:
    files = source.raw.listing.files
    return not source.spec.limit and any(file.is_local and file.size > units.UNIT_BYTES for file in files)


def _warn_of_shared_ids(parts: list[Selection], pinned: Pinned) -> None:
    for key, source in pinned.sources.items():
        sections = [f"`{section_of(part.tokenizer_name)}`" for part in parts if key in part.partitions]
        if source.raw.shape.tokenized and len(sections) > 1:
            message = "%s: its rows are token ids, and are taken as they are by %s. Those need the same vocabulary."
            log.warning(message, key, " and ".join(sections))


def _begin_part(selection: Selection, store: Store, pins: Pins, workers: Workers, repair: bool) -> Pending:
    snapshot = take_snapshot(selection, store, pins)
    save_pins(snapshot.pinned, store)  # or a touched file would be hashed at every build
    save_benchmarks(snapshot.benchmarks, store)
    work = pending(selection, snapshot)
    _start_workers(selection, snapshot, work, workers)
    if expose_rot(selection, work, store, everything=repair):
        work = pending(selection, take_snapshot(selection, store, pins))
    prepare_root(selection, work, store)
    if repair:
        _restore_scans(selection, work, store, pins, workers)
    return work


def _start_workers(selection: Selection, snapshot: Snapshot, work: Pending, workers: Workers) -> None:
    """Starts the workers that the work will need, so that they import while this process reads and Dagster starts."""
    if work.tokenizer:
        workers.start_early(tokenize_ahead.__module__, snapshot.pinned.size, "bytes")
    for name, own in work.datasets.items():
        if own.steps != ["published"]:
            stored = filter(None, (snapshot.tokens[key] for key in selection.targets[name].partitions))
            workers.start_early(write.__module__, sum(source.index.tally.tokens for source in stored), "tokens")


def _restore_scans(selection: Selection, work: Pending, store: Store, pins: Pins, workers: Workers) -> None:
    """Makes again the damaged scans of the datasets that are curated already. The others do so as they are curated."""
    for name, target in selection.targets.items():
        if target.is_curated and not (name in work.datasets and "curated" in work.datasets[name].steps):
            from sft_assets.stages.curate import restore_scans

            tokens = load_tokens(target, selection.tokenizer, store, pins)
            pinned, benchmarks = pins.of(target.partitions.values()), pins.benchmarks(target.benchmarks)
            restore_scans(target, tokens, pinned, benchmarks, store, workers)
