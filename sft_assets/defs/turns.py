"""Tell live runs from killed ones, and make the runs on a root take turns.

A run that is killed stays "started" in Dagster for ever. So a run of our job leaves a mark in the root, and holds a
lock beside it: a mark with a free lock is of a run that was killed.
"""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import dagster as dg
from filelock import FileLock, Timeout

from sft_assets.defs.runs import JOB, LAUNCHED_BY, TURN, cli_tags
from sft_assets.store.store import Store

_STATUS = dg.DagsterRunStatus
_UNFINISHED = [_STATUS.QUEUED, _STATUS.NOT_STARTED, _STATUS.STARTING, _STATUS.STARTED, _STATUS.CANCELING]
_START_UP_SECONDS = 600  # how long a run with no mark is believed. A live one soon holds the root's lock.


@contextmanager
def taking_turn(context: dg.InitResourceContext, store: Store) -> Iterator[None]:
    """Marks a run of our job as alive, waits for the runs that its tick asked for before it, and locks the root.

    Between two steps, a run of another recipe on this root could otherwise replace the tokenizer or a source's index.
    """
    run, instance = context.run, context.instance
    if run is None or instance is None or not run.job_name.startswith(JOB):
        yield
        return
    with _marked_alive(store.root.running / run.run_id):
        if TURN in run.tags and _earlier_runs(run, instance, store):
            if context.log:
                context.log.info("Waiting for the runs that the same tick asked for before this one.")
            while _earlier_runs(run, instance, store):
                time.sleep(1)
        with store.root.locked():
            yield


def has_live_run(instance: dg.DagsterInstance, store: Store, job: str, assets: list[dg.AssetKey]) -> bool:
    """Returns whether a run of this job is queued or alive, or of any other that builds these assets."""
    of_assets = {record.asset_entry.last_run_id for record in instance.get_asset_records(assets)}
    records = instance.get_run_records(dg.RunsFilter(statuses=_UNFINISHED))
    ours = [own for own in records if own.dagster_run.job_name == job or own.dagster_run.run_id in of_assets]
    return any(own.dagster_run.status == _STATUS.QUEUED or _is_alive(own, store) for own in ours)


def close_killed_runs(instance: dg.DagsterInstance, store: Store) -> None:
    """Records the failure of the root's runs that were killed. No other build may have the root's lock."""
    marks = [mark for mark in store.root.running.glob("*") if not mark.suffix and _is_abandoned(mark)]
    marked = {mark: run for mark in marks if (run := instance.get_run_by_id(mark.name))}
    of_command = instance.get_runs(dg.RunsFilter(tags=dict(cli_tags(store)), statuses=[_STATUS.STARTED]))
    for run in [*marked.values(), *of_command]:
        if not run.is_finished:
            instance.report_run_failed(run, "The process of this run was killed.")
    for mark in marked:
        _remove(mark)


def _earlier_runs(run: dg.DagsterRun, instance: dg.DagsterInstance, store: Store) -> list[dg.RunRecord]:
    """Returns the live runs that come before this one in its tick.

    One that stays in the queue is given up on, since it may be waiting for the place that this run has.
    """
    tick, _, number = run.tags[TURN].partition("/")
    earlier = [f"{tick}/{turn}" for turn in range(1, int(number))]
    records = instance.get_run_records(dg.RunsFilter(tags={TURN: earlier}, statuses=_UNFINISHED)) if earlier else []
    return [record for record in records if _is_alive(record, store)]


def _is_alive(record: dg.RunRecord, store: Store) -> bool:
    run = record.dagster_run
    mark = store.root.running / run.run_id
    if mark.exists():
        return not _is_abandoned(mark)
    if LAUNCHED_BY in run.tags:  # the command has the root's lock from start to end
        return store.root.is_locked()
    return time.time() - record.update_timestamp.timestamp() < _START_UP_SECONDS


@contextmanager
def _marked_alive(mark: Path) -> Iterator[None]:
    mark.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(mark.with_suffix(".lock")):
        mark.touch()
        try:
            yield
        finally:
            _remove(mark)


def _is_abandoned(mark: Path) -> bool:
    try:
        with FileLock(mark.with_suffix(".lock"), timeout=0):
            return mark.exists()
    except Timeout:
        return False


def _remove(mark: Path) -> None:
    mark.unlink(missing_ok=True)
    mark.with_suffix(".lock").unlink(missing_ok=True)
