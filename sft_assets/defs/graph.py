"""`build_definitions`: a recipe's whole graph."""

import dagster as dg

from sft_assets.defs.dataset_assets import dataset_assets
from sft_assets.defs.io_managers import io_managers
from sft_assets.defs.resources import resources_for
from sft_assets.defs.runs import JOB
from sft_assets.defs.schedule import backfill_schedule
from sft_assets.defs.source_assets import benchmarks_asset, source_assets
from sft_assets.pipeline.location import store_for
from sft_assets.recipe.load import RecipeLike, load_recipe
from sft_assets.recipe.model import Recipe
from sft_assets.recipe.selection import Selection, select_all


def build_definitions(recipe: RecipeLike) -> dg.Definitions:
    """Returns the assets, checks, IO managers, job and schedule of a recipe, for `dg.Definitions.merge`."""
    recipe = load_recipe(recipe)
    return definitions_with(resources_for(recipe), recipe, select_all(recipe))


def definitions_with(resources: dict[str, object], recipe: Recipe, everything: Selection) -> dg.Definitions:
    assets = source_assets(everything)
    if everything.benchmarks:
        assets.append(benchmarks_asset(everything))
    for target in everything.targets.values():
        assets += dataset_assets(target)
    # A process for each step would cost three seconds a step. The parallelism is inside the assets.
    job = dg.define_asset_job(
        JOB, assets, description="Builds what is missing or changed.", executor_def=dg.in_process_executor
    )
    return dg.Definitions(
        assets=assets,
        jobs=[job],
        schedules=[backfill_schedule(recipe, everything, store_for(recipe))],
        resources={**resources, **io_managers(everything)},
    )
