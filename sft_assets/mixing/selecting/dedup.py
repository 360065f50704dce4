"""Store each slice's candidates, and mark the exact duplicates: those with the tokens and mask of an earlier one."""

import numpy as np

from sft_assets.core.ragged import run_starts
from sft_assets.core.spill import buckets_of, spill
from sft_assets.kinds.base import Fate
from sft_assets.mixing.job import Job
from sft_assets.mixing.selecting.candidates import CANDIDATE, origins_of, read_candidates, usable
from sft_assets.mixing.steps import Steps, Task

_CONTENT = np.dtype([("content", "u8"), ("origin", "u8"), ("index", "u4")])  # `index` is within the slice
DUPLICATE = np.dtype([("index", "u4"), ("original", "u8")])  # the origin of the copy that stays


def collect_candidates(steps: Steps) -> None:
    """Stores each slice's candidates and, under `dedup: true`, its duplicates."""
    list(steps.on_slices("collect", _collect))
    if steps.job.spec.dedup is True:
        list(steps.on_slices("compare", _compare))  # there are as many buckets as slices
        list(steps.on_slices("dedup", _list_duplicates))


def load_candidates(job: Job, number: int) -> np.ndarray:
    """Returns a slice's candidates, with the duplicates marked."""
    candidates = _stored_candidates(job, number)
    candidates["fate"][load_duplicates(job, number)["index"]] = Fate.duplicate
    return candidates


def load_duplicates(job: Job, number: int) -> np.ndarray:
    """Returns a slice's `DUPLICATE`s, in order."""
    if job.spec.dedup is not True:
        return np.empty(0, DUPLICATE)
    return np.fromfile(job.path("dedup", number, "duplicates"), DUPLICATE)


def _stored_candidates(job: Job, number: int) -> np.ndarray:
    return np.fromfile(job.path("collect", number, "candidates"), CANDIDATE)


def _collect(task: Task) -> None:
    """Stores a slice's candidates, and spills their hashes to be compared with other slices'.

    Only the first of the slice's own copies is spilled, so that a million copies of a row don't swell one bucket.
    """
    job = task.job
    candidates = read_candidates(job, job.slices[task.number])
    candidates.tofile(task.folder / "candidates")
    if job.spec.dedup is not True:
        return
    contents = np.empty(len(candidates), _CONTENT)
    contents["content"] = candidates["content"]
    contents["origin"] = origins_of(candidates)
    contents["index"] = np.arange(len(candidates))
    contents = contents.compress(usable(candidates))
    copies, firsts = _copies(contents["content"])
    np.save(task.folder / "copies.npy", contents["index"][np.stack([copies, firsts])])
    distinct = np.delete(contents, copies)
    spill(task.folder / "spill", distinct, buckets_of(distinct["content"], len(job.slices)), len(job.slices))


def _compare(task: Task) -> None:
    """Finds the copies in one bucket of contents, and sends each back to its slice."""
    job, count = task.job, len(task.job.slices)
    contents = job.gather("collect", count, _CONTENT, task.number, count)
    copies, firsts = _copies(contents["content"])
    duplicates = np.empty(len(copies), DUPLICATE)
    duplicates["index"] = contents["index"][copies]
    duplicates["original"] = contents["origin"][firsts]
    spill(task.folder / "spill", duplicates, job.slice_of_shard[contents["origin"][copies] >> 32], count)


def _list_duplicates(task: Task) -> None:
    """Joins a slice's own copies with those of earlier slices' rows."""
    job, count = task.job, len(task.job.slices)
    of_earlier_slices = job.gather("compare", count, DUPLICATE, task.number, count)
    copies, firsts = np.load(job.path("collect", task.number, "copies.npy"))
    originals = origins_of(_stored_candidates(job, task.number))
    originals[of_earlier_slices["index"]] = of_earlier_slices["original"]
    originals[copies] = originals[firsts]
    indexes = np.sort(np.concatenate([of_earlier_slices["index"], copies]))
    duplicates = np.empty(len(indexes), DUPLICATE)
    duplicates["index"] = indexes
    duplicates["original"] = originals[indexes]
    duplicates.tofile(task.folder / "duplicates")


def _copies(keys: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Returns the indexes of the keys that came before, and beside each the index at which it first came."""
    order = np.argsort(keys)
    in_order = keys.take(order)
    starts = run_starts(in_order)
    firsts = np.repeat(np.minimum.reduceat(order, starts), np.diff(starts, append=len(keys)))
    is_copy = order != firsts
    copies, firsts = order[is_copy], firsts[is_copy]
    by_index = np.argsort(copies)  # the first sort leaves equal keys in any order
    return copies[by_index], firsts[by_index]
