"""A dataset's balance in words: how often the chosen answer is the longer, or a vote is good."""

from dataclasses import dataclass

from sft_assets.published.manifest import Balance, Manifest

_WORDS = {
    "chosen_longer": "chosen is longer",
    "same_length": "same length",
    "rejected_longer": "rejected is longer",
    "good": "labelled good",
    "bad": "labelled bad",
}


@dataclass(frozen=True)
class Group:
    """The examples that fall one way, such as the pairs whose chosen answer is longer."""

    name: str
    words: str
    examples: int
    share: float


@dataclass(frozen=True)
class BalanceRow:
    """The balance of one source, or of them all."""

    source: str
    groups: list[Group]
    mean_tokens: dict[str, float]  # by part


def balance_rows(manifest: Manifest) -> list[BalanceRow]:
    """Returns the training split's balance, and then each source's if there are several. Prompts have none."""
    total = Balance.total(manifest.balance.values())
    if not total.examples:
        return []
    by_source = manifest.balance.items() if len(manifest.balance) > 1 else ()
    return [_row(source, balance) for source, balance in [("All sources", total), *by_source]]


def balance_line(manifest: Manifest) -> str:
    return ", ".join(f"{own.share:.1%} {own.words}" for row in balance_rows(manifest)[:1] for own in row.groups)


def _row(source: str, balance: Balance) -> BalanceRow:
    examples = sum(balance.examples.values())
    groups = [Group(name, _WORDS[name], count, count / examples) for name, count in balance.examples.items()]
    return BalanceRow(source, groups, {part: tokens / examples for part, tokens in balance.tokens.items()})
