"""Deal each use of a row to a block of the output, with its position in that block."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from sft_assets.core.ragged import offsets_of, positions_in, run_starts
from sft_assets.core.spill import spill
from sft_assets.mixing.job import Job
from sft_assets.mixing.ordering.shuffle import positions_in_pass
from sft_assets.mixing.selecting.choose import USAGE, Choice
from sft_assets.mixing.selecting.dedup import load_candidates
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
# For each source in a slice. The first three count pieces: of a whole pass, of the last one, and of validation.
_AMOUNT = np.dtype([(name, "i8") for name in ("whole", "last", "val", "train_tokens", "val_tokens", "source")])


@dataclass(frozen=True)
class Stream:
    """One epoch of training, or the validation split: rows that are shuffled and packed together."""

    split: str
    epoch: int
    blocks: range  # numbered through all the streams
    pieces: int


@dataclass(frozen=True)
class Amounts:
    """How much is to be dealt."""

    passes: np.ndarray  # [sources]
    by_slice: list[np.ndarray]  # of _AMOUNT

    def total(self, name: str) -> np.ndarray:
        """Returns a field's sum for each source."""
        amounts = np.concatenate(self.by_slice)
        return np.bincount(amounts["source"], amounts[name], len(self.passes)).astype(np.int64)

    def pieces(self, split: str) -> np.ndarray:
        """Returns each source's pieces in one stream of a split."""
        if split == "val":
            return self.total("val")
        return self.total("whole") * self.passes.astype(np.int64) + self.total("last")

    def all_pieces(self, epochs: int) -> int:
        return int(self.pieces("train").sum()) * epochs + int(self.pieces("val").sum())


@dataclass(frozen=True)
class Dealt:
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


def apply_choice(steps: Steps, choice: Choice) -> Amounts:
    """Stores each candidate's usage."""
    return Amounts(choice.passes, list(steps.on_slices("choose", _apply_choice, choice)))


def load_usage(job: Job, number: int) -> np.ndarray:
    return np.fromfile(job.path("choose", number, "usage"), USAGE)


def deal(steps: Steps, amounts: Amounts) -> Dealt:
    streams = _streams(steps.job, amounts)
    blocks = streams[-1].blocks.stop
    hands = [(number, runs, blocks) for number, runs in _hands(steps.job, amounts, streams)]
    list(steps.run("deal", _deal, hands))
    return Dealt("deal", len(hands), streams)


def uses_of(candidates: np.ndarray) -> np.ndarray:
    """Returns a use of the whole of each candidate."""
    uses = np.zeros(len(candidates), USE)
    for name in ("shard", "entry", "row", "length", "source"):
        uses[name] = candidates[name]
    return uses


def is_dealt_in_order(job: Job, stream: Stream) -> bool:
    """Returns whether a stream's rows keep their order.

    Validation is cut into chunks before it is shuffled, so that the seed has no say in which rows lie in its tail.
    """
    return not job.spec.shuffle or bool(job.rules.chunk and stream.split == "val")


def _pieces(job: Job, lengths: np.ndarray) -> np.ndarray:
    """Returns about how many pieces each row will be cut into."""
    every = job.rules.cut_every
    return (lengths.astype(np.int64) + every - 1) // every if every else np.ones(len(lengths), np.int64)


def _apply_choice(task: Task, choice: Choice) -> np.ndarray:
    candidates = load_candidates(task.job, task.number)
    usage = choice.usage(task.job, candidates)
    usage.tofile(task.folder / "usage")

    starts = run_starts(candidates["source"])
    lengths, pieces = candidates["length"].astype(np.int64), _pieces(task.job, candidates["length"])
    whole_passes = choice.passes.astype(np.uint32)[candidates["source"]]
    amounts = np.empty(len(starts), _AMOUNT)
    amounts["source"] = candidates["source"][starts]
    amounts["whole"] = np.add.reduceat(pieces * (usage["times"] > 0), starts)
    amounts["last"] = np.add.reduceat(pieces * (usage["times"] > whole_passes), starts)
    amounts["val"] = np.add.reduceat(pieces * usage["held_out"], starts)
    amounts["train_tokens"] = np.add.reduceat(lengths * usage["times"], starts)
    amounts["val_tokens"] = np.add.reduceat(lengths * usage["held_out"], starts)
    return amounts


def _streams(job: Job, amounts: Amounts) -> list[Stream]:
    pieces = {split: int(amounts.pieces(split).sum()) for split in ("train", "val")}
    epochs = [*(("train", epoch) for epoch in range(job.spec.epochs)), ("val", 0)]
    bounds = offsets_of([-(-pieces[split] // job.block_rows) for split, _ in epochs]).tolist()
    return [
        Stream(split, epoch, range(*blocks), pieces[split])
        for (split, epoch), blocks in zip(epochs, pairwise(bounds), strict=True)
    ]


def _hands(job: Job, amounts: Amounts, streams: list[Stream]) -> Iterator[tuple[int, list[_Run]]]:
    """Yields the runs that one task deals, with their slice: as many as come to a block or two."""
    whole = amounts.total("whole")
    source_starts = {split: offsets_of(amounts.pieces(split)) for split in ("train", "val")}
    seen = {name: np.zeros(len(whole), np.int64) for name in ("whole", "last", "val")}  # in earlier slices

    def runs_of_source(amount: np.void) -> Iterator[tuple[_Run, int]]:
        source = int(amount["source"])
        for stream in streams:
            passes = float(amounts.passes[source]) if stream.split == "train" else 1.0
            for number in range(int(np.ceil(passes))):
                name = "val" if stream.split == "val" else "whole" if number + 1 <= passes else "last"
                before = source_starts[stream.split][source] + number * whole[source] + seen[name][source]
                if amount[name]:
                    yield _Run(stream, source, number, passes, int(before)), int(amount[name])

    for slice_number, own in enumerate(amounts.by_slice):
        hand: list[_Run] = []
        held = 0
        for run, pieces in (each for amount in own for each in runs_of_source(amount)):
            if hand and held + pieces > 2 * job.block_rows:
                yield slice_number, hand
                hand, held = [], 0
            hand.append(run)
            held += pieces
        if hand:
            yield slice_number, hand
        for name, counts in seen.items():
            counts[own["source"]] += own[name]


def _deal(task: Task, argument: tuple[int, list[_Run], int]) -> None:
    job = task.job
    slice_number, runs, block_count = argument
    all_uses, usage = uses_of(load_candidates(job, slice_number)), load_usage(job, slice_number)
    bounds = np.searchsorted(all_uses["source"], np.arange(len(job.keys) + 1))
    dealt, blocks = [], []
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
        dealt.append(uses.view(np.uint8))  # which is joined many times as fast
        blocks.append(block + run.stream.blocks.start)
    spill(task.folder / "spill", np.concatenate(dealt).view(USE), np.concatenate(blocks), block_count)


def _positions(job: Job, run: _Run, uses: np.ndarray) -> np.ndarray:
    """Returns each use's position in its stream, from 0 to 1. A source's passes follow one another."""
    if is_dealt_in_order(job, run.stream):
        return (run.before + offsets_of(_pieces(job, uses["length"]))[:-1]) / run.stream.pieces
    positions = positions_in_pass(job, run.source, uses, run.stream.split, run.stream.epoch, run.number)
    return (run.number + positions * min(run.passes - run.number, 1)) / run.passes


def _split(uses: np.ndarray, size: int) -> np.ndarray:
    """Returns each use in parts of `size` tokens, and a last part with the rest."""
    counts = (uses["length"].astype(np.int64) + size - 1) // size
    parts = uses.repeat(counts)
    parts["start"] = positions_in(counts) * size
    parts["length"] = np.minimum(parts["length"] - parts["start"], size)
    return parts
