"""The backfill of missing and changed partitions, and of the datasets that use them."""

from collections.abc import Iterator
from datetime import UTC, datetime, timedelta

import dagster as dg

from sft_assets.core.errors import UserError
from sft_assets.defs.names import Names
from sft_assets.defs.runs import assets_of, range_tags, source_assets_of
from sft_assets.pipeline.pending import Pending, pending
from sft_assets.pipeline.pins import Pins
from sft_assets.pipeline.snapshot import take_snapshot
from sft_assets.recipe.model import Recipe
from sft_assets.recipe.selection import Selection
from sft_assets.recipe.tokenizer import tokens_label
from sft_assets.store.store import Store

_STATUS = dg.DagsterRunStatus
# A run that was killed stays "started" for ever. A live one soon holds the root's lock.
_START_UP = timedelta(minutes=10)


def backfill_schedule(recipe: Recipe, selection: Selection, store: Store, names: Names) -> dg.ScheduleDefinition:
    def evaluate(context: dg.ScheduleEvaluationContext) -> Iterator[dg.RunRequest | dg.SkipReason]:
        if _is_busy(context.instance, store, names.job):
            yield dg.SkipReason("A build is already running.")
            return
        pins = Pins(store, read=False)  # a tick has no time to hash
        work = {
            part.tokenizer_name: pending(part, take_snapshot(part, store, pins)) for part in selection.by_tokenizer()
        }
        if not any(work.values()):
            yield dg.SkipReason("Nothing has changed.")
        if reasons := [f"{tokens_label(name, key)}: {why}" for name in work for key, why in work[name].sources.items()]:
            context.log.info("; ".join(reasons))
        yield from _run_requests(work, selection, names)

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


def _run_requests(work: dict[str | None, Pending], selection: Selection, names: Names) -> Iterator[dg.RunRequest]:
    """Yields a run for the sources with the datasets that wait for them, and one for the other datasets."""
    if keys := [key for key in selection.partitions if any(key in own.sources for own in work.values())]:
        assets = source_assets_of([name for name, own in work.items() if own.sources], names)
        assets += assets_of([selection.targets[name] for own in work.values() for name in own.waiting], names)
        yield dg.RunRequest("sources", asset_selection=assets, tags=range_tags(keys))
    if targets := [selection.targets[name] for own in work.values() for name in own.ready]:
        any_key = next(iter(targets[0].partitions))  # the job is partitioned, though these assets are not
        yield dg.RunRequest("datasets", asset_selection=assets_of(targets, names), tags=range_tags([any_key]))


def _is_busy(instance: dg.DagsterInstance, store: Store, job: str) -> bool:
    waiting = dg.RunsFilter(job_name=job, statuses=[_STATUS.QUEUED])
    starting = dg.RunsFilter(
        job_name=job,
        statuses=[_STATUS.NOT_STARTED, _STATUS.STARTING, _STATUS.STARTED],
        updated_after=datetime.now(UTC) - _START_UP,
    )
    return bool(instance.get_runs_count(waiting) or instance.get_runs_count(starting)) or store.root.is_locked()
