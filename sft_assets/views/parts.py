"""Pairs, votes and prompts for people: an example part by part, and a dataset's balance."""

from collections.abc import Sequence
from dataclasses import dataclass

from sft_assets.core.examples import Example
from sft_assets.published.manifest import Balance, Manifest
from sft_assets.tokenizer.decode import DecodedSegment

_LEANINGS = {
    "chosen_longer": "chosen is longer",
    "same_length": "same length",
    "rejected_longer": "rejected is longer",
    "good": "labelled good",
    "bad": "labelled bad",
}


@dataclass(frozen=True)
class ShownPart:
    name: str
    title: str
    tokens: int
    decoded: list[DecodedSegment]


@dataclass(frozen=True)
class Leaning:
    name: str
    words: str
    examples: int
    share: float


@dataclass(frozen=True)
class BalanceRow:
    """The balance of one source, or of them all."""

    source: str
    leanings: list[Leaning]
    mean_tokens: dict[str, float]  # by part


def shown_parts(example: Example, decoded: Sequence[DecodedSegment]) -> list[ShownPart]:
    """Divides an example's decoded segments among its parts. Chat and text are one part, without a name."""
    if not example.parts:
        return [ShownPart("", "", len(example.input_ids), list(decoded))]
    return [
        ShownPart(
            part.name,
            part.title(example.label),
            part.stop - part.start,
            [own for own in decoded if part.start <= own.segment.start < part.stop],
        )
        for part in example.parts
    ]


def balance_rows(manifest: Manifest) -> list[BalanceRow]:
    """Returns the training split's balance, and then each source's if there are several. Prompts have none."""
    total = Balance.total(manifest.balance.values())
    if not total.examples:
        return []
    by_source = manifest.balance.items() if len(manifest.balance) > 1 else ()
    return [_row(source, balance) for source, balance in [("All sources", total), *by_source]]


def balance_line(manifest: Manifest) -> str:
    return ", ".join(f"{own.share:.1%} {own.words}" for row in balance_rows(manifest)[:1] for own in row.leanings)


def _row(source: str, balance: Balance) -> BalanceRow:
    examples = sum(balance.examples.values())
    leanings = [Leaning(name, _LEANINGS[name], count, count / examples) for name, count in balance.examples.items()]
    return BalanceRow(source, leanings, {part: tokens / examples for part, tokens in balance.tokens.items()})
