"""Account for a dataset's rows and tokens step by step, from those read to those written."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass

from sft_assets.core.drops import REASONS
from sft_assets.published.manifest import Manifest

# What takes tokens from rows that are not rejected, in the order in which it applies.
_CUT = {
    "max_length": "The ends of the rows that are over the limit.",
    "wrap": "The rest of each document that fills a chunk.",
}
_UNUSED = {
    "sample": "The rows are not in their source's sample.",
    "repeat": "The rows are not drawn, since their source is repeated less than once.",
    "shares": "The rows are not drawn, since their source's share is full.",
    "tail": "What is left of a source after its last whole chunk.",
}


@dataclass(frozen=True)
class Step:
    name: str
    meaning: str
    change: int
    total: int  # after this step
    sources: list[tuple[str, int]]  # how much of the change is each one's, the largest first


Change = tuple[str, str, dict[str, int]]  # its name, its meaning, and what it adds by source


def row_funnel(manifest: Manifest) -> list[Step]:
    """Returns the rows read, then each reason that took some, in the order of the stages, then the rows written."""
    accounts = manifest.sources
    changes = _losses(_meanings_of_reasons(), {key: account.rejected for key, account in accounts.items()})
    unused = {key: -account.unused for key, account in accounts.items()}
    changes.append(("unused", "The row is sound, but a sample, a share or a chunk's tail leaves it out.", unused))
    read, written = sum(one.read for one in accounts.values()), sum(one.written for one in accounts.values())
    return _steps(read, changes, written)


def token_funnel(manifest: Manifest) -> list[Step]:
    """Returns the funnel of the tokenized rows' tokens, or nothing for a manifest without them."""
    accounts = manifest.tokens
    if not accounts:
        return []
    repeated = {key: account.repeated for key, account in accounts.items()}
    changes = [
        *_losses(_meanings_of_reasons(), {key: account.left_out for key, account in accounts.items()}),
        ("repeated", "Further passes over the same rows.", repeated),
        *_losses(_CUT, {key: account.cut for key, account in accounts.items()}),
        *_losses(_UNUSED, {key: account.unused for key, account in accounts.items()}),
    ]
    read, written = sum(one.read for one in accounts.values()), sum(one.written for one in accounts.values())
    return _steps(read, changes, written)


def _meanings_of_reasons() -> dict[str, str]:
    return {name: reason.meaning for name, reason in REASONS.items()}


def _losses(meanings: dict[str, str], by_source: dict[str, dict[str, int]]) -> list[Change]:
    names = dict.fromkeys([*meanings, *(name for counts in by_source.values() for name in counts)])
    return [
        (name, meanings.get(name, ""), {key: -counts.get(name, 0) for key, counts in by_source.items()})
        for name in names
    ]


def _steps(read: int, changes: Iterable[Change], written: int) -> list[Step]:
    steps = [Step("Read", "", 0, read, [])]
    for name, meaning, by_source in changes:
        if change := sum(by_source.values()):
            sources = Counter({key: abs(count) for key, count in by_source.items() if count}).most_common()
            steps.append(Step(name, meaning, change, steps[-1].total + change, sources))
    return [*steps, Step("Written", "", 0, written, [])]
