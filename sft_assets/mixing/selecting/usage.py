"""Store how often each candidate is used, and add up how much of each source that makes."""

from dataclasses import dataclass

import numpy as np

from sft_assets.core.ragged import run_starts
from sft_assets.mixing.job import Job
from sft_assets.mixing.selecting.choose import USAGE, Choice
from sft_assets.mixing.selecting.dedup import load_candidates
from sft_assets.mixing.steps import Steps, Task

# For each source in a slice. The first three count pieces: of a whole pass, of the last one, and of validation.
_AMOUNT = np.dtype([(name, "i8") for name in ("whole", "last", "val", "train_tokens", "val_tokens", "source")])


@dataclass(frozen=True)
class Amounts:
    """How many pieces and tokens were chosen, by slice and source."""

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

    def all_tokens(self, epochs: int) -> int:
        return int(self.total("train_tokens").sum()) * epochs + int(self.total("val_tokens").sum())

    def all_pieces(self, epochs: int) -> int:
        return int(self.pieces("train").sum()) * epochs + int(self.pieces("val").sum())


def apply_choice(steps: Steps, choice: Choice) -> Amounts:
    """Stores each candidate's usage, and returns the totals."""
    return Amounts(choice.passes, list(steps.on_slices("choose", _apply_choice, choice)))


def load_usage(job: Job, number: int) -> np.ndarray:
    return np.fromfile(job.path("choose", number, "usage"), USAGE)


def _apply_choice(task: Task, choice: Choice) -> np.ndarray:
    candidates = load_candidates(task.job, task.number)
    usage = choice.usage(task.job, candidates)
    usage.tofile(task.folder / "usage")

    starts = run_starts(candidates["source"])
    lengths, pieces = candidates["length"].astype(np.int64), count_pieces(task.job, candidates["length"])
    whole_passes = choice.passes.astype(np.uint32)[candidates["source"]]
    amounts = np.empty(len(starts), _AMOUNT)
    amounts["source"] = candidates["source"][starts]
    amounts["whole"] = np.add.reduceat(pieces * (usage["times"] > 0), starts)
    amounts["last"] = np.add.reduceat(pieces * (usage["times"] > whole_passes), starts)
    amounts["val"] = np.add.reduceat(pieces * usage["held_out"], starts)
    amounts["train_tokens"] = np.add.reduceat(lengths * usage["times"], starts)
    amounts["val_tokens"] = np.add.reduceat(lengths * usage["held_out"], starts)
    return amounts


def count_pieces(job: Job, lengths: np.ndarray) -> np.ndarray:
    """Returns about how many pieces each row will be cut into."""
    every = job.rules.cut_every
    return (lengths.astype(np.int64) + every - 1) // every if every else np.ones(len(lengths), np.int64)
