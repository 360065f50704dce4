"""The schedule that builds the missing and changed partitions, and the datasets that use them."""

from collections.abc import Iterator

import dagster as dg

from sft_assets.core.errors import UserError
from sft_assets.core.system_errors import explaining_system_errors
from sft_assets.defs.names import Names
from sft_assets.defs.tick import LoadedGraph, Tick, first_few, plan_tick
from sft_assets.defs.turns import close_killed_runs, has_live_run
from sft_assets.pipeline.location import store_for
from sft_assets.recipe.load import RecipeLike, load_recipe
from sft_assets.recipe.model import Recipe
from sft_assets.recipe.selection import select_all
from sft_assets.views.escaping import printable


def backfill_schedule(recipe: Recipe, origin: RecipeLike, loaded: LoadedGraph, names: Names) -> dg.ScheduleDefinition:
    """Returns the schedule of a recipe. Each tick reads it anew from `origin`, as each run's process does."""

    def evaluate(context: dg.ScheduleEvaluationContext) -> Iterator[dg.RunRequest | dg.SkipReason]:
        try:
            with explaining_system_errors():
                tick = _tick(load_recipe(origin), recipe.schedule, loaded, context.instance, names)
        except UserError as error:
            tick = Tick(left=[f"Nothing can be built until this is mended: {printable(str(error))}"])
        if tick.changes:
            context.log.info(f"Building {first_few(tick.changes)}")
        for line in tick.left if tick.requests else ():
            context.log.warning(printable(line))
        yield from tick.requests
        if not tick.requests:
            yield dg.SkipReason(first_few(tick.left, " ") or "Nothing has changed.")

    try:
        return dg.ScheduleDefinition(
            names.schedule,
            cron_schedule=recipe.schedule,
            job_name=names.job,
            execution_fn=evaluate,
            description="Builds the partitions that are missing or changed, then the datasets that use them.",
            # Opening the UI to look around should not start a nightly job.
            default_status=dg.DefaultScheduleStatus["RUNNING" if "schedule" in recipe.model_fields_set else "STOPPED"],
        )
    except dg.DagsterInvalidDefinitionError:
        raise UserError(
            f'schedule: {recipe.schedule!r} is not a cron schedule. "0 2 * * *" is 02:00 UTC daily.'
        ) from None


def _tick(recipe: Recipe, cron: str, loaded: LoadedGraph, instance: dg.DagsterInstance, names: Names) -> Tick:
    store = store_for(recipe)
    if store.root.is_locked() or has_live_run(instance, store, names.job, list(loaded.checks)):
        return Tick(left=["A build is already running."])
    close_killed_runs(instance, store)
    tick = plan_tick(select_all(recipe), loaded, store, instance, names)
    if recipe.schedule != cron:
        tick.left.append("The recipe's `schedule` has changed. Reload the code location for it to count.")
    return tick
