"""A plan whose examples its caller lists, as a replaced script must to match its order. It is made in memory."""

from pathlib import Path

import numpy as np

from sft_assets.core.ragged import in_blocks
from sft_assets.mixing.mix_inputs import MixInputs
from sft_assets.mixing.ordering.arrange import one_each
from sft_assets.mixing.ordering.chunking import Tails
from sft_assets.mixing.ordering.scatter import uses_of
from sft_assets.mixing.plan import PlanRecord
from sft_assets.mixing.planner import finish_plan
from sft_assets.mixing.recording.blocks import Block, save_block
from sft_assets.mixing.selecting.choose import USAGE
from sft_assets.mixing.selecting.dedup import collect_candidates
from sft_assets.mixing.steps import Steps, Task


class ListedOrder:
    """An example for each of these candidates, in just this order. They are numbered through all the shards."""

    def __init__(self, candidates: np.ndarray, train: np.ndarray, val: np.ndarray) -> None:
        self._candidates = candidates
        self._chosen = {"train": train, "val": val}

    def make_plan(self, steps: Steps, inputs: MixInputs, folder: Path, fingerprint: str) -> PlanRecord:
        job = steps.job
        collect_candidates(steps)
        usage = np.zeros(len(self._candidates), USAGE)
        usage["times"] = np.bincount(self._chosen["train"], minlength=len(usage))
        usage["held_out"][self._chosen["val"]] = True
        slice_starts = np.searchsorted(self._candidates["shard"], [shards.start for shards in job.slices[1:]])
        list(steps.run("choose", _save_usage, [(own,) for own in np.split(usage, slice_starts)]))
        listed = [
            (split, uses_of(self._candidates.take(chosen[part])))
            for split, chosen in self._chosen.items()
            for part in in_blocks(len(chosen), job.block_rows)
        ]
        blocks = list(steps.run("arrange", _save_listed, listed))
        return finish_plan(steps, inputs, blocks, Tails.none(job), folder, fingerprint)


def _save_usage(task: Task, usage: np.ndarray) -> None:
    usage.tofile(task.folder / "usage")


def _save_listed(task: Task, split: str, uses: np.ndarray) -> Block:
    return save_block(task, split, one_each(uses))
