"""Stratified bottom-k sampling without a sort: find the key below which a stratum's rows have a wanted weight.

Each row has a ticket with a random key. One pass makes a histogram of the keys, and a second fetches the tickets of
the one bin in which the weight is reached.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from sft_assets.core.ragged import run_starts, runs_of
from sft_assets.core.spill import buckets_of
from sft_assets.mixing.job import Job
from sft_assets.mixing.selecting.dedup import load_candidates
from sft_assets.mixing.steps import Steps, Task

# A stratum's tickets are drawn in order of key, then of tiebreak. Those equal in both are drawn together.
TICKET = np.dtype([("key", "u8"), ("tiebreak", "u8"), ("stratum", "i8"), ("weight", "i8")])
# For each stratum, the first ticket that is not drawn.
THRESHOLD = np.dtype([("key", "u8"), ("tiebreak", "u8")])
_LAST = 2**64 - 1
_MOST_BINS, _MOST_CELLS = 1 << 14, 1 << 20


@dataclass(frozen=True)
class Strata:
    name: str  # of the step
    count: int
    tickets: Callable[[Job, np.ndarray], np.ndarray]  # of a slice's candidates

    @property
    def bins(self) -> int:
        return min(_MOST_BINS, _MOST_CELLS // self.count)

    def tickets_of(self, task: Task) -> np.ndarray:
        return self.tickets(task.job, load_candidates(task.job, task.number))


def new_tickets(
    strata: np.ndarray, keys: np.ndarray, tiebreaks: np.ndarray | int, weights: np.ndarray | int
) -> np.ndarray:
    tickets = np.empty(len(keys), TICKET)
    tickets["stratum"], tickets["key"], tickets["tiebreak"], tickets["weight"] = strata, keys, tiebreaks, weights
    return tickets


def are_drawn(tickets: np.ndarray, thresholds: np.ndarray) -> np.ndarray:
    """Returns whether each ticket comes before its stratum's threshold."""
    threshold = thresholds.take(tickets["stratum"])
    wins_tie = (tickets["key"] == threshold["key"]) & (tickets["tiebreak"] < threshold["tiebreak"])
    return (tickets["key"] < threshold["key"]) | wins_tie


def weigh_strata(steps: Steps, strata: Strata) -> np.ndarray:
    """Returns the weight in each bin of keys: [strata, bins]."""
    histogram = np.zeros(strata.count * strata.bins, np.int64)
    for cells, weights in steps.on_slices(f"{strata.name}-weigh", _weigh, strata):
        histogram[cells] += weights
    return histogram.reshape(strata.count, strata.bins)


def draw(steps: Steps, strata: Strata, histogram: np.ndarray, wanted: np.ndarray) -> np.ndarray:
    """Returns the `THRESHOLD` at which each stratum's tickets come nearest to the weight that is wanted of it."""
    reached = histogram.cumsum(axis=1)
    last_bins = (reached <= wanted[:, None]).sum(axis=1)  # past the end, if all are wanted
    by_slice = list(steps.on_slices(f"{strata.name}-draw", _fetch, strata, last_bins))
    tickets = _merged(np.concatenate(by_slice))
    thresholds = np.full(strata.count, np.array((_LAST, _LAST), THRESHOLD))
    for stratum, own in runs_of(tickets["stratum"]):
        before = reached[stratum, last_bins[stratum]] - histogram[stratum, last_bins[stratum]]
        thresholds[stratum] = _threshold(tickets[own], wanted[stratum] - before)
    return thresholds


def _merged(tickets: np.ndarray) -> np.ndarray:
    """Returns the tickets in order, with one for all those that are drawn together."""
    tickets = tickets.take(np.lexsort((tickets["tiebreak"], tickets["key"], tickets["stratum"])))
    starts = run_starts(tickets[["stratum", "key", "tiebreak"]])
    merged = tickets.take(starts)
    merged["weight"] = np.add.reduceat(tickets["weight"], starts)
    return merged


def _threshold(tickets: np.ndarray, wanted: float) -> tuple[int, int]:
    """Returns the threshold among one bin's merged tickets. One is drawn if its middle is within the wanted weight."""
    middles = np.cumsum(tickets["weight"]) - tickets["weight"] / 2
    count = np.searchsorted(middles, wanted, side="right")
    if count == len(tickets):
        return int(tickets["key"][-1]), _LAST
    return int(tickets["key"][count]), int(tickets["tiebreak"][count])


def _weigh(task: Task, strata: Strata) -> np.ndarray:
    """Returns the cells of the histogram that a slice adds to, and the weight that it adds to each: [2, cells]."""
    tickets = strata.tickets_of(task)
    cells = tickets["stratum"] * strata.bins + buckets_of(tickets["key"], strata.bins).view(np.int64)
    weights = np.bincount(cells, tickets["weight"]).astype(np.int64)
    filled = np.flatnonzero(weights)
    return np.stack([filled, weights[filled]])


def _fetch(task: Task, strata: Strata, last_bins: np.ndarray) -> np.ndarray:
    """Returns a slice's tickets in each stratum's last bin, merged, or one value of `by` could swamp the driver."""
    tickets = strata.tickets_of(task)
    bins = buckets_of(tickets["key"], strata.bins).view(np.int64)
    return _merged(tickets.compress(bins == last_bins[tickets["stratum"]]))
