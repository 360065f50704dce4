"""The shuffled order: a random position in the output for each use of a row, and then each source spread evenly."""

import numpy as np

from sft_assets.core.ragged import offsets_of, positions_in
from sft_assets.mixing.job import Job
from sft_assets.mixing.randomness import fractions, order_of, salt_of

# A writer keeps this many shards mapped, with room to spare. Of more, a stretch of the output draws on a random window.
WINDOW_SHARDS = 16_384
_FEWEST_IN_A_WINDOW = 64  # of one source


def positions_in_pass(job: Job, source: int, uses: np.ndarray, *which_pass: object) -> np.ndarray:
    """Returns a random position, from 0 to under 1, for each use in one pass over a source."""
    salt = salt_of(job.spec.seed, job.keys[source], *which_pass)
    first, stop = np.searchsorted(job.source_of_shard, [source, source + 1]).tolist()
    shards = uses["shard"] - np.uint32(first)
    positions = fractions(shards.astype(np.uint64) << 32 | uses["entry"], salt)
    if (parts := np.flatnonzero(uses["start"])).size:  # the later parts of a split document each go their own way
        positions[parts] = fractions((positions[parts] * 2.0**53).astype(np.uint64) + uses["start"][parts], salt)

    windows = min(-(-len(job.catalog.entries) // WINDOW_SHARDS), (stop - first) // _FEWEST_IN_A_WINDOW)
    if windows <= 1:
        return positions
    starts, widths = _windows(job.shard_weights[first:stop], windows, ~salt)
    return starts[shards] + positions * widths[shards]


def _windows(weights: np.ndarray, count: int, salt: np.uint64) -> tuple[np.ndarray, np.ndarray]:
    """Puts a source's shards in random windows. Returns where in the pass each shard's window starts, and its width."""
    window = np.empty(len(weights), np.int64)
    window[order_of(fractions(np.arange(len(weights)), salt))] = np.arange(len(weights)) % count
    bounds = offsets_of(np.bincount(window, weights)) / weights.sum()
    return bounds[window], np.diff(bounds)[window]


def spread(sources: np.ndarray, positions: np.ndarray, salt: np.uint64) -> np.ndarray:
    """Returns an order that keeps each source's by position, and in which any stretch has the whole mix."""
    order = order_of(positions)
    counts = np.bincount(sources)
    if np.count_nonzero(counts) <= 1:
        return order
    order = order.take(np.argsort(sources.take(order), kind="stable"))
    # The nth of a source's `count` falls at random in the nth of `count` equal stretches.
    even = (positions_in(counts) + fractions(np.arange(len(order)), salt)) / np.repeat(counts, counts)
    return order.take(order_of(even))
