"""Materialize what is pending from this process, as runs that the UI shows."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import groupby
from pathlib import Path
from typing import Any

import dagster as dg

from sft_assets.core.system_errors import explain_system_error
from sft_assets.defs.graph import definitions_with
from sft_assets.defs.history import dagster_home, explaining_history, history_problem, open_history
from sft_assets.defs.names import Names
from sft_assets.defs.runs import JOB, assets_of, cli_tags, range_tags, source_assets_of
from sft_assets.defs.shown import Shown
from sft_assets.defs.turns import close_killed_runs
from sft_assets.pipeline.begin import Begun
from sft_assets.pipeline.pending import Pending, pending
from sft_assets.pipeline.snapshot import take_snapshot
from sft_assets.recipe.model import Recipe
from sft_assets.recipe.selection import Selection
from sft_assets.store.store import Store

_NAMES = Names()  # the command line has no key prefix
_LONGEST_GAP = 50  # recording so many unchanged sources again takes as long as another run does
_QUIET = {"loggers": {"console": {"config": {"log_level": "CRITICAL"}}}}


@dataclass(frozen=True)
class Outcome:
    published: list[str]  # the datasets that are now up to date
    problems: list[str]


def materialize(recipe: Recipe, everything: Selection, begun: Begun) -> Outcome:
    """Runs the work of a build, which is for a part of `everything` that the recipe has."""
    store, pins, selection = begun.store, begun.pins, begun.selection
    resources: dict[str, object] = {"sft_store": store, "sft_pins": pins, "sft_workers": begun.workers}
    definitions = definitions_with(resources, recipe, everything, _NAMES)
    home = dagster_home(store)
    with explaining_history(home):
        instance = open_history(home)
    with instance:
        with explaining_history(home):
            close_killed_runs(instance, store)
        launcher = _Launcher(definitions, instance, store, everything)
        for part, own in begun.parts:
            work = launcher.with_lagging(own, part)
            ranges = _ranges(everything, selection, part, list(work.sources))
            launcher.run_ranges(part.tokenizer_name, ranges, list(work.datasets))
            # One source's failure stops its whole step. The datasets that don't use it can still be built.
            if part.tokenizer_name in launcher.failed_tokenizers:
                work = launcher.with_lagging(pending(part, take_snapshot(part, store, pins)), part)
                launcher.run_ranges(part.tokenizer_name, [], work.ready)
    unbuilt = {name for _, work in begun.parts for name in work.datasets} - launcher.published
    problems = list(dict.fromkeys([*begun.problems, *launcher.problems]))
    return Outcome([name for name in selection.targets if name not in unbuilt], problems)


def _ranges(everything: Selection, selection: Selection, part: Selection, keys: list[str]) -> list[list[str]]:
    """Groups a part's keys into few ranges, such that none would pin or tokenize what is not selected."""
    wanted = set(keys)
    left_out = everything.part(part.tokenizer_name).partitions.keys() - part.partitions.keys()
    stretches = groupby(everything.partitions, lambda key: key in selection.partitions and key not in left_out)
    ranges: list[list[str]] = []
    for _, stretch in stretches:
        last = None
        for place, key in enumerate(stretch):
            if key in wanted:
                if last is None or place - last > _LONGEST_GAP:
                    ranges.append([])
                ranges[-1].append(key)
                last = place
    return ranges


class _Launcher:
    """Executes the runs of one build, and collects what came of them."""

    def __init__(
        self, definitions: dg.Definitions, instance: dg.DagsterInstance, store: Store, everything: Selection
    ) -> None:
        self._definitions = definitions
        self._instance = instance
        self._everything = everything
        self._tags = cli_tags(store)
        self.published: set[str] = set()
        self.problems: list[str] = []
        self.failed_tokenizers: set[str | None] = set()  # those under which a source failed
        self._pinned: set[str | None] = set()  # the partitions of `raw` that this build has recorded

    def with_lagging(self, work: Pending, part: Selection) -> Pending:
        """Adds what the UI would otherwise lack, or keep red though it is mended."""
        with explaining_history(Path(self._instance.root_directory)):
            return Shown.of(part, self._everything, self._instance, _NAMES).added_to(work, part, missing=True)

    def run_ranges(self, tokenizer_name: str | None, ranges: list[list[str]], datasets: list[str]) -> None:
        """Builds each range of a tokenizer's sources as a run, and with the last, these datasets."""
        for keys in ranges[:-1]:
            self._run(tokenizer_name, keys, [])
        if ranges or datasets:
            self._run(tokenizer_name, ranges[-1] if ranges else [], datasets)

    def _run(self, tokenizer_name: str | None, keys: list[str], datasets: list[str]) -> None:
        assets = source_assets_of([tokenizer_name], _NAMES) if keys else []
        if keys and self._pinned.issuperset(keys):  # for an earlier tokenizer
            assets.remove(_NAMES.raw)
        assets += assets_of([self._everything.targets[name] for name in datasets], _NAMES)
        tags = self._tags | range_tags(keys or list(self._everything.partitions)[:1])  # the job needs some range
        home = Path(self._instance.root_directory)
        with explaining_history(home, whatever=False):
            result = self._definitions.resolve_job_def(JOB).execute_in_process(
                _QUIET, self._instance, asset_selection=assets, tags=tags, raise_on_error=False
            )
        if result.dagster_run.status == dg.DagsterRunStatus.CANCELED or _was_interrupted(result):
            raise KeyboardInterrupt
        self.problems += _problems(result, home)
        source_steps = {key.to_python_identifier() for key in (_NAMES.raw, _NAMES.tokens(tokenizer_name))}
        if result.get_failed_step_keys() & source_steps:
            self.failed_tokenizers.add(tokenizer_name)
        events = result.get_asset_materialization_events()
        self._pinned |= {event.partition for event in events if event.asset_key == _NAMES.raw}
        built = [event.asset_key.path for event in events if event.asset_key]
        self.published |= {path[0] for path in built if path[1:] == ["published"]}


def _was_interrupted(result: dg.ExecuteInProcessResult) -> bool:
    errors = (event.step_failure_data.error for event in result.get_step_failure_events())
    return any(
        error and error.cls_name in ("DagsterExecutionInterruptedError", "KeyboardInterrupt") for error in errors
    )


def _problems(result: dg.ExecuteInProcessResult, home: Path) -> Iterator[str]:
    failed_checks = [check for check in result.get_asset_check_evaluations() if check.blocking and not check.passed]
    yield from (str(check.metadata["failures"].value) for check in failed_checks)
    for event in result.get_step_failure_events():
        failure = event.step_failure_data
        if failure.user_failure_data and failure.user_failure_data.description:
            yield failure.user_failure_data.description
        elif failure.error and failure.error.cls_name != "DagsterAssetCheckFailedError":
            crash = f"{event.step_key} crashed. This is a fault of sft-assets:\n{failure.error.to_string()}"
            yield _system_error_in(failure.error, home) or crash
    if not result.success and not failed_checks and not result.get_step_failure_events():
        yield f"The Dagster run {result.run_id} failed before its first step. `sft-assets ui` shows its log."


def _system_error_in(error: Any, home: Path) -> str | None:
    """Explains a step's error that arose in Dagster's own code, which hands it over only as text."""
    while error:
        cause = error.message.strip().partition("\n")[0]
        if cause.startswith(("sqlalchemy.exc.", "sqlite3.")):
            return history_problem(home, cause.rpartition(") ")[2])
        if error.cls_name == "MemoryError":
            return explain_system_error(MemoryError())
        if found := re.match(r"\w+: \[Errno (\d+)\] (.*)", cause):
            return explain_system_error(OSError(int(found[1]), found[2]))
        error = error.cause
    return None
