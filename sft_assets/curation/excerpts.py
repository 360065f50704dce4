"""Cut texts down to the part that a person needs to judge a match."""

import numpy as np

from sft_assets.curation.words import word_spans, words_of

_MAX_WORDS = 200
_CONTEXT_WORDS = 8
_MAX_CHARACTERS = 3000  # words, and what lies between them, may be of any length


def excerpt_around(text: str, start: int, stop: int) -> str:
    """Returns the text's words from `start` to `stop` and a few on each side, with `…` where it is cut."""
    spans = word_spans(text)
    start = max(start - _CONTEXT_WORDS, 0)
    stop = min(stop + _CONTEXT_WORDS, start + _MAX_WORDS)
    first = int(spans[start, 0]) if 0 < start < len(spans) else 0
    last = min(int(spans[stop, 0]) if stop < len(spans) else len(text), first + _MAX_CHARACTERS)
    excerpt = "… " * (first > 0) + text[first:last].strip("\r\n").rstrip() + " …" * (last < len(text))
    return excerpt.encode(errors="replace").decode()  # JSON can't hold half a surrogate pair


def excerpt_pair(text: str, other: str) -> tuple[str, str]:
    """Returns two like texts whole if they are short, and otherwise from a little before they first differ."""
    words, others = words_of([text, other])
    shorter = min(len(words), len(others))
    differences = np.flatnonzero(words[:shorter] != others[:shorter])
    first = int(differences[0]) if len(differences) else shorter
    latest_start = max(len(words), len(others)) - _MAX_WORDS + _CONTEXT_WORDS  # that still fills an excerpt
    start = max(min(first - _MAX_WORDS // 4, latest_start), 0)
    return excerpt_around(text, start, len(words)), excerpt_around(other, start, len(others))
