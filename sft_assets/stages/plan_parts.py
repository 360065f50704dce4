"""A plan's examples, cut into the parts that workers write or read back."""

import uuid
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import TypeVar

from sft_assets.core.batch import cut_by_tokens
from sft_assets.core.errors import UserError
from sft_assets.formats import base
from sft_assets.mixing.plan import Plan, Split
from sft_assets.workers.workers import Workers

T = TypeVar("T")


@dataclass(frozen=True)
class PlanPart:
    """A run of a split's examples. It is small enough to send to a worker, which opens the plan for itself."""

    plan_folder: Path
    shard_folder: Path
    split: str
    number: int
    examples: range
    tokens: int
    group: uuid.UUID  # what a worker opened for one part, it keeps for the others of its group

    def open_split(self) -> Split:
        return _open_split(self.plan_folder, self.shard_folder, self.split, self.group)


@lru_cache(maxsize=1)
def _open_split(plan_folder: Path, shard_folder: Path, split: str, group: uuid.UUID) -> Split:
    plan = Plan.load(plan_folder, shard_folder)
    if plan is None:
        raise UserError(f"{plan_folder} is missing on a worker. All workers must share `root`.")
    return plan.split(split)


def parts_of(plan: Plan, split: Split, ranges: list[range]) -> list[PlanPart]:
    offsets, group = split.index.token_offsets, uuid.uuid4()
    parts = []
    for number, examples in enumerate(ranges):
        tokens = int(offsets[examples.stop] - offsets[examples.start])
        parts.append(PlanPart(plan.folder, plan.shard_folder, split.name, number, examples, tokens, group))
    return parts


def all_parts(plan: Plan) -> list[PlanPart]:
    """Cuts every split into parts for reading back."""
    parts = []
    for split in map(plan.split, plan.record.splits):
        parts += parts_of(plan, split, cut_by_tokens(split.index.token_offsets, range(len(split)), base.PART_TOKENS))
    return parts


def run_parts(task: str, function: Callable[[PlanPart], T], parts: list[PlanPart], workers: Workers) -> Iterator[T]:
    total = sum(part.tokens for part in parts)
    with workers.progress(task, total, "tokens") as advance:
        for part, result in zip(parts, workers.executor_for(total, "tokens").map(function, parts), strict=True):
            advance(part.tokens)
            yield result
