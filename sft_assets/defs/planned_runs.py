"""Divide what is pending into the runs of a tick. A run can have only one unbroken range of partitions."""

from collections.abc import Collection
from dataclasses import dataclass, field
from itertools import groupby, pairwise

from sft_assets.pipeline.pending import Pending
from sft_assets.recipe.selection import Selection

_MOST_GAPS = 10  # each costs a process, so beyond these a range takes in the unchanged sources, at little cost


@dataclass(frozen=True)
class PlannedRun:
    keys: list[str]  # the range
    tokenizer_names: list[str | None]
    datasets: list[str] = field(default_factory=list)


def plan_runs(selection: Selection, work: dict[str | None, Pending], avoided: Collection[str]) -> list[PlannedRun]:
    """Returns the runs in order. Each of the `avoided` sources is in no range, unless it is pending.

    A source that fails stops its run's datasets, so a range has only sources that the same datasets use. A dataset
    goes with the last range that it waits for, and those that wait for none have the last run to themselves.
    """
    ranges = _ranges(selection, work, avoided)
    runs = [PlannedRun(keys, [name for name in work if work[name].sources.keys() & keys]) for keys in ranges]
    alone = PlannedRun([], [])
    for own in work.values():
        for name in own.datasets:
            awaited = own.sources.keys() & selection.targets[name].partitions
            next((run for run in reversed(runs) if not awaited.isdisjoint(run.keys)), alone).datasets.append(name)
    return [*runs, alone] if alone.datasets else runs


def _ranges(selection: Selection, work: dict[str | None, Pending], avoided: Collection[str]) -> list[list[str]]:
    keys = list(selection.partitions)
    wanted = {key for own in work.values() for key in own.sources}
    targets = [selection.targets[name] for own in work.values() for name in own.datasets]

    def range_group(place: int) -> object:
        """Returns what is equal for two sources that may share a range."""
        key = keys[place]
        return key if key in avoided else [target.name for target in targets if key in target.partitions]

    stretches = [[at for at in places if keys[at] in wanted] for _, places in groupby(range(len(keys)), range_group)]
    gaps = [(after - before, before) for own in stretches for before, after in pairwise(own) if after - before > 1]
    ends = {before for _, before in sorted(gaps)[-_MOST_GAPS:]} | {own[-1] for own in stretches if own}
    ranges, start = [], None
    for place in (place for own in stretches for place in own):
        start = place if start is None else start
        if place in ends:
            ranges.append(keys[start : place + 1])
            start = None
    return ranges
