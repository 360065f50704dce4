"""Send each use of a row to its block of the output, with its position in that block."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import chain, pairwise
from typing import NamedTuple

import numpy as np

from sft_assets.core.ragged import offsets_of, positions_in
from sft_assets.core.spill import spill
from sft_assets.mixing.job import Job
from sft_assets.mixing.ordering.shuffle import positions_in_pass
from sft_assets.mixing.selecting.dedup import load_candidates
from sft_assets.mixing.selecting.usage import Amounts, count_pieces, load_usage
from sft_assets.mixing.steps import Steps, Task

# A range of one candidate's tokens, in one pass over its source. An example is a run of these.
USE = np.dtype(
    [
        ("position", "f8"),
        ("shard", "u4"),
        ("entry", "u4"),
        ("row", "u4"),
        ("start", "u4"),
        ("length", "u4"),
        ("source", "u2"),
        ("pass", "u2"),
    ]
)


@dataclass(frozen=True)
class Stream:
    """One epoch of training, or the validation split: rows that are shuffled and packed together."""

    split: str
    epoch: int
    blocks: range  # numbered through all the streams
    pieces: int


@dataclass(frozen=True)
class Scattered:
    """Where a step has left the uses of every block."""

    step: str
    tasks: int
    streams: list[Stream]

    @property
    def blocks(self) -> int:
        return self.streams[-1].blocks.stop

    def stream_of(self, block: int) -> Stream:
        return next(stream for stream in self.streams if block in stream.blocks)

    def uses(self, job: Job, block: int) -> np.ndarray:
        return job.gather(self.step, self.tasks, USE, block, self.blocks)

    def in_order(self, job: Job, block: int) -> np.ndarray:
        """Returns a block's uses by position. Those that share one keep their order."""
        uses = self.uses(job, block)
        return uses.take(np.argsort(uses["position"], kind="stable"))


class _Run(NamedTuple):
    """One pass over the part of a source that one slice has."""

    stream: Stream
    source: int
    number: int
    passes: float  # over the source in this stream
    before: int  # the stream's pieces that come before it, unshuffled


def scatter(steps: Steps, amounts: Amounts) -> Scattered:
    streams = _streams(steps.job, amounts)
    blocks = streams[-1].blocks.stop
    tasks = [(number, runs, blocks) for number, runs in _group_runs(steps.job, amounts, streams)]
    list(steps.run("scatter", _scatter, tasks))
    return Scattered("scatter", len(tasks), streams)


def uses_of(candidates: np.ndarray) -> np.ndarray:
    """Returns a use of the whole of each candidate."""
    uses = np.zeros(len(candidates), USE)
    for name in ("shard", "entry", "row", "length", "source"):
        uses[name] = candidates[name]
    return uses


def keeps_order(job: Job, stream: Stream) -> bool:
    """Returns whether a stream's rows keep their order.

    Validation is cut into chunks before it is shuffled, so that the seed doesn't decide which rows lie in its tail.
    """
    return not job.spec.shuffle or bool(job.rules.chunk and stream.split == "val")


def _streams(job: Job, amounts: Amounts) -> list[Stream]:
    pieces = {split: int(amounts.pieces(split).sum()) for split in ("train", "val")}
    epochs = [*(("train", epoch) for epoch in range(job.spec.epochs)), ("val", 0)]
    bounds = offsets_of([-(-pieces[split] // job.block_rows) for split, _ in epochs]).tolist()
    return [
        Stream(split, epoch, range(*blocks), pieces[split])
        for (split, epoch), blocks in zip(epochs, pairwise(bounds), strict=True)
    ]


def _group_runs(job: Job, amounts: Amounts, streams: list[Stream]) -> Iterator[tuple[int, list[_Run]]]:
    """Yields the runs of each task, with their slice: as many as come to a block or two."""
    whole = amounts.total("whole")
    source_starts = {split: offsets_of(amounts.pieces(split)) for split in ("train", "val")}
    seen = {name: np.zeros(len(whole), np.int64) for name in ("whole", "last", "val")}  # in earlier slices

    def runs_of_source(amount: np.void) -> Iterator[tuple[_Run, int]]:
        source = int(amount["source"])
        for stream in streams:
            passes = float(amounts.passes[source]) if stream.split == "train" else 1.0
            for number in range(math.ceil(passes)):
                of_training = "whole" if number + 1 <= passes else "last"
                name = "val" if stream.split == "val" else of_training
                before = source_starts[stream.split][source] + number * whole[source] + seen[name][source]
                if amount[name]:
                    yield _Run(stream, source, number, passes, int(before)), int(amount[name])

    for slice_number, own in enumerate(amounts.by_slice):
        group: list[_Run] = []
        held = 0
        for run, pieces in chain.from_iterable(map(runs_of_source, own)):
            if group and held + pieces > 2 * job.block_rows:
                yield slice_number, group
                group, held = [], 0
            group.append(run)
            held += pieces
        if group:
            yield slice_number, group
        for name, counts in seen.items():
            counts[own["source"]] += own[name]


def _scatter(task: Task, slice_number: int, runs: list[_Run], block_count: int) -> None:
    job = task.job
    all_uses, usage = uses_of(load_candidates(job, slice_number)), load_usage(job, slice_number)
    bounds = np.searchsorted(all_uses["source"], np.arange(len(job.keys) + 1))
    scattered, blocks = [], []
    for run in runs:
        own = slice(*bounds[run.source : run.source + 2])
        is_used = usage["held_out"][own] if run.stream.split == "val" else usage["times"][own] > run.number
        uses = all_uses[own].compress(is_used)
        if job.rules.split_every:
            uses = _split(uses, job.rules.split_every)
        places = _positions(job, run, uses) * len(run.stream.blocks)
        block = np.minimum(places.astype(np.int64), len(run.stream.blocks) - 1)
        uses["position"] = places - block
        uses["pass"] = run.number
        scattered.append(uses.view(np.uint8))  # bytes concatenate many times as fast as records
        blocks.append(block + run.stream.blocks.start)
    spill(task.folder / "spill", np.concatenate(scattered).view(USE), np.concatenate(blocks), block_count)


def _positions(job: Job, run: _Run, uses: np.ndarray) -> np.ndarray:
    """Returns each use's position in its stream, from 0 to 1. A source's passes follow one another."""
    if keeps_order(job, run.stream):
        return (run.before + offsets_of(count_pieces(job, uses["length"]))[:-1]) / run.stream.pieces
    positions = positions_in_pass(job, run.source, uses, run.stream.split, run.stream.epoch, run.number)
    return (run.number + positions * min(run.passes - run.number, 1)) / run.passes


def _split(uses: np.ndarray, size: int) -> np.ndarray:
    """Returns each use in parts of `size` tokens, and a last part with the rest."""
    counts = (uses["length"].astype(np.int64) + size - 1) // size
    parts = uses.repeat(counts)
    parts["start"] = positions_in(counts) * size
    parts["length"] = np.minimum(parts["length"] - parts["start"], size)
    return parts
