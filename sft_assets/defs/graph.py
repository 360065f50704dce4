"""`build_definitions`: a recipe's whole graph."""

from collections.abc import Sequence
from pathlib import Path

import dagster as dg

from sft_assets.defs.dataset_assets import dataset_assets
from sft_assets.defs.io_managers import io_managers
from sft_assets.defs.names import Names
from sft_assets.defs.resources import resources_for
from sft_assets.defs.schedule import backfill_schedule
from sft_assets.defs.source_assets import benchmarks_asset, source_assets
from sft_assets.defs.tick import LoadedGraph
from sft_assets.defs.upstream import Deps, Upstream
from sft_assets.pipeline.location import store_for
from sft_assets.recipe.load import RecipeLike, load_recipe
from sft_assets.recipe.model import Recipe
from sft_assets.recipe.selection import Selection, select_all


def build_definitions(
    recipe: RecipeLike, *, key_prefix: str | Sequence[str] | None = None, deps: Deps | None = None
) -> dg.Definitions:
    """Returns the assets, checks, IO managers, job and schedule of a recipe, for `dg.Definitions.merge`.

    `key_prefix` goes before each asset key, and into every other name, so that recipes can share a project.
    `deps` gives, for a source or a benchmark, your own asset that writes its files, or a list of them.
    """
    origin = recipe if isinstance(recipe, Recipe) else Path(recipe).absolute()
    recipe, names = load_recipe(recipe), Names.under(key_prefix)
    return definitions_with(resources_for(recipe, names), recipe, select_all(recipe), names, deps, origin)


def definitions_with(
    resources: dict[str, object],
    recipe: Recipe,
    everything: Selection,
    names: Names,
    deps: Deps | None = None,
    origin: RecipeLike | None = None,
) -> dg.Definitions:
    store_for(recipe)  # which refuses an input that a build would replace
    upstream = Upstream.of(recipe, deps or {})
    assets = source_assets(everything, names, upstream.of_sources)
    if everything.benchmarks:
        assets.append(benchmarks_asset(everything, names, upstream.of_benchmarks))
    for target in everything.targets.values():
        assets += dataset_assets(target, names)
    # A process for each step would cost three seconds a step. The parallelism is inside the assets.
    job = dg.define_asset_job(
        names.job, assets, description="Builds what is missing or changed.", executor_def=dg.in_process_executor
    )
    loaded = LoadedGraph(everything, {asset.key: sorted(asset.check_keys) for asset in assets})
    return dg.Definitions(
        assets=assets,
        jobs=[job],
        schedules=[backfill_schedule(recipe, origin or recipe, loaded, names)],
        resources={**resources, **io_managers(everything, names)},
    )
