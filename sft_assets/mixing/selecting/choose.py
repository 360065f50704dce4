"""Which rows are held out, and how often each of the others is trained on: `validation`, `sample`, `repeat`, `shares`.

Rows are drawn by their ids, and a row that is too long takes part in a draw of rows. So the tokenizer, the template,
`max_length` and the other rows don't decide whether a row is drawn, but for the few at the margin.
"""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from sft_assets.core.ragged import are_among, distinct, run_starts
from sft_assets.kinds.base import Fate
from sft_assets.mixing.job import Job
from sft_assets.mixing.randomness import salt_of, scramble
from sft_assets.mixing.selecting.bottom_k import Strata, are_drawn, draw, new_tickets, weigh_strata
from sft_assets.mixing.selecting.candidates import origins_of, usable
from sft_assets.mixing.selecting.dedup import load_candidates
from sft_assets.mixing.selecting.weights import passes_by_source, validation_rows
from sft_assets.mixing.steps import Steps, Task
from sft_assets.recipe.mix import Validation
from sft_assets.recipe.selection import Target

# Beside each candidate. `times` is how often an epoch trains on it, and `sampled_out` is left out by `sample`.
USAGE = np.dtype([("times", "u4"), ("held_out", "?"), ("sampled_out", "?")])


@dataclass(frozen=True)
class Choice:
    """What has been decided so far. Each decision takes the rows that those before it have left."""

    passes: np.ndarray  # [sources]
    held_out_keys: np.ndarray | None = None  # sorted; for a number of validation rows
    sample_strata: np.ndarray | None = None  # [sources]: its entry of `sample`, or one past the last
    sample_thresholds: np.ndarray | None = None
    last_pass_thresholds: np.ndarray | None = None  # [sources]: of the fraction of a pass

    def holds_out(self, job: Job, candidates: np.ndarray) -> np.ndarray:
        if self.held_out_keys is not None:
            return are_among(candidates["split_key"], self.held_out_keys)
        validation = job.spec.validation
        share = (validation.share or 0) if isinstance(validation, Validation) else validation
        return candidates["split_key"] < np.uint64(int(share * 2**64))

    def samples(self, job: Job, candidates: np.ndarray) -> np.ndarray:
        if self.sample_strata is None or self.sample_thresholds is None:
            return np.ones(len(candidates), bool)
        tickets = _tickets(job, candidates, self.sample_strata[candidates["source"]])
        return are_drawn(tickets, self.sample_thresholds)

    def trains_on(self, job: Job, candidates: np.ndarray) -> np.ndarray:
        return ~self.holds_out(job, candidates) & self.samples(job, candidates)

    def usage(self, job: Job, candidates: np.ndarray) -> np.ndarray:
        """Returns each candidate's `USAGE`."""
        is_usable = usable(candidates)
        held_out, sampled = self.holds_out(job, candidates), self.samples(job, candidates)
        times = self.passes.astype(np.uint32)[candidates["source"]]
        if self.last_pass_thresholds is not None:
            times += are_drawn(_tickets(job, candidates, candidates["source"]), self.last_pass_thresholds)
        usage = np.empty(len(candidates), USAGE)
        usage["times"] = times * (is_usable & ~held_out & sampled)
        usage["held_out"] = is_usable & held_out
        usage["sampled_out"] = is_usable & ~held_out & ~sampled
        return usage


def choose(steps: Steps, target: Target) -> Choice:
    """Returns the thresholds from which any task can tell the usage of its own candidates."""
    spec = target.spec
    choice = Choice(np.ones(len(target.partitions)))
    if isinstance(spec.validation, Validation) and spec.validation.rows:
        choice = _hold_out_rows(steps, target, spec.validation.rows, choice)
    if spec.sample:
        choice = _sample(steps, target, choice)
    if spec.repeat or spec.shares:
        choice = _weigh(steps, target, choice)
    return choice


def _hold_out_rows(steps: Steps, target: Target, count: int, choice: Choice) -> Choice:
    """Draws each source's validation rows. A key that one source gives is held out of them all."""
    strata = Strata("validation", len(target.partitions), _validation_tickets)
    histogram = weigh_strata(steps, strata)
    thresholds = draw(steps, strata, histogram, validation_rows(target, histogram.sum(axis=1), count))
    keys = np.concatenate(list(steps.on_slices("validation", _drawn_keys, thresholds)))
    return replace(choice, held_out_keys=distinct(keys))


def _sample(steps: Steps, target: Target, choice: Choice) -> Choice:
    entries = target.samples()
    stratum_of_key = {key: stratum for stratum, (keys, _) in enumerate(entries) for key in keys}
    stratum_of_source = np.array([stratum_of_key.get(key, len(entries)) for key in target.partitions])
    strata = Strata("sample", len(entries) + 1, partial(_row_tickets, choice, stratum_of_source))
    wanted = np.array([*(most for _, most in entries), np.inf])
    thresholds = draw(steps, strata, weigh_strata(steps, strata), wanted)
    return replace(choice, sample_strata=stratum_of_source, sample_thresholds=thresholds)


def _weigh(steps: Steps, target: Target, choice: Choice) -> Choice:
    """Finds each source's passes, and draws the rows of its last one: by tokens for `shares`, else by rows."""
    sources = len(target.partitions)
    if target.spec.shares:
        strata = Strata("passes", sources, partial(_token_tickets, choice))
    else:
        strata = Strata("passes", sources, partial(_row_tickets, choice, np.arange(sources)))
    histogram = weigh_strata(steps, strata)
    available = histogram.sum(axis=1)
    by_source = passes_by_source(target, dict(zip(target.partitions, available.tolist(), strict=True)))
    passes = np.array(list(by_source.values()))
    last_pass = passes % 1
    if not last_pass.any():
        return replace(choice, passes=passes)
    thresholds = draw(steps, strata, histogram, last_pass * available)
    thresholds[last_pass == 0] = (0, 0)
    return replace(choice, passes=passes, last_pass_thresholds=thresholds)


def _tickets(job: Job, candidates: np.ndarray, strata: np.ndarray, weights: np.ndarray | int = 1) -> np.ndarray:
    keys = scramble(candidates["row_id"], salt_of(job.spec.seed, "sample"))
    return new_tickets(strata, keys, origins_of(candidates), weights)


def _rows_in_the_draw(candidates: np.ndarray) -> np.ndarray:
    """Returns one candidate of each row that is usable, or would be at another length."""
    candidates = candidates.compress(candidates["fate"] <= Fate.too_long)
    return candidates.take(run_starts(origins_of(candidates)))


def _validation_tickets(job: Job, candidates: np.ndarray) -> np.ndarray:
    rows = _rows_in_the_draw(candidates)
    return new_tickets(rows["source"], rows["split_key"], tiebreaks=0, weights=1)


def _drawn_keys(task: Task, thresholds: np.ndarray) -> np.ndarray:
    tickets = _validation_tickets(task.job, load_candidates(task.job, task.number))
    return distinct(tickets["key"][are_drawn(tickets, thresholds)])


def _row_tickets(choice: Choice, stratum_of_source: np.ndarray, job: Job, candidates: np.ndarray) -> np.ndarray:
    rows = _rows_in_the_draw(candidates)
    tickets = _tickets(job, rows, stratum_of_source[rows["source"]])
    return tickets.compress(choice.trains_on(job, rows))


def _token_tickets(choice: Choice, job: Job, candidates: np.ndarray) -> np.ndarray:
    sizes = candidates["length" if job.spec.shares_count == "tokens" else "trained"]
    tickets = _tickets(job, candidates, candidates["source"], sizes)
    return tickets.compress(usable(candidates) & choice.trains_on(job, candidates))
