"""Spans of a text or a file, each from its start up to its stop."""

from collections.abc import Iterable

Span = tuple[int, int]


def merge_spans(spans: Iterable[Span], gap: int = 0) -> list[Span]:
    """Joins the spans that are at most `gap` apart: [(5, 9), (0, 2), (2, 3)] -> [(0, 3), (5, 9)]."""
    merged: list[Span] = []
    for start, stop in sorted(spans):
        if merged and start - merged[-1][1] <= gap:
            merged[-1] = (merged[-1][0], max(merged[-1][1], stop))
        else:
            merged.append((start, stop))
    return merged
