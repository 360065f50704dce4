"""Look for rows that are on both sides of the validation split, and count the prompts that are.

It goes from the saved plan back to the shards, and so trusts nothing that the planner worked out.
"""

from pathlib import Path

import numpy as np

from sft_assets.checks.verdicts import Verdict
from sft_assets.core.ragged import groups_of, in_blocks, run_starts
from sft_assets.core.spill import buckets_of, spill
from sft_assets.mixing.candidates import first_entries
from sft_assets.mixing.job import Job
from sft_assets.mixing.plan import Leakage, PlanRecord, load_places
from sft_assets.mixing.sides import row_ids
from sft_assets.mixing.steps import Steps, Task
from sft_assets.recipe.mix import Validation

_KEY = np.dtype("u8")
_HELD_OUT = np.dtype([("key", "u8"), ("origin", "u8")])


def find_leakage(steps: Steps, folder: Path) -> Leakage:
    """Compares the two splits of the plan in a folder."""
    parts = {
        split: [(folder, split, part) for part in in_blocks(len(load_places(folder, split)), steps.job.block_rows)]
        for split in ("train", "val")
    }
    tasks = len(parts["train"]), len(parts["val"])
    buckets = sum(tasks)
    for split, own in parts.items():
        list(steps.run(f"leakage-{split}", _list_keys, [(*part, buckets) for part in own]))
    found = list(steps.run("leakage", _compare, [tasks] * buckets))
    return Leakage(
        held_out=sum(own.held_out for own in found),
        leaked=sum(own.leaked for own in found),
        first=min((own.first for own in found if own.first), default=None),
        shared_prompts=sum(own.shared_prompts for own in found),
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


def _list_keys(task: Task, argument: tuple[Path, str, slice, int]) -> None:
    folder, split, pieces, buckets = argument
    origins, keys = _look_up(task.job, load_places(folder, split)[pieces], split == "val")
    for name, own in keys.items():
        if split == "val":
            records = np.empty(len(own), _HELD_OUT)
            records["key"], records["origin"] = own, origins
            spill(task.folder / name, records, buckets_of(own, buckets), buckets)
        else:
            own.sort()
            distinct = own[run_starts(own)]
            spill(task.folder / name, distinct, buckets_of(distinct, buckets), buckets)


def _look_up(job: Job, places: np.ndarray, with_origins: bool) -> tuple[np.ndarray, dict[str, np.ndarray]]:
    """Returns each piece's origin, and the keys of its row and its prompt, in the order of the shards."""
    origins, rows, prompts = [np.empty(0, np.uint64)], [], []
    for number, group in groups_of(places["shard"]):
        shard, entries = job.catalog.shard(number), places["entry"][group].astype(np.int64)
        firsts = first_entries(shard, entries)
        rows.append(row_ids(shard).take(firsts))
        if not isinstance(job.spec.validation, Validation):
            # A bare share goes by tokens, so there two copies of a row that are tokenized differently are two rows.
            rows[-1] += shard.hashes.take(firsts)
        prompts.append(
            np.zeros(len(entries), np.uint64) if shard.prompt_hashes is None else shard.prompt_hashes[entries]
        )
        if with_origins:
            origins.append(np.uint64(number << 32) | shard.rows.take(entries))
    return np.concatenate(origins), {"rows": np.concatenate(rows), "prompts": np.concatenate(prompts)}


def _compare(task: Task, tasks: tuple[int, int]) -> Leakage:
    job, (train_tasks, val_tasks) = task.job, tasks

    def held_out_and_shared(name: str) -> tuple[np.ndarray, np.ndarray]:
        val = job.gather("leakage-val", val_tasks, _HELD_OUT, task.number, sum(tasks), name)
        train = np.sort(job.gather("leakage-train", train_tasks, _KEY, task.number, sum(tasks), name))
        is_shared = np.searchsorted(train, val["key"]) < np.searchsorted(train, val["key"], side="right")
        return np.unique(val["origin"]), np.unique(val["origin"][is_shared & (val["key"] != 0)])

    held_out, leaked = held_out_and_shared("rows")
    _, prompts = held_out_and_shared("prompts")
    first = job.catalog.origin(*divmod(int(leaked[0]), 2**32)) if len(leaked) else None
    return Leakage(len(held_out), len(leaked), first, len(prompts))
