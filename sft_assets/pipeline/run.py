"""`build`: run what is pending, without Dagster."""

import logging

from sft_assets.checks.verdicts import failures
from sft_assets.core.errors import UserError
from sft_assets.core.system_errors import explaining_mishaps
from sft_assets.curation.curated import Curated
from sft_assets.pipeline.detected_kinds import without_misfits
from sft_assets.pipeline.location import store_for
from sft_assets.pipeline.pending import Pending, pending
from sft_assets.pipeline.pins import Pins
from sft_assets.pipeline.prepare import prepare_root
from sft_assets.pipeline.repair import expose_rot
from sft_assets.pipeline.snapshot import Snapshot, take_snapshot
from sft_assets.pipeline.stored import load_tokens
from sft_assets.recipe.load import RecipeLike, load_recipe
from sft_assets.recipe.model import Recipe
from sft_assets.recipe.selection import Selection, Target, select_all
from sft_assets.recipe.tokenizer import section_of
from sft_assets.stages.curating.curate_keys import save_benchmarks, save_curated
from sft_assets.stages.freeze import freeze, save_tokenizer
from sft_assets.stages.judge import judge
from sft_assets.stages.mix import mix, save_plan
from sft_assets.stages.pin import Pinned, save_pins
from sft_assets.stages.publish import publish
from sft_assets.stages.tokenize import Tokenized, save_indexes, tokenize
from sft_assets.stages.write import save_output, write
from sft_assets.store.distrust import until_trusted
from sft_assets.store.store import Store
from sft_assets.workers.workers import Workers

log = logging.getLogger(__name__)


@explaining_mishaps()
def build(recipe: RecipeLike) -> dict[str, str]:
    """Builds what is missing or changed, and returns each dataset's folder or URL.

    A source or a check that fails raises an error that names it, after all that doesn't depend on it
    has been built.
    """
    loaded = load_recipe(recipe)
    return until_trusted(store_for(loaded), lambda: _build(loaded))


def _build(recipe: Recipe) -> dict[str, str]:
    selection, store = select_all(recipe), store_for(recipe)
    pins = Pins(store)
    with Workers.of(recipe.executor, recipe.workers) as workers, store.writing():
        selection, problems = without_misfits(selection, pins.of(selection.partitions.values()))
        for part, work in begin(selection, store, pins, workers):
            problems += _build_part(part, work, store.for_tokenizer(part.tokenizer_name), pins, workers)
    if problems:
        raise UserError("\n".join(dict.fromkeys(problems)))  # a source that can't be read fails under each tokenizer
    return {name: store.address_of(name) for name in selection.targets}


def begin(
    selection: Selection, store: Store, pins: Pins, workers: Workers, repair: bool = False
) -> list[tuple[Selection, Pending]]:
    """Starts a build, under the store's lock, and returns each tokenizer's part with its work."""
    for warning in selection.warnings:
        log.warning("%s", warning)
    parts = selection.by_tokenizer()
    _warn_of_shared_ids(parts, pins.of(selection.partitions.values()))
    return [
        (part, _begin_part(part, store.for_tokenizer(part.tokenizer_name), pins, workers, repair)) for part in parts
    ]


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
        workers.start_early(__name__, snapshot.pinned.size, "bytes")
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


def _build_part(part: Selection, work: Pending, store: Store, pins: Pins, workers: Workers) -> list[str]:
    """Does one tokenizer's work, and returns what went wrong."""
    problems = []
    if work.sources:
        try:
            problems += _build_sources(part, list(work.sources), store, pins, workers)
        except UserError as error:  # such as a tokenizer that doesn't load, which stops no other
            return [str(error)]
        work = pending(part, take_snapshot(part, store, pins))
    for name in work.ready:
        target = part.targets[name]
        try:
            _build_dataset(target, load_tokens(target, part.tokenizer, store, pins), store, pins, workers)
        except UserError as error:
            problems.append(str(error))
    return problems


def _build_sources(part: Selection, keys: list[str], store: Store, pins: Pins, workers: Workers) -> list[str]:
    """Tokenizes and checks these sources, and returns what is wrong with any of them."""
    tokenizer = freeze(part.tokenizer, store)
    save_tokenizer(tokenizer, store)
    tokens = tokenize(pins.of(part.partitions[key] for key in keys), tokenizer.info, store, workers)
    save_indexes(tokens, store)
    verdicts = judge(tokens, part.partitions, store)
    return [*tokens.failures.values(), *(problem for own in verdicts.values() for problem in failures(own))]


def _curate(target: Target, tokens: Tokenized, store: Store, pins: Pins, workers: Workers) -> Curated:
    from sft_assets.stages.curate import curate  # a recipe that doesn't curate doesn't wait for this import

    pinned, benchmarks = pins.of(target.partitions.values()), pins.benchmarks(target.benchmarks)
    curated = curate(target, tokens, pinned, benchmarks, store, workers)
    save_curated(curated, store)
    return curated


def _build_dataset(target: Target, tokens: Tokenized, store: Store, pins: Pins, workers: Workers) -> None:
    curated = _curate(target, tokens, store, pins, workers) if target.is_curated else None
    plan = mix(target, tokens, store, workers, curated)
    save_plan(plan, store)
    pinned, outputs = pins.of(target.partitions.values()), []
    for format in target.formats:
        output = write(target, plan, format, store, workers, pinned)
        save_output(output, store)
        outputs.append(output)
    publish(target, outputs, pinned, pins.benchmarks(target.benchmarks), store, workers)
