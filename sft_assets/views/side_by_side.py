"""Rows that curation left out beside what they matched, with the words that they share."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import groupby
from typing import NamedTuple

import numpy as np

from sft_assets.curation.decontamination.ngram_index import NGRAM, covered_words
from sft_assets.curation.words import rolling_hashes, word_spans, words_of
from sft_assets.published.manifest import Manifest, MatchSample, rejected_by_reason

Marked = list[tuple[str, bool]]  # a text in pieces, each with whether it is shared


class _Wording(NamedTuple):
    title: str
    match_label: str
    score_meaning: str
    key: str  # these two are where the recipe has the threshold
    subkey: str


_WORDINGS = {
    "contaminated": _Wording(
        "Contaminated rows",
        "The benchmark's item",
        "The score is the share of the item's words that the row holds.",
        "decontaminate",
        "coverage",
    ),
    "near_duplicate": _Wording(
        "Near-duplicates", "Kept", "The score is the share of their runs of five words that both have.", "dedup", "near"
    ),
}


@dataclass(frozen=True)
class MarkedPair:
    sample: MatchSample
    left: Marked
    right: Marked


@dataclass(frozen=True)
class Comparison:
    title: str
    match_label: str
    score_meaning: str
    threshold: str  # as the recipe would have it, or empty if the manifest doesn't say
    count: int  # of stored rows left out, so not of those that `transform` made of a row that stays
    pairs: list[MarkedPair]  # from the lowest score, which is the nearest to the threshold


def comparisons_of(manifest: Manifest) -> Iterator[Comparison]:
    counts = rejected_by_reason(manifest.sources.values())
    for reason, (title, label, score_meaning, key, subkey) in _WORDINGS.items():
        samples = sorted((one for one in manifest.matches if one.reason == reason), key=lambda one: one.score)
        setting = manifest.settings.get(key)
        threshold = f"{subkey}: {setting[subkey]}" if isinstance(setting, dict) else ""
        if samples:
            pairs = [MarkedPair(sample, *mark_shared(sample.text, sample.matched_text)) for sample in samples]
            yield Comparison(title, label, score_meaning, threshold, counts[reason], pairs)


def mark_shared(text: str, other: str) -> tuple[Marked, Marked]:
    """Returns both texts with the n-grams that they share marked, since those are what a score counts."""
    words, others = words_of([text, other])
    n = max(min(NGRAM, len(words), len(others)), 1)
    ngrams, other_ngrams = rolling_hashes(words, n), rolling_hashes(others, n)
    return _marked(text, np.isin(ngrams, other_ngrams), n), _marked(other, np.isin(other_ngrams, ngrams), n)


def _marked(text: str, is_shared_ngram: np.ndarray, n: int) -> Marked:
    spans = word_spans(text).tolist()
    is_shared = covered_words(np.pad(is_shared_ngram, (0, len(spans) - len(is_shared_ngram))), n)
    pieces, done = [], 0
    for shared, words in groupby(range(len(spans)), is_shared.item):
        if shared:
            run = list(words)
            start, stop = spans[run[0]][0], spans[run[-1]][1]
            pieces += [(text[done:start], False), (text[start:stop], True)]
            done = stop
    return [piece for piece in (*pieces, (text[done:], False)) if piece[0]]
