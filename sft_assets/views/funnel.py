"""The way from the rows that a dataset read to those that it wrote."""

from dataclasses import dataclass

from sft_assets.core.drops import REASONS
from sft_assets.published.manifest import Manifest, rejected_by_reason


@dataclass(frozen=True)
class Step:
    name: str
    meaning: str
    lost: int
    left: int  # rows, after this step


def funnel_of(manifest: Manifest) -> list[Step]:
    """Returns the rows read, then each reason that took some, in the order of the stages, then the rows written."""
    accounts = manifest.sources.values()
    rejected = rejected_by_reason(accounts)
    losses = [(name, reason.meaning, rejected[name]) for name, reason in REASONS.items()]
    losses.append(("unused", "The row is sound, but the mix had no place for it.", sum(one.unused for one in accounts)))
    steps = [Step("Read", "", 0, sum(account.read for account in accounts))]
    for name, meaning, lost in losses:
        if lost:
            steps.append(Step(name, meaning, lost, steps[-1].left - lost))
    return [*steps, Step("Written", "", 0, sum(account.written for account in accounts))]
