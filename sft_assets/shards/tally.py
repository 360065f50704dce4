"""Counts that add up from shards to sources."""

from collections.abc import Iterable
from operator import itemgetter
from typing import Any, TypeVar

import msgspec
import numpy as np
from msgspec.structs import replace

from sft_assets.core.drops import Drop
from sft_assets.core.notes import Finding, merge_findings

Key = TypeVar("Key")


class Tally(msgspec.Struct, frozen=True):
    read: int = 0
    examples: int = 0
    tokens: int = 0
    trained: int = 0  # under the default `train_on`
    rejected: dict[str, int] = {}
    first_rejections: dict[str, Drop] = {}
    findings: list[Finding] = []
    lengths: dict[int, int] = {}  # examples by the bit length of their token count
    engines: dict[str, int] = {}  # units by engine
    bytes: int = 0
    seconds: float = 0.0  # summed over workers

    @property
    def rejected_rows(self) -> int:
        return sum(self.rejected.values())

    def placed(self, file: str, row_base: int) -> "Tally":
        """Returns a unit's tally with its first rows numbered as in its file."""
        drops = {
            reason: replace(drop, file=file, row=row_base + drop.row) for reason, drop in self.first_rejections.items()
        }
        findings = [replace(own, file=file, row=own.row and row_base + own.row) for own in self.findings]
        return replace(self, first_rejections=drops, findings=findings)

    @property
    def mask_ratio(self) -> float:
        return self.trained / self.tokens if self.tokens else 0.0


def add_tallies(tallies: Iterable[Tally]) -> Tally:
    tallies = list(tallies)
    numbers = ("read", "examples", "tokens", "trained", "bytes", "seconds")
    totals: dict[str, Any] = {name: sum(getattr(tally, name) for tally in tallies) for name in numbers}
    for name in ("rejected", "lengths", "engines"):
        totals[name] = _add_counts(getattr(tally, name) for tally in tallies)
    first = {reason: drop for tally in reversed(tallies) for reason, drop in tally.first_rejections.items()}
    findings = merge_findings(finding for tally in tallies for finding in tally.findings)
    return Tally(**totals, first_rejections=first, findings=findings)


def _add_counts(counts: Iterable[dict[Key, int]]) -> dict[Key, int]:
    """Returns the sum for each key, the largest first."""
    sums: dict[Key, int] = {}
    for own in counts:
        for key, count in own.items():
            sums[key] = sums.get(key, 0) + count
    return dict(sorted(sums.items(), key=itemgetter(1), reverse=True))


def length_histogram(lengths: np.ndarray) -> dict[int, int]:
    """Counts lengths by their number of bits: [1, 2, 3] -> {1: 1, 2: 2}"""
    counts = np.bincount(np.frexp(lengths)[1]).tolist()
    return {bits: count for bits, count in enumerate(counts) if count}
