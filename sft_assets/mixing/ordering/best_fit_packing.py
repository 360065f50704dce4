"""Pack unshuffled rows: by best fit, longest first, over a whole epoch, or over each of its passes.

Rows of one length are placed alike, so the packs are worked out from the count of each length. A row's pack then
follows from its rank: its place when the rows are sorted by pass, if those are kept apart, and then from long to short.
"""

from bisect import bisect_left, insort
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from sft_assets.core.dataset_rules import Rules
from sft_assets.core.ragged import offsets_of, owners_at, positions_in, run_starts, runs_of
from sft_assets.core.spill import spill
from sft_assets.mixing.ordering.scatter import Scattered, Stream
from sft_assets.mixing.steps import Steps, Task

_LONGEST = 2**32 - 1


@dataclass(frozen=True)
class _Packing:
    """A stream's packs. In a run, `each` rows of consecutive ranks go into each of a range of packs."""

    ranks: np.ndarray  # [runs + 1]: the first of each
    packs: np.ndarray  # [runs]: the first
    steps: np.ndarray  # [runs]: 1 or -1
    each: np.ndarray  # [runs]
    block_starts: np.ndarray  # [blocks]: the first pack of each

    def pack_of(self, ranks: np.ndarray) -> np.ndarray:
        run = owners_at(self.ranks, ranks)
        return self.packs[run] + self.steps[run] * ((ranks - self.ranks[run]) // self.each[run])


def number_packs(steps: Steps, scattered: Scattered) -> Scattered:
    """Scatters the uses again, with the number of its pack as each one's position.

    The passes are packed together, as 0.1.0 packed them, unless that puts an example twice into one pack.
    """
    packed = _pack(steps, scattered, passes_apart=False)
    may_repeat = steps.job.spec.repeat or steps.job.spec.shares
    if may_repeat and sum(steps.run("twice", _count_twice, [(packed,)] * packed.blocks)):
        return _pack(steps, scattered, passes_apart=True)
    return packed


def _pack(steps: Steps, scattered: Scattered, passes_apart: bool) -> Scattered:
    step = "pack-passes" if passes_apart else "pack"
    counted = list(steps.run(f"{step}-count", _count, [(scattered, passes_apart)] * scattered.blocks))
    arguments = []
    for stream in scattered.streams:
        if own := counted[stream.blocks.start : stream.blocks.stop]:
            packings = _pack_stream(own, stream, steps.job.rules)
            arguments += [(scattered, passes_apart, *each) for each in packings]
    list(steps.run(step, _number, arguments))
    return Scattered(step, scattered.blocks, scattered.streams)


def _classes(uses: np.ndarray, passes_apart: bool) -> np.ndarray:
    """Returns a number for each use's length, and perhaps its pass, which rises with its rank."""
    return (uses["pass"].astype(np.int64) << 32) * passes_apart | _LONGEST - uses["length"]


def _count(task: Task, scattered: Scattered, passes_apart: bool) -> np.ndarray:
    """Returns a block's classes, and its count of each: [2, classes]."""
    classes = _classes(scattered.uses(task.job, task.number), passes_apart)
    return np.stack(np.unique(classes, return_counts=True))


def _count_twice(task: Task, packed: Scattered) -> int:
    """Returns how many of a block's uses are of tokens that their pack already has."""
    uses = packed.uses(task.job, task.number)
    fields = ["position", "shard", "entry", "start"]
    in_order = uses.take(np.lexsort([uses[name] for name in fields]))
    return len(uses) - len(run_starts(in_order[fields]))


def _pack_stream(counted: list[np.ndarray], stream: Stream, rules: Rules) -> Iterator[tuple[_Packing, np.ndarray]]:
    """Yields for each block the stream's packing, and the first rank that each of the block's classes takes."""
    all_classes, all_counts = np.concatenate(counted, axis=1)
    classes, which = np.unique(all_classes, return_inverse=True)
    totals = np.bincount(which, all_counts).astype(np.int64)
    runs, opened = [], 0
    for _, own in runs_of(classes >> 32):
        lengths = rules.room_in_pack(_LONGEST - (classes[own] & _LONGEST))
        of_pass, opened = best_fit(lengths.tolist(), totals[own].tolist(), rules.row_length or 0, opened)
        runs += of_pass
    packing = _packing(runs, len(stream.blocks))

    next_ranks = offsets_of(totals)
    for own_classes, counts in counted:
        places = np.searchsorted(classes, own_classes)
        yield packing, next_ranks[places]
        next_ranks[places] += counts


def best_fit(lengths: list[int], counts: list[int], size: int, opened: int) -> tuple[list[tuple[range, int]], int]:
    """Places so many rows of each length, and returns the runs (packs, rows in each) and the number of the next pack.

    A row goes into the fullest pack that it fits, and of several into the one that was filled last.
    """
    runs = []
    rooms: list[int] = []  # the distinct amounts of room that some pack has, sorted
    packs_with: defaultdict[int, list[range]] = defaultdict(list)  # a stack for each
    for length, count in zip(lengths, counts, strict=True):
        while count:
            slot = bisect_left(rooms, length)
            room = rooms[slot] if slot < len(rooms) else size
            each = min(room // length, count)
            if slot < len(rooms):
                packs = _pop(packs_with[room], count // each)
                if not packs_with[room]:
                    del rooms[slot]
            else:
                packs = range(opened, opened + count // each)
                opened = packs.stop
            runs.append((packs, each))
            count -= len(packs) * each
            if room := room - each * length:
                if not packs_with[room]:
                    insort(rooms, room)
                packs_with[room].append(packs)
    return runs, opened


def _pop(stack: list[range], most: int) -> range:
    """Takes up to so many packs off the top range of a stack, the topmost first."""
    top = stack.pop()
    if rest := top[:-most]:
        stack.append(rest)
    return top[::-1][:most]


def _packing(runs: list[tuple[range, int]], blocks: int) -> _Packing:
    firsts, steps, counts, each = np.array([(packs.start, packs.step, len(packs), rows) for packs, rows in runs]).T
    # Blocks get equal numbers of rows, and not of packs: the last packs may hold most of the rows.
    lowest = np.minimum(firsts, firsts + steps * (counts - 1))
    bounds, which = np.unique(np.concatenate([lowest, lowest + counts]), return_inverse=True)
    rows_a_pack = np.cumsum(np.bincount(which, np.concatenate([each, -each])))[:-1]  # between two bounds
    rows_before = offsets_of(rows_a_pack * np.diff(bounds))
    block_starts = np.interp(np.arange(blocks) * rows_before[-1] / blocks, rows_before, bounds).astype(np.int64)
    return _Packing(offsets_of(counts * each), firsts, steps, each, block_starts)


def _number(task: Task, scattered: Scattered, passes_apart: bool, packing: _Packing, first_ranks: np.ndarray) -> None:
    """Sends each of a block's uses to the block of its pack."""
    uses = scattered.in_order(task.job, task.number)
    classes = _classes(uses, passes_apart)
    _, counts = np.unique(classes, return_counts=True)
    ranks = np.repeat(first_ranks, counts) + positions_in(counts)
    packs = np.empty(len(uses), np.int64)
    packs[np.argsort(classes, kind="stable")] = packing.pack_of(ranks)
    uses["position"] = packs
    blocks = owners_at(packing.block_starts, packs)
    spill(task.folder / "spill", uses, scattered.stream_of(task.number).blocks.start + blocks, scattered.blocks)
