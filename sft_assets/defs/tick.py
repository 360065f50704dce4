"""One tick of the schedule: what it asks for, what it leaves, and what it says of both."""

import uuid
from collections.abc import Iterable
from dataclasses import dataclass, field, replace

import dagster as dg

from sft_assets.core.errors import UserError
from sft_assets.core.shortening import shortened
from sft_assets.defs.attempts import RETRY_HOURS, Attempts, Failure, Failures
from sft_assets.defs.names import Names
from sft_assets.defs.planned_runs import PlannedRun, plan_runs
from sft_assets.defs.runs import TURN, WHY, assets_of, range_tags, source_assets_of
from sft_assets.defs.shown import Shown
from sft_assets.pipeline.pending import FAILS, Pending, pending
from sft_assets.pipeline.pins import Pins
from sft_assets.pipeline.snapshot import take_snapshot
from sft_assets.recipe.selection import Selection
from sft_assets.recipe.tokenizer import section_of, tokens_label
from sft_assets.store.store import Store
from sft_assets.tokenizer.loading import inputs_fingerprint
from sft_assets.views.escaping import printable

_HASHED_BYTES = 1 << 30  # about a second's worth. Past it, a file that was only touched counts as changed.
_MOST_NAMED = 5
_TAG_LENGTH = 249  # before the `…`


@dataclass(frozen=True)
class LoadedGraph:
    """The graph as the code location has it. A tick can ask only for these partitions, assets and checks."""

    selection: Selection
    checks: dict[dg.AssetKey, list[dg.AssetCheckKey]]  # of every asset


@dataclass(frozen=True)
class Tick:
    requests: list[dg.RunRequest] = field(default_factory=list)
    changes: list[str] = field(default_factory=list)
    left: list[str] = field(default_factory=list)  # what is pending and not asked for, with why


def plan_tick(
    selection: Selection, loaded: LoadedGraph, store: Store, instance: dg.DagsterInstance, names: Names
) -> Tick:
    """Returns the runs for what is pending of `selection`, which is the recipe as it is now."""
    tick, pins = Tick(), Pins(store, read=False, spare_bytes=_HASHED_BYTES)
    work, shown = {}, {}
    for part in selection.by_tokenizer():
        try:
            own = pending(part, take_snapshot(part, store, pins))
        except UserError as error:  # such as a template's file that is gone, which stops no other tokenizer
            tick.left.append(f"Nothing is built with `{section_of(part.tokenizer_name)}`: {_first_line(str(error))}")
        else:
            shown[part.tokenizer_name] = Shown.of(part, loaded.selection, instance, names)
            work[part.tokenizer_name] = shown[part.tokenizer_name].added_to(own, part, missing=False)
    if not any(work.values()):
        return tick

    attempts = Attempts(
        selection, pins, names, {name: inputs_fingerprint(selection.part(name).tokenizer) for name in work}
    )
    # A run's process reads the recipe anew, so a range must mean the same to it and to the code location.
    avoided = _new_or_moved(selection, loaded.selection)
    failures = attempts.failures(instance)
    for name, own in work.items():
        possible = _without_unloaded(own, selection.part(name), selection, loaded, names, tick.left)
        work[name] = _without_failed(possible, selection.part(name), failures, shown[name], tick.left)
        avoided |= own.sources.keys() - work[name].sources.keys()

    tick_id = uuid.uuid4().hex[:8]
    for turn, run in enumerate(plan_runs(selection, work, avoided), 1):
        changes = _changes(run, work)
        tags = {TURN: f"{tick_id}/{turn}", WHY: shortened(first_few(changes), _TAG_LENGTH)}
        tick.requests.append(_request(run, tags | attempts.tags(run.keys, run.datasets), selection, loaded, names))
        tick.changes.extend(changes)
    return tick


def _request(
    run: PlannedRun, tags: dict[str, str], selection: Selection, loaded: LoadedGraph, names: Names
) -> dg.RunRequest:
    targets = [selection.targets[name] for name in run.datasets]
    assets = (source_assets_of(run.tokenizer_names, names) if run.keys else []) + assets_of(targets, names)
    keys = run.keys or list(targets[0].partitions)[:1]  # the job is partitioned, though a dataset's assets are not
    # Without its checks by name, the preview's dialog would launch it with none, which Dagster refuses.
    checks = [check for asset in assets for check in loaded.checks[asset]]
    run_key = tags[TURN].partition("/")[2]  # the same if the daemon evaluates a tick again
    return dg.RunRequest(run_key, tags=tags | range_tags(keys), asset_selection=assets, asset_check_keys=checks)


def first_few(lines: list[str], separator: str = "; ") -> str:
    """Joins the first few lines, and counts the rest."""
    more = [f"and {len(lines) - _MOST_NAMED:,} more"] if len(lines) > _MOST_NAMED else []
    return printable(separator.join(lines[:_MOST_NAMED] + more))


def _without_unloaded(
    work: Pending, part: Selection, whole: Selection, loaded: LoadedGraph, names: Names, left: list[str]
) -> Pending:
    """Takes out the sources and datasets whose partitions or assets the code location doesn't have yet."""
    has_tokens = names.tokens(part.tokenizer_name) in loaded.checks
    sources = [key for key in work.sources if not (has_tokens and key in loaded.selection.partitions)]
    datasets = [name for name in work.datasets if _wiring(name, whole) != _wiring(name, loaded.selection)]
    if new := [*(tokens_label(part.tokenizer_name, key) for key in sources), *datasets]:
        left.append(
            f"The graph has changed for {first_few(new, ', ')}. Reload the code location, and the next tick goes on."
        )
    return _without(work, part, sources, datasets)


def _wiring(dataset: str, selection: Selection) -> object:
    """Returns all that decides a dataset's assets and their edges."""
    target = selection.targets.get(dataset)
    return target and (target.steps, target.tokenizer_name, set(target.partitions), bool(target.benchmarks))


def _new_or_moved(now: Selection, loaded: Selection) -> set[str]:
    """Returns the sources that are new, or follow another than they did."""
    before, after = (dict(zip(own.partitions, [None, *own.partitions], strict=False)) for own in (loaded, now))
    return {key for key, previous in after.items() if before.get(key, key) != previous}


def _without_failed(work: Pending, part: Selection, failures: Failures, shown: Shown, left: list[str]) -> Pending:
    """Takes out what has failed on the same inputs, and is still shown as failed. What is due another try says so."""
    sources, datasets = dict(work.sources), dict(work.datasets)
    held_sources, held_datasets = [], []
    for key, why in work.sources.items():
        label = tokens_label(part.tokenizer_name, key)
        failure = failures.of_sources.get(label) if shown.sources[key] == "FAILED" else None
        if failure and failure.holds_back(why):
            held_sources.append(key)
            waiting = [name for name in work.datasets if key in part.targets[name].partitions]
            left.append(
                _not_tried(label, why, failure) + (f" It holds up {first_few(waiting, ', ')}." if waiting else "")
            )
        elif failure:
            sources[key] = f"tried again, having {_how_it_failed(label, failure)}"
    for name, own in work.datasets.items():
        waits_for_a_source = not work.sources.keys().isdisjoint(part.targets[name].partitions)
        failure = failures.of_datasets.get(name) if shown.datasets[name] == "FAILED" else None
        if failure is None or waits_for_a_source:
            continue
        if failure.holds_back(own.why or ""):
            held_datasets.append(name)
            left.append(_not_tried(name, own.why or "", failure))
        else:
            datasets[name] = replace(own, why=f"tried again, having {_how_it_failed(name, failure)}")
    return _without(Pending(work.tokenizer, sources, datasets), part, held_sources, held_datasets)


def _without(work: Pending, part: Selection, sources: Iterable[str], datasets: list[str]) -> Pending:
    """Returns the work less these sources and datasets, and less the datasets that use those sources."""
    gone = set(sources)
    kept = [name for name in work.datasets if name not in datasets and gone.isdisjoint(part.targets[name].partitions)]
    return Pending(
        work.tokenizer,
        {key: why for key, why in work.sources.items() if key not in gone},
        {name: work.datasets[name] for name in kept},
    )


def _not_tried(name: str, why: str, failure: Failure) -> str:
    if why.startswith(FAILS):
        cause = _first_line(why.removeprefix("it ")).rstrip(".")
        return f"{name} still {cause}. It failed so in run {failure.run_id[:8]}, and is tried again once it changes."
    later = f"It is tried again once it changes, or {RETRY_HOURS} hours after that run."
    return f"{name} {_how_it_failed(name, failure)}. {later}"


def _how_it_failed(name: str, failure: Failure) -> str:
    own = [line.removeprefix(f"{name}: ") for line in failure.message.splitlines() if line.startswith(f"{name}: ")]
    return f"failed in run {failure.run_id[:8]}: {_first_line(own[0] if own else failure.message).rstrip('.:')}"


def _changes(run: PlannedRun, work: dict[str | None, Pending]) -> list[str]:
    sources = [(name, key) for name in run.tokenizer_names for key in run.keys if key in work[name].sources]
    lines = [f"{tokens_label(name, key)}: {work[name].sources[key]}" for name, key in sources]
    datasets = {name: own.why for each in work.values() for name, own in each.datasets.items()}
    return [*map(_first_line, lines + [f"{name}: {datasets[name]}" for name in run.datasets if datasets[name]])]


def _first_line(text: str) -> str:
    return text.strip().partition("\n")[0]
