"""Pack shuffled rows nearly in their order, so that every stretch of packs has the mix that the rows had.

A pack takes the rows at the head of the queue while they fit, and fills its gap from those just behind them.
"""

from bisect import bisect_right

import numpy as np

from sft_assets.core.ragged import Ragged, distinct

_LOOKAHEAD = 256  # rows
_MOST_PUT_BACK = 8  # rows at the end of a pack, if a row from behind then fills it better


def pack(lengths: np.ndarray, rows: np.ndarray, size: int) -> Ragged:
    """Returns the indexes in each pack. Two with the same number in `rows` never share one."""
    lengths = lengths.astype(np.int64)
    ends = np.cumsum(lengths)
    has_repeats = len(distinct(rows)) < len(rows)
    packs: list[np.ndarray] = []
    queue = np.empty(0, np.int64)
    admitted = packed_tokens = 0
    while len(queue) or admitted < len(lengths):
        stop = min(int(ends.searchsorted(packed_tokens + size)) + _LOOKAHEAD, len(lengths))
        queue = np.concatenate([queue, np.arange(admitted, stop)])
        admitted = stop
        open_places = _first_places(rows[queue]) if has_repeats else np.arange(len(queue))
        taken = open_places[_fill(lengths[queue[open_places]], size)]
        packs.append(queue[taken])
        packed_tokens += int(lengths[packs[-1]].sum())
        queue = np.delete(queue, taken)
    return Ragged.from_rows(packs, np.int64)


def _first_places(rows: np.ndarray) -> np.ndarray:
    """Returns where each row first comes: [7, 7, 4] -> [0, 2]."""
    _, firsts = np.unique(rows, return_index=True)
    return np.sort(firsts)


def _fill(lengths: np.ndarray, size: int) -> np.ndarray:
    """Returns the places, in a queue of these lengths, of the rows of its next pack."""
    filled = np.cumsum(lengths)
    count = int(filled.searchsorted(size, side="right"))
    # The rows behind, shortest first. Of equal ones the earliest comes last, where a search finds it.
    behind = len(lengths) - 1 - np.argsort(lengths[count:][::-1], kind="stable")
    places, sizes = behind.tolist(), [0, *lengths[behind].tolist()]

    gaps = (size - filled[max(count - _MOST_PUT_BACK, 0) : count][::-1]).tolist()
    room = min(gaps, key=lambda gap: gap - sizes[bisect_right(sizes, gap) - 1])
    count -= gaps.index(room)
    fillers = []
    while best := bisect_right(sizes, room) - 1:
        room -= sizes.pop(best)
        fillers.append(places.pop(best - 1))
    return np.concatenate([np.arange(count), np.array(fillers, np.int64)])
