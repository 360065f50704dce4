"""Make each block's uses into examples, in their final order: one each, in packs, or in chunks."""

import numpy as np

from sft_assets.core.ragged import Ragged, run_starts
from sft_assets.mixing.job import Job
from sft_assets.mixing.ordering.best_fit_packing import number_packs
from sft_assets.mixing.ordering.chunking import Tails, number_chunks
from sft_assets.mixing.ordering.scatter import Scattered
from sft_assets.mixing.ordering.shuffle import spread
from sft_assets.mixing.ordering.shuffled_packing import pack
from sft_assets.mixing.randomness import fractions, salt_of
from sft_assets.mixing.recording.blocks import Block, save_block
from sft_assets.mixing.selecting.candidates import origins_of
from sft_assets.mixing.steps import Steps, Task


def arrange(steps: Steps, scattered: Scattered) -> tuple[list[Block], Tails]:
    """Saves the examples of every block. Returns what each holds, and what fills no chunk."""
    job, tails = steps.job, Tails.none(steps.job)
    if job.rules.chunk:
        scattered, tails = number_chunks(steps, scattered, job.rules.chunk)
    elif job.rules.packed and not job.spec.shuffle:
        scattered = number_packs(steps, scattered)
    return list(steps.run("arrange", _arrange, [(scattered,)] * scattered.blocks)), tails


def one_each(uses: np.ndarray) -> Ragged:
    return Ragged(uses, np.arange(len(uses) + 1))


def _arrange(task: Task, scattered: Scattered) -> Block:
    job, stream = task.job, scattered.stream_of(task.number)
    salt = salt_of(job.spec.seed, stream.split, stream.epoch, task.number - stream.blocks.start)
    if not job.spec.shuffle:
        examples = _by_position(scattered.in_order(job, task.number))
    elif job.rules.chunk:
        examples = _shuffled_chunks(_by_position(scattered.in_order(job, task.number)), salt)
    else:
        examples = _shuffled_rows(job, scattered.uses(job, task.number), salt)
    return save_block(task, stream.split, examples)


def _by_position(uses: np.ndarray) -> Ragged:
    """Returns an example for each run of uses that share a position."""
    return Ragged(uses, np.append(run_starts(uses["position"]), len(uses)))


def _shuffled_chunks(chunks: Ragged, salt: np.uint64) -> Ragged:
    sources = chunks.values["source"][chunks.offsets[:-1]]
    return chunks.take(spread(sources, fractions(np.arange(len(chunks)), ~salt), salt))


def _shuffled_rows(job: Job, uses: np.ndarray, salt: np.uint64) -> Ragged:
    uses = uses.take(spread(uses["source"], uses["position"], salt))
    if not job.rules.packed:
        return one_each(uses)
    packs = pack(job.rules.room_in_pack(uses["length"]), origins_of(uses), job.rules.row_length or 0)
    return Ragged(uses.take(packs.values), packs.offsets)
