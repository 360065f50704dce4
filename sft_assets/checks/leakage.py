"""Look for rows that are on both sides of the validation split, and count the prompts that are.

It goes from the saved plan back to the shards, and so trusts nothing that the planner worked out.
"""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from sft_assets.checks.verdicts import Verdict
from sft_assets.core.ragged import are_among, distinct, in_blocks, offsets_of
from sft_assets.core.spill import buckets_of, gather, spill
from sft_assets.mixing.job import Job
from sft_assets.mixing.plan import PLACE, Leakage, PlanRecord, load_places
from sft_assets.mixing.selecting.candidates import first_entries
from sft_assets.mixing.selecting.split_keys import row_ids
from sft_assets.mixing.steps import Steps, Task
from sft_assets.recipe.mix import Validation

_SPLITS = ("train", "val")
_KEY = np.dtype("u8")  # 0 is none, as for a document's prompt
_HELD_OUT = np.dtype([("key", "u8"), ("origin", "u8")])


@dataclass(frozen=True)
class _Shared:
    """The validation rows of one bucket of keys that training has too."""

    leaked: int
    first: tuple[str, str, int] | None
    prompts: int


def find_leakage(steps: Steps, folder: Path) -> Leakage:
    """Compares the two splits of the plan in a folder.

    The pieces go back to their slices first, so that each shard is read once and in order, however they are shuffled.
    """
    parts = [
        (folder, split, pieces)
        for split in _SPLITS
        for pieces in in_blocks(len(load_places(folder, split)), steps.job.block_rows)
    ]
    list(steps.run("leakage-places", _send_to_slices, parts))
    held_out = sum(steps.on_slices("leakage-keys", _list_keys, [split for _, split, _ in parts]))
    found = list(steps.on_slices("leakage", _compare))  # there are as many buckets as slices
    return Leakage(
        held_out=held_out,
        leaked=sum(own.leaked for own in found),
        first=min((own.first for own in found if own.first), default=None),
        shared_prompts=sum(own.prompts for own in found),
    )


def leakage_verdict(dataset: str, plan: PlanRecord) -> Verdict:
    subject, leakage = f"{dataset}/mix", plan.leakage
    if leakage is None:
        return Verdict("no_leakage", subject, True, "there is no validation split")
    figures = f"{leakage.leaked:,} of {leakage.held_out:,} validation rows are also in training"
    if leakage.first is None:
        return Verdict("no_leakage", subject, True, figures)
    advice = "The first is {}, {}, row {}. `dedup: true` leaves one copy of a row.".format(*leakage.first)
    return Verdict("no_leakage", subject, False, figures, advice)


def _send_to_slices(task: Task, folder: Path, split: str, pieces: slice) -> None:
    places = load_places(folder, split)[pieces]
    spill(task.folder / "spill", places, task.job.slice_of_shard[places["shard"]], len(task.job.slices))


def _list_keys(task: Task, split_of_part: list[str]) -> int:
    """Spills the keys that each split has of a slice, and returns how many of its rows are held out."""
    count = len(task.job.slices)
    is_in = _examples_by_split(task, split_of_part)
    origins, rows, prompts = np.concatenate([_keys(task.job, number) for number in task.job.slices[task.number]], 1)
    for name, keys in (("rows", rows), ("prompts", prompts)):
        train = distinct(keys[is_in["train"] & (keys != 0)])
        spill(task.folder / f"train-{name}", train, buckets_of(train, count), count)
        held_out = np.flatnonzero(is_in["val"] & (keys != 0))
        val = np.empty(len(held_out), _HELD_OUT)
        val["key"], val["origin"] = keys[held_out], origins[held_out]
        spill(task.folder / f"val-{name}", val, buckets_of(val["key"], count), count)
    return len(distinct(origins[is_in["val"]]))


def _examples_by_split(task: Task, split_of_part: list[str]) -> dict[str, np.ndarray]:
    """Returns whether each split holds each example of a slice. It reads a part at a time, since rows may repeat."""
    job, shards = task.job, task.job.slices[task.number]
    starts = offsets_of([len(job.catalog.shard(number).rows) for number in shards])
    is_in = {split: np.zeros(starts[-1], bool) for split in _SPLITS}
    for part, split in enumerate(split_of_part):
        places = gather([job.path("leakage-places", part, "spill")], PLACE, task.number, len(job.slices))
        is_in[split][starts[places["shard"] - shards.start] + places["entry"]] = True
    return is_in


def _keys(job: Job, number: int) -> np.ndarray:
    """Returns the origin of each example of a shard, and the keys of its row and its prompt: [3, examples]."""
    shard = job.catalog.shard(number)
    rows = row_ids(shard)
    if not isinstance(job.spec.validation, Validation):
        # A bare share goes by tokens, so there two copies of a row that are tokenized differently are two rows.
        rows = rows + shard.hashes
    prompts = np.zeros_like(rows) if shard.prompt_hashes is None else shard.prompt_hashes
    return np.stack([np.uint64(number << 32) | shard.rows, rows.take(first_entries(shard)), prompts])


def _compare(task: Task) -> _Shared:
    leaked = _also_in_training(task, "rows")
    first = task.job.catalog.origin(*divmod(int(leaked[0]), 2**32)) if len(leaked) else None
    return _Shared(len(leaked), first, len(_also_in_training(task, "prompts")))


def _also_in_training(task: Task, name: str) -> np.ndarray:
    """Returns the origins of the validation rows whose key, in this task's bucket, is a training row's too."""
    job, count = task.job, len(task.job.slices)
    val = job.gather("leakage-keys", count, _HELD_OUT, task.number, count, f"val-{name}")
    if not len(val):
        return val["origin"]
    train = np.sort(job.gather("leakage-keys", count, _KEY, task.number, count, f"train-{name}"))
    return distinct(val["origin"][are_among(val["key"], train)])
