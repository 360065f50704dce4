"""`build`: run what is pending, without Dagster."""

from sft_assets.checks.verdicts import failures
from sft_assets.core.errors import UserError
from sft_assets.core.system_errors import explaining_system_errors
from sft_assets.curation.curated import Curated
from sft_assets.pipeline.begin import begin
from sft_assets.pipeline.location import store_for
from sft_assets.pipeline.pending import Pending, pending
from sft_assets.pipeline.pins import Pins
from sft_assets.pipeline.snapshot import take_snapshot
from sft_assets.pipeline.stage_values import load_tokens
from sft_assets.recipe.load import RecipeLike, load_recipe
from sft_assets.recipe.model import Recipe
from sft_assets.recipe.selection import Selection, Target, select_all
from sft_assets.stages.curating.curate_keys import save_curated
from sft_assets.stages.freeze import freeze, save_tokenizer
from sft_assets.stages.judge import judge
from sft_assets.stages.mix import mix, save_plan
from sft_assets.stages.publish import publish
from sft_assets.stages.tokenize import Tokenized, save_indexes, tokenize
from sft_assets.stages.write import save_output, write
from sft_assets.store.distrust import until_trusted
from sft_assets.store.store import Store
from sft_assets.workers.workers import Workers


@explaining_system_errors()
def build(recipe: RecipeLike) -> dict[str, str]:
    """Builds what is missing or changed, and returns each dataset's folder or URL.

    A source or a check that fails raises an error that names it, after all that doesn't depend on it
    has been built.
    """
    loaded = load_recipe(recipe)
    return until_trusted(store_for(loaded), lambda: _build(loaded))


def _build(recipe: Recipe) -> dict[str, str]:
    selection, store = select_all(recipe), store_for(recipe)
    with Workers.of(recipe.executor, recipe.workers) as workers, store.writing():
        begun = begin(selection, store, workers)
        problems = list(begun.problems)
        for part, work in begun.parts:
            problems += _build_part(part, work, store.for_tokenizer(part.tokenizer_name), begun.pins, workers)
    if problems:
        raise UserError("\n".join(dict.fromkeys(problems)))  # a source that can't be read fails under each tokenizer
    return {name: store.address_of(name) for name in selection.targets}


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
