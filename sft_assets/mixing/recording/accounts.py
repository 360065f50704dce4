"""What became of each source's rows and tokens: for the manifest, the checks and the report."""

from collections import Counter
from dataclasses import dataclass

import numpy as np

from sft_assets.core.notes import RULE_TOPICS, UNUSED_COLUMN, Finding, Note, merge_findings
from sft_assets.core.ragged import runs_of
from sft_assets.kinds.base import Fate
from sft_assets.mixing.job import Job
from sft_assets.mixing.mix_inputs import MixInputs
from sft_assets.mixing.ordering.chunking import Tails
from sft_assets.mixing.recording.ledger_parts import save_ledger_part
from sft_assets.mixing.recording.row_table_parts import save_row_table_part
from sft_assets.mixing.selecting.candidates import row_starts, usable
from sft_assets.mixing.selecting.dedup import load_candidates
from sft_assets.mixing.selecting.usage import load_usage
from sft_assets.mixing.steps import Steps, Task
from sft_assets.published.manifest import Account, Contribution, TokenAccount
from sft_assets.recipe.dataset import DatasetSpec
from sft_assets.shards.source_index import SourceIndex

STEP = "account"
_REASONS = [fate for fate in Fate if fate > Fate.cut]
_ANSWERS_LEFT_OUT = Note(
    "answers_left_out",
    "one of the row's examples was left out, as too long, contaminated, or a copy or near-copy of another",
    "max_length",
    "A larger `max_length` keeps those that were too long.",
)


@dataclass(frozen=True)
class Counts:
    """What became of one source's rows and tokens, in one slice or in all."""

    rows: dict[str, int]  # by fate: `written`, `unused` or a reason; and `held_out`, of the written
    tokens: dict[str, int]
    cut_examples: int
    findings: list[Finding]

    def __add__(self, other: "Counts") -> "Counts":
        rows, tokens = Counter(self.rows) + Counter(other.rows), Counter(self.tokens) + Counter(other.tokens)
        findings = merge_findings([*self.findings, *other.findings])
        return Counts(rows, tokens, self.cut_examples + other.cut_examples, findings)


@dataclass(frozen=True)
class SourceAccounts:
    rows: Account
    tokens: TokenAccount
    contribution: Contribution
    findings: list[Finding]


def count_sources(steps: Steps, tails: Tails) -> list[Counts]:
    """Returns each source's counts, and stores each slice's part of the ledger and of the row table."""
    job = steps.job
    tail_slices = job.slice_of_shard[tails.uses["shard"]]
    tails_by_slice = [(tails.uses[tail_slices == number],) for number in range(len(job.slices))]
    totals = [Counts(Counter(), Counter(), 0, []) for _ in job.keys]
    for by_source in steps.run(STEP, _count, tails_by_slice):
        for source, counts in by_source.items():
            totals[source] += counts
    return totals


def _count(task: Task, tails: np.ndarray) -> dict[int, Counts]:
    job = task.job
    candidates, usage = load_candidates(job, task.number), load_usage(job, task.number)
    save_ledger_part(task, candidates)
    first_of_shards = np.searchsorted(candidates["shard"], tails["shard"])
    in_tails = np.bincount(first_of_shards + tails["entry"], minlength=len(candidates))
    save_row_table_part(task, candidates, usage, in_tails)
    return {
        source: _count_source(job, candidates[own], usage[own], in_tails[own])
        for source, own in runs_of(candidates["source"])
    }


def _count_source(job: Job, candidates: np.ndarray, usage: np.ndarray, in_tails: np.ndarray) -> Counts:
    # These are [candidates].
    fates, is_usable = candidates["fate"], usable(candidates)
    uncut, lengths = candidates["uncut"].astype(np.int64), candidates["length"].astype(np.int64)
    trainings = usage["times"].astype(np.int64) * job.spec.epochs
    uses = trainings + usage["held_out"]
    is_used = uses > 0
    # And these are [rows].
    starts = row_starts(candidates)
    has_usable = np.logical_or.reduceat(is_usable, starts)
    is_written = np.logical_or.reduceat(uses > in_tails, starts)

    lost_rows = np.bincount(fates[starts[~has_usable]], minlength=len(Fate))
    rows = {"written": is_written.sum(), "unused": (has_usable & ~is_written).sum()}
    rows["held_out"] = np.logical_or.reduceat(usage["held_out"] & (uses > in_tails), starts).sum()
    rows |= {fate.name: lost_rows[fate] for fate in _REASONS}
    tokens_by_fate = np.bincount(fates, uncut, len(Fate))
    tokens = {
        "read": uncut.sum(),
        "repeated": lengths @ (uses - is_used),
        "cut": (uncut - lengths) @ is_used,
        "sample": uncut @ usage["sampled_out"],
        "not_drawn": uncut @ (is_usable & ~is_used & ~usage["sampled_out"]),
        "available": lengths @ (is_usable & ~usage["held_out"] & ~usage["sampled_out"]),
        "train": lengths @ trainings,
        "untrained": (lengths - candidates["trained"]) @ trainings,
        "val": lengths @ usage["held_out"],
    }
    tokens |= {fate.name: tokens_by_fate[fate] for fate in _REASONS}
    all_usable = np.logical_and.reduceat(is_usable, starts)
    partly_usable = candidates.take(starts[has_usable & ~all_usable])
    return Counts(
        rows={name: int(count) for name, count in rows.items()},
        tokens={name: int(count) for name, count in tokens.items()},
        cut_examples=int((fates == Fate.cut).sum()),
        findings=_partly_written(job, partly_usable),
    )


def _partly_written(job: Job, rows: np.ndarray) -> list[Finding]:
    if not len(rows):
        return []
    _, file, row = job.catalog.origin(int(rows["shard"][0]), int(rows["row"][0]))
    return [Finding(_ANSWERS_LEFT_OUT, len(rows), file, row)]


def source_accounts(
    inputs: MixInputs, counts: list[Counts], written: dict[str, np.ndarray], tails: Tails
) -> dict[str, SourceAccounts]:
    """Returns each source's accounts. `written` has, by split, the tokens of each source that the blocks hold."""
    train, val = written["train"].tolist(), written["val"].tolist()
    trained = [tokens - own.tokens["untrained"] for tokens, own in zip(train, counts, strict=True)]
    all_tokens, all_trained = max(sum(train), 1), max(sum(trained), 1)
    accounts = {}
    for number, (source, own) in enumerate(zip(inputs.sources, counts, strict=True)):
        tail = int(tails.tokens[number])
        tokens = _token_account(inputs.target.spec, own, train[number] + val[number], tail)
        findings = [*source.findings, *own.findings]
        contribution = Contribution(
            kind=source.shape.kind,
            commit=source.commit,
            tokens=train[number],
            trained_tokens=trained[number],
            validation_tokens=val[number],
            share=round(train[number] / all_tokens, 6),
            trained_share=round(trained[number] / all_trained, 6),
            epochs=round(own.tokens["train"] / max(own.tokens["available"], 1), 4),
            cut=own.cut_examples,
            dropped_tokens=sum(tokens.cut.values()) + tail,
            notes=_counts_by_topic(findings),
        )
        accounts[source.key] = SourceAccounts(_row_account(source, own), tokens, contribution, findings)
    return accounts


def _row_account(source: SourceIndex, counts: Counts) -> Account:
    rejected = Counter(source.tally.rejected) + Counter({fate.name: counts.rows[fate.name] for fate in _REASONS})
    return Account(source.tally.read, counts.rows["written"], counts.rows["unused"], dict(rejected.most_common()))


def _token_account(spec: DatasetSpec, counts: Counts, written: int, tail: int) -> TokenAccount:
    tokens = counts.tokens
    overflow = tokens["train"] + tokens["val"] - written - tail
    if overflow and (spec.wrap or not spec.chunk):
        raise RuntimeError(f"{overflow:,} tokens were chosen, and are in no example")

    def unless_zero(parts: dict[str, int]) -> dict[str, int]:
        return {reason: count for reason, count in parts.items() if count}

    drawing_key = "shares" if spec.shares else "repeat"
    return TokenAccount(
        read=tokens["read"],
        repeated=tokens["repeated"],
        written=written,
        cut=unless_zero({"max_length": tokens["cut"], "wrap": overflow}),
        left_out=unless_zero({fate.name: tokens[fate.name] for fate in _REASONS}),
        unused=unless_zero({"sample": tokens["sample"], drawing_key: tokens["not_drawn"], "tail": tail}),
    )


def _counts_by_topic(findings: list[Finding]) -> dict[str, int]:
    """Returns how many rows or files each topic holds for: of a topic with several subjects, the commonest."""
    counts: dict[str, int] = {}
    for finding in findings:
        if (topic := finding.note.topic) not in (UNUSED_COLUMN.topic, *RULE_TOPICS):
            counts[topic] = max(counts.get(topic, 0), finding.count)
    return counts
