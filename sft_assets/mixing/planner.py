"""Plan a dataset: run each step in turn, from its shards to its examples."""

from collections import Counter
from pathlib import Path

import numpy as np

from sft_assets.core.errors import UserError
from sft_assets.core.warnings import warnings_of
from sft_assets.formats import OUTPUTS
from sft_assets.mixing.mix_inputs import MixInputs
from sft_assets.mixing.ordering.arrange import arrange
from sft_assets.mixing.ordering.chunking import Tails
from sft_assets.mixing.ordering.scatter import USE, scatter
from sft_assets.mixing.plan import PLACE, PlanRecord
from sft_assets.mixing.recording import accounts
from sft_assets.mixing.recording.balance import add_balances
from sft_assets.mixing.recording.blocks import Block, add_histograms, save_index
from sft_assets.mixing.recording.ledger_parts import join_ledger
from sft_assets.mixing.recording.plan_warnings import plan_warnings
from sft_assets.mixing.recording.row_table_parts import join_row_table
from sft_assets.mixing.selecting.choose import choose
from sft_assets.mixing.selecting.dedup import collect_candidates
from sft_assets.mixing.selecting.usage import Amounts, apply_choice
from sft_assets.mixing.steps import Steps
from sft_assets.published.example_index import ORIGIN, STARTS
from sft_assets.published.manifest import rejected_by_reason
from sft_assets.published.row_table import ROW
from sft_assets.store.disk_space import require_disk_space
from sft_assets.store.seals import seal_folder

# Of a piece: its entries in the plan and in its block, its use, and its place and key in the leakage check.
_BYTES_A_PIECE = 2 * (PLACE.itemsize + ORIGIN.itemsize + STARTS.itemsize) + USE.itemsize + PLACE.itemsize + 8


class NoExamples(UserError):
    """A dataset would have nothing to train on."""


def make_plan(steps: Steps, inputs: MixInputs, folder: Path, fingerprint: str) -> PlanRecord:
    """Writes a plan's files into a folder, and returns its record."""
    collect_candidates(steps)
    amounts = apply_choice(steps, choose(steps, inputs.target))
    _require_disk_space(inputs, amounts)
    steps.expect(amounts.all_pieces(inputs.target.spec.epochs))
    blocks, tails = arrange(steps, scatter(steps, amounts))
    return finish_plan(steps, inputs, blocks, tails, folder, fingerprint)


def finish_plan(
    steps: Steps, inputs: MixInputs, blocks: list[Block], tails: Tails, folder: Path, fingerprint: str
) -> PlanRecord:
    """Accounts for the sources, and joins the blocks, the ledger and the row table in the plan's folder."""
    written = {split: np.zeros(len(inputs.sources), np.int64) for split in ("train", "val")}
    for block in blocks:
        written[block.split] += block.tokens_by_source
    counts = accounts.count_sources(steps, tails)
    by_source = accounts.source_accounts(inputs, counts, written, tails)
    training = [block for block in blocks if block.split == "train"]
    if not any(block.pieces for block in training):
        cause = _why_empty(inputs, counts, by_source)
        raise NoExamples(f"datasets.{inputs.target.name} has no training examples. {cause}")

    splits = save_index(steps, blocks, folder)
    join_ledger(steps.job, accounts.STEP, folder)
    join_row_table(steps, accounts.STEP, folder)
    contributions = {key: own.contribution for key, own in by_source.items()}
    balance = add_balances(steps.job.keys, [block.balance for block in training])
    held_out = sum(own.rows["held_out"] for own in counts)
    return PlanRecord(
        fingerprint=fingerprint,
        rules=inputs.rules,
        splits=splits,
        accounts={key: own.rows for key, own in by_source.items()},
        contributions=contributions,
        shards=inputs.catalog.entries,
        files=seal_folder(folder),
        findings={key: own.findings for key, own in by_source.items()},
        tokens={key: own.tokens for key, own in by_source.items()},
        histograms=add_histograms([block.histograms for block in training]),
        warnings=plan_warnings(inputs, contributions, balance, "val" in splits, held_out),
        curated=inputs.curated.fingerprint if inputs.curated else None,
        matches=inputs.curated.matches if inputs.curated else [],
        balance=balance,
    )


def _require_disk_space(inputs: MixInputs, amounts: Amounts) -> None:
    target, rules = inputs.target, inputs.rules
    pieces = amounts.all_pieces(target.spec.epochs)
    tokens = amounts.all_tokens(target.spec.epochs)
    examples = tokens / (rules.row_length or 1) if rules.chunk or rules.packed else pieces
    outputs = sum(OUTPUTS[format].writer.estimate_bytes(rules, examples, tokens) for format in target.formats)
    what = f"datasets.{target.name}: its {examples:,.0f} examples and {tokens:,} tokens"
    row_table = 2 * ROW.itemsize * sum(source.tally.read for source in inputs.sources)  # in parts, and joined
    require_disk_space(inputs.root.path, pieces * _BYTES_A_PIECE + row_table + outputs, what)


def _why_empty(inputs: MixInputs, counts: list[accounts.Counts], by_source: dict[str, accounts.SourceAccounts]) -> str:
    tokens = sum((Counter(own.tokens) for own in counts), Counter[str]())
    if tokens["train"]:
        return f"No source has {inputs.rules.chunk} tokens to fill a `chunk` with."
    if tokens["not_drawn"]:
        return "`repeat` or `total_tokens` is too small to draw a row."
    if tokens["sample"]:
        return f"The rows that `sample` drew are too long. Raise it, or `max_length` from {inputs.rules.max_length}."
    if tokens["val"]:
        return "`validation` took all the rows."
    rejected = rejected_by_reason(own.rows for own in by_source.values())
    reasons = ", ".join(f"{count:,} {reason}" for reason, count in rejected.most_common())
    hint = f" Raise `max_length` from {inputs.rules.max_length}." if "too_long" in rejected else ""
    # There is no report to show these warnings, which name the rule that took the rows.
    sources = inputs.sources if "filtered" in rejected else []
    warnings = [warning.message for source in sources for warning in warnings_of(source.key, source.findings)]
    return "\n".join([f"Rejected: {reasons}.{hint}", *warnings])
