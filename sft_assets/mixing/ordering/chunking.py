"""Join each source's documents, and cut them into chunks. A chunk may begin in one block and end in a later one."""

from dataclasses import dataclass

import numpy as np

from sft_assets.core.ragged import offsets_of, owners_at, positions_in, runs_of
from sft_assets.core.spill import spill
from sft_assets.mixing.job import Job
from sft_assets.mixing.ordering.scatter import USE, Scattered, keeps_order
from sft_assets.mixing.randomness import fractions, salt_of
from sft_assets.mixing.selecting.candidates import sums_by_source
from sft_assets.mixing.steps import Steps, Task


@dataclass(frozen=True)
class Tails:
    """The tokens at the end of each source that fill no chunk."""

    tokens: np.ndarray  # [sources]
    uses: np.ndarray  # of USE: those of which no token is in a chunk

    @classmethod
    def none(cls, job: Job) -> "Tails":
        return cls(np.zeros(len(job.keys), np.int64), np.empty(0, USE))


def number_chunks(steps: Steps, scattered: Scattered, size: int) -> tuple[Scattered, Tails]:
    """Scatters the uses again in pieces, with the number of its chunk as each one's position."""
    offsets = _measure_streams(steps, scattered)
    arguments = [
        (scattered, own) for stream, own in zip(scattered.streams, offsets, strict=True) for _ in stream.blocks
    ]
    uses = np.concatenate(list(steps.run("chunk", _number, arguments)))
    tokens = np.sum([own[-1] % size for own in offsets], axis=0)
    return Scattered("chunk", scattered.blocks, scattered.streams), Tails(tokens, uses)


def _measure_streams(steps: Steps, scattered: Scattered) -> list[np.ndarray]:
    """Returns, for each stream, each source's tokens before each block and in all of them: [blocks + 1, sources]."""
    offsets = [[np.zeros(len(steps.job.keys), np.int64)] for _ in scattered.streams]
    of_block = [own for stream, own in zip(scattered.streams, offsets, strict=True) for _ in stream.blocks]
    arguments = ((scattered, own[-1]) for own in of_block)
    if steps.job.spec.wrap:
        measured = steps.run("measure", _measure, arguments)
    else:  # what a block keeps depends on how full the one before has left its chunk
        measured = steps.in_turn("measure", _measure, arguments, scattered.blocks)
    for own, tokens in zip(of_block, measured, strict=True):
        own.append(own[-1] + tokens)
    return [np.array(own) for own in offsets]


def _measure(task: Task, scattered: Scattered, before: np.ndarray) -> np.ndarray:
    uses = scattered.uses(task.job, task.number) if task.job.spec.wrap else _joined(task, scattered, before)
    return sums_by_source(task.job, uses["source"], uses["length"])


def _joined(task: Task, scattered: Scattered, before: np.ndarray) -> np.ndarray:
    """Returns a block's uses by source, in the order and at the length at which they are joined."""
    uses = scattered.in_order(task.job, task.number)
    uses = uses.take(np.argsort(uses["source"], kind="stable"))
    if not task.job.spec.wrap:
        for source, own in runs_of(uses["source"]):
            uses["length"][own] = without_overflow(uses["length"][own], task.job.rules.chunk or 0, int(before[source]))
    return uses


def without_overflow(lengths: np.ndarray, size: int, before: int) -> np.ndarray:
    """Returns the lengths, with each document that fills a chunk shortened to end there."""
    ends = np.cumsum(lengths, dtype=np.int64)
    kept = lengths.astype(np.int64)
    chunk_end = size - before % size
    while (last := int(ends.searchsorted(chunk_end))) < len(ends):
        kept[last] -= ends[last] - chunk_end
        chunk_end = ends[last] + size
    return kept


def cut(uses: np.ndarray, size: int, before: int) -> np.ndarray:
    """Cuts one source's uses, which follow `before` tokens, into chunks. Each piece's position is its chunk."""
    offsets = before + offsets_of(uses["length"])
    first_chunks = offsets[:-1] // size
    counts = (offsets[1:] - 1) // size - first_chunks + 1
    # From here on, every array is [pieces].
    pieces = uses.repeat(counts)
    chunks = first_chunks.repeat(counts) + positions_in(counts)
    use_starts, use_stops = offsets[:-1].repeat(counts), offsets[1:].repeat(counts)
    starts = np.maximum(use_starts, chunks * size)
    pieces["position"] = chunks
    pieces["start"] = starts - use_starts
    pieces["length"] = np.minimum(use_stops, (chunks + 1) * size) - starts
    return pieces


def _number(task: Task, scattered: Scattered, offsets: np.ndarray) -> np.ndarray:
    """Sends each piece to the block in which its chunk begins, and returns the uses that lie wholly in a tail."""
    job = task.job
    size, stream = job.rules.chunk or 0, scattered.stream_of(task.number)
    before, chunk_counts = offsets[task.number - stream.blocks.start], offsets[-1] // size
    first_chunks = offsets_of(chunk_counts)  # of each source, numbered through the stream
    uses = _joined(task, scattered, before)
    kept, blocks, tails = [uses[:0]], [np.empty(0, np.int64)], [uses[:0]]
    for source, own in runs_of(uses["source"]):
        pieces = cut(uses[own], size, int(before[source]))
        pieces, tail = np.split(pieces, [np.searchsorted(pieces["position"], chunk_counts[source])])
        blocks.append(owners_at(offsets[:, source], pieces["position"] * size))
        pieces["position"] += first_chunks[source]
        kept.append(pieces)
        tails.append(tail[tail["start"] == 0])
    pieces, block = np.concatenate(kept), np.concatenate(blocks)
    if job.spec.shuffle and keeps_order(job, stream):  # then it is the chunks that go to random blocks
        places = fractions(pieces["position"], salt_of(job.spec.seed, "chunks"))
        block = (places * len(stream.blocks)).astype(np.int64)
    spill(task.folder / "spill", pieces, stream.blocks.start + block, scattered.blocks)
    return np.concatenate(tails)
