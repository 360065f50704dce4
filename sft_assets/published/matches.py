"""Rows that curation left out, each beside what it matched, so that a person can judge the threshold."""

import msgspec


class MatchSample(msgspec.Struct, frozen=True):
    reason: str  # `near_duplicate` or `contaminated`
    row: str  # the one left out, as `SOURCE:FILE:ROW`
    match: str  # as the ledger has it
    score: float
    text: str  # of the row; of a long one, the part that matches
    matched_text: str
