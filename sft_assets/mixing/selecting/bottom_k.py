"""Draw rows exactly, without sorting them: find the key below which they come to a wanted weight.

One pass makes a histogram of the keys. A second fetches the rows of the one bin in which the weight is reached.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from sft_assets.core.ragged import run_starts, runs_of
from sft_assets.core.spill import buckets_of
from sft_assets.mixing.job import Job
from sft_assets.mixing.selecting.dedup import load_candidates
from sft_assets.mixing.steps import Steps, Task

# An urn is drawn from by itself. Tickets are drawn in order of key, then of tiebreak; those equal in both, together.
TICKET = np.dtype([("key", "u8"), ("tiebreak", "u8"), ("urn", "i8"), ("weight", "i8")])
# For each urn, the first ticket that is not drawn.
CUT = np.dtype([("key", "u8"), ("tiebreak", "u8")])
_LAST = 2**64 - 1
_MOST_BINS, _MOST_CELLS = 1 << 14, 1 << 20


@dataclass(frozen=True)
class Urns:
    name: str  # of the step
    count: int
    tickets: Callable[[Job, np.ndarray], np.ndarray]  # of a slice's candidates

    @property
    def bins(self) -> int:
        return min(_MOST_BINS, _MOST_CELLS // self.count)

    def tickets_of(self, task: Task) -> np.ndarray:
        return self.tickets(task.job, load_candidates(task.job, task.number))


def new_tickets(
    urns: np.ndarray, keys: np.ndarray, tiebreaks: np.ndarray | int, weights: np.ndarray | int
) -> np.ndarray:
    tickets = np.empty(len(keys), TICKET)
    tickets["urn"], tickets["key"], tickets["tiebreak"], tickets["weight"] = urns, keys, tiebreaks, weights
    return tickets


def are_drawn(tickets: np.ndarray, cuts: np.ndarray) -> np.ndarray:
    cut = cuts.take(tickets["urn"])
    return (tickets["key"] < cut["key"]) | ((tickets["key"] == cut["key"]) & (tickets["tiebreak"] < cut["tiebreak"]))


def weigh_urns(steps: Steps, urns: Urns) -> np.ndarray:
    """Returns the weight in each bin of keys: [urns, bins]."""
    histogram = np.zeros(urns.count * urns.bins, np.int64)
    for cells, weights in steps.on_slices(f"{urns.name}-weigh", _weigh, urns):
        histogram[cells] += weights
    return histogram.reshape(urns.count, urns.bins)


def draw(steps: Steps, urns: Urns, histogram: np.ndarray, wanted: np.ndarray) -> np.ndarray:
    """Returns the `CUT` at which each urn's tickets come nearest to the weight that is wanted of it."""
    reached = histogram.cumsum(axis=1)
    last_bins = (reached <= wanted[:, None]).sum(axis=1)  # past the end, if all are wanted
    tickets = _merged(np.concatenate(list(steps.on_slices(f"{urns.name}-draw", _fetch, (urns, last_bins)))))
    cuts = np.full(urns.count, np.array((_LAST, _LAST), CUT))
    for urn, own in runs_of(tickets["urn"]):
        before = reached[urn, last_bins[urn]] - histogram[urn, last_bins[urn]]
        cuts[urn] = _cut(tickets[own], wanted[urn] - before)
    return cuts


def _merged(tickets: np.ndarray) -> np.ndarray:
    """Returns the tickets in order, with one for all those that are drawn together."""
    tickets = tickets.take(np.lexsort((tickets["tiebreak"], tickets["key"], tickets["urn"])))
    starts = run_starts(tickets[["urn", "key", "tiebreak"]])
    merged = tickets.take(starts)
    merged["weight"] = np.add.reduceat(tickets["weight"], starts)
    return merged


def _cut(tickets: np.ndarray, wanted: float) -> tuple[int, int]:
    """Returns the cut among one bin's merged tickets. One is drawn if its middle lies within the wanted weight."""
    middles = np.cumsum(tickets["weight"]) - tickets["weight"] / 2
    count = np.searchsorted(middles, wanted, side="right")
    if count == len(tickets):
        return int(tickets["key"][-1]), _LAST
    return int(tickets["key"][count]), int(tickets["tiebreak"][count])


def _weigh(task: Task, urns: Urns) -> np.ndarray:
    tickets = urns.tickets_of(task)
    cells = tickets["urn"] * urns.bins + buckets_of(tickets["key"], urns.bins).view(np.int64)
    weights = np.bincount(cells, tickets["weight"]).astype(np.int64)
    filled = np.flatnonzero(weights)
    return np.stack([filled, weights[filled]])


def _fetch(task: Task, argument: tuple[Urns, np.ndarray]) -> np.ndarray:
    urns, last_bins = argument
    tickets = urns.tickets_of(task)
    bins = buckets_of(tickets["key"], urns.bins).view(np.int64)
    return _merged(tickets.compress(bins == last_bins[tickets["urn"]]))  # or one value of `by` could swamp the driver
