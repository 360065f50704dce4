"""What a search looks for: a text as it stands, or a pattern."""

from collections.abc import Callable, Iterator
from typing import Protocol

import numpy as np

from sft_assets.core.errors import UserError
from sft_assets.core.ragged import Ragged, distinct, in_blocks

_SCAN_BYTES = 1 << 20


class Query(Protocol):
    def span_in(self, text: str) -> tuple[int, int] | None:
        """Returns where the first hit starts and stops."""
        ...

    def texts_with_hit(self, texts: Ragged) -> np.ndarray:
        """Returns the numbers of the texts that have a hit. They are UTF-8, but may start or end inside a character."""
        ...

    def or_rewritten(self, rewrite: Callable[[str], str]) -> "Query":
        """Returns a query that also finds its text as `rewrite` would have stored it."""
        ...


def make_query(text: str, is_pattern: bool) -> Query:
    if not text:
        raise UserError("The text to search for is empty.")
    if text.encode(errors="replace").decode() != text:
        raise UserError("The text to search for is not UTF-8.")
    return Pattern(text) if is_pattern else PlainText(text)


def decoded(texts: Ragged) -> Iterator[str]:
    return (str(text.data, "utf-8", "replace") for text in texts)


class PlainText:
    def __init__(self, *spellings: str) -> None:
        self.spellings = list(dict.fromkeys(filter(None, spellings)))

    def span_in(self, text: str) -> tuple[int, int] | None:
        found = ((text.find(spelling), len(spelling)) for spelling in self.spellings)
        return min(((start, start + length) for start, length in found if start >= 0), default=None)

    def texts_with_hit(self, texts: Ragged) -> np.ndarray:
        found = [np.empty(0, np.int64)]
        for needle in map(str.encode, self.spellings):
            for starts in _occurrences(needle, texts.values):
                owners = np.searchsorted(texts.offsets, starts, side="right") - 1
                found.append(distinct(owners[starts + len(needle) <= texts.offsets[owners + 1]]))
        return distinct(np.concatenate(found))

    def or_rewritten(self, rewrite: Callable[[str], str]) -> "PlainText":
        return PlainText(*self.spellings, *map(rewrite, self.spellings))


def _occurrences(needle: bytes, data: np.ndarray) -> Iterator[np.ndarray]:
    """Yields where a needle starts. The places that have its first byte and its last are few, and are then narrowed."""
    last = len(needle) - 1
    for block in in_blocks(len(data) - last, _SCAN_BYTES):
        has_ends = (data[block] == needle[0]) & (data[last:][block] == needle[last])
        starts = block.start + np.flatnonzero(has_ends)
        for offset in range(1, last):
            if not len(starts):
                break
            starts = starts[data[starts + offset] == needle[offset]]
        yield starts


class Pattern:
    """A regular expression, of the same dialect as those of `drop_matching`."""

    def __init__(self, pattern: str) -> None:
        from sft_assets.rows.rules.patterns import BoundedPattern  # a literal search doesn't wait for this import

        self.span_in = BoundedPattern("--regex", pattern).search

    def texts_with_hit(self, texts: Ragged) -> np.ndarray:
        return np.flatnonzero([bool(self.span_in(text)) for text in decoded(texts)])

    def or_rewritten(self, rewrite: Callable[[str], str]) -> "Pattern":
        return self
