"""`build_definitions`: a recipe's whole graph."""

import dagster as dg

from sft_assets.defs.dataset_assets import dataset_assets
from sft_assets.defs.io_managers import io_managers
from sft_assets.defs.resources import PROJECT, logged_progress, project_resource
from sft_assets.defs.schedule import backfill_schedule
from sft_assets.defs.selection import JOB
from sft_assets.defs.source_assets import source_assets
from sft_assets.pipeline.project import Project
from sft_assets.recipe.load import RecipeLike, load_recipe


def build_definitions(recipe: RecipeLike) -> dg.Definitions:
    """The assets, checks, IO managers, job and schedule of a recipe, for `dg.Definitions.merge`."""
    return definitions_of(Project(load_recipe(recipe), logged_progress))


def definitions_of(project: Project) -> dg.Definitions:
    recipe = project.recipe
    assets = source_assets(dg.StaticPartitionsDefinition(list(project.partitions)))
    for name, dataset in recipe.datasets.items():
        assets += dataset_assets(name, project.sources_of[name], list(dataset.outputs.chosen))
    formats = {format for dataset in recipe.datasets.values() for format in dataset.outputs.chosen}
    # A process for each step would cost three seconds a step. The parallelism is inside the assets.
    job = dg.define_asset_job(
        JOB, assets, description="Builds what is missing or changed.", executor_def=dg.in_process_executor
    )
    return dg.Definitions(
        assets=assets,
        jobs=[job],
        schedules=[backfill_schedule(recipe, project.partitions)],
        resources={PROJECT: project_resource(recipe, project.partitions, project.progress), **io_managers(formats)},
    )
