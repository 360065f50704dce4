"""`build`: run what is pending, without Dagster."""

import logging

from sft_assets.checks.verdicts import check_source, failures
from sft_assets.core.errors import UserError
from sft_assets.core.mishaps import explaining_mishaps
from sft_assets.curation.curated import Curated
from sft_assets.pipeline.location import store_for
from sft_assets.pipeline.pending import Pending, pending
from sft_assets.pipeline.pins import Pins
from sft_assets.pipeline.prepare import prepare_root
from sft_assets.pipeline.repair import expose_rot
from sft_assets.pipeline.snapshot import take_snapshot
from sft_assets.pipeline.stored import load_tokens
from sft_assets.recipe.load import RecipeLike, load_recipe
from sft_assets.recipe.model import Recipe
from sft_assets.recipe.partitions import Partition
from sft_assets.recipe.selection import Selection, Target, select_all
from sft_assets.recipe.tokenizer import TokenizerSpec
from sft_assets.stages.curate_keys import save_benchmarks, save_curated
from sft_assets.stages.freeze import freeze, save_tokenizer
from sft_assets.stages.mix import mix, save_plan
from sft_assets.stages.pin import save_pins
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
    problems = []
    with Workers.of(recipe.executor, recipe.workers) as workers, store.writing():
        work = begin(selection, store, pins, workers)
        if work.sources:
            partitions = [selection.partitions[key] for key in work.sources]
            problems += _build_sources(partitions, selection.tokenizer, store, pins, workers)
            work = pending(selection, take_snapshot(selection, store, pins))
        for name in work.ready:
            target = selection.targets[name]
            try:
                _build_dataset(target, load_tokens(target, selection.tokenizer, store, pins), store, pins, workers)
            except UserError as error:
                problems.append(str(error))
    if problems:
        raise UserError("\n".join(problems))
    return {name: store.address_of(name) for name in selection.targets}


def begin(selection: Selection, store: Store, pins: Pins, workers: Workers, repair: bool = False) -> Pending:
    """Starts a build, under the store's lock: pins the sources, and returns what is pending."""
    snapshot = take_snapshot(selection, store, pins)
    save_pins(snapshot.pinned, store)  # or a touched file would be hashed at every build
    save_benchmarks(snapshot.benchmarks, store)
    for name in selection.unused_benchmarks:
        log.warning("benchmarks.%s: no dataset's `decontaminate` names it, so no row is searched for its items.", name)
    work = pending(selection, snapshot)
    if expose_rot(selection, work, store, everything=repair):
        work = pending(selection, take_snapshot(selection, store, pins))
    prepare_root(selection, work, store)
    if repair:
        _restore_scans(selection, work, store, pins, workers)
    if work.tokenizer:
        workers.start_early(__name__, snapshot.pinned.size, "bytes")
    return work


def _restore_scans(selection: Selection, work: Pending, store: Store, pins: Pins, workers: Workers) -> None:
    """Makes again the damaged scans of the datasets that are curated already. The others do so as they are curated."""
    for name, target in selection.targets.items():
        if target.is_curated and not (name in work.datasets and "curated" in work.datasets[name].steps):
            from sft_assets.stages.curate import restore_scans

            tokens = load_tokens(target, selection.tokenizer, store, pins)
            pinned, benchmarks = pins.of(target.partitions.values()), pins.benchmarks(target.benchmarks)
            restore_scans(target, tokens, pinned, benchmarks, store, workers)


def _build_sources(
    partitions: list[Partition], spec: TokenizerSpec, store: Store, pins: Pins, workers: Workers
) -> list[str]:
    """Tokenizes and checks these sources, and returns what is wrong with any of them."""
    tokenizer = freeze(spec, store)
    save_tokenizer(tokenizer, store)
    tokens = tokenize(pins.of(partitions), tokenizer.info, store, workers)
    save_indexes(tokens, store)
    problems = list(tokens.failures.values())
    for partition in partitions:
        if partition.key in tokens.indexes:
            problems += failures(check_source(tokens.indexes[partition.key], partition.checks))
    return problems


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
    outputs = []
    for format in target.formats:
        output = write(target, plan, format, store, workers)
        save_output(output, store)
        outputs.append(output)
    publish(target, outputs, store, workers)
