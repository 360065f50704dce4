"""What a search looks for: a text as it stands, or a pattern."""

from collections.abc import Callable
from typing import Protocol

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sft_assets.core.errors import UserError


class Query(Protocol):
    def span_in(self, text: str) -> tuple[int, int] | None:
        """Returns where the first hit starts and stops."""
        ...

    def holders(self, texts: pa.LargeBinaryArray) -> np.ndarray:
        """Returns the numbers of the texts that have a hit. They are UTF-8, but may start or end inside a character."""
        ...

    def or_as(self, rewrite: Callable[[str], str]) -> "Query":
        """Returns a query that also finds its text as `rewrite` would have stored it."""
        ...


def make_query(text: str, is_pattern: bool) -> Query:
    if not text:
        raise UserError("The text to search for is empty.")
    if text.encode(errors="replace").decode() != text:
        raise UserError("The text to search for is not UTF-8.")
    return Pattern(text) if is_pattern else Literal(text)


class Literal:
    def __init__(self, *spellings: str) -> None:
        self.spellings = list(dict.fromkeys(filter(None, spellings)))

    def span_in(self, text: str) -> tuple[int, int] | None:
        found = ((text.find(spelling), len(spelling)) for spelling in self.spellings)
        return min(((start, start + length) for start, length in found if start >= 0), default=None)

    def holders(self, texts: pa.LargeBinaryArray) -> np.ndarray:
        found = [np.asarray(pc.match_substring(texts, spelling.encode())) for spelling in self.spellings]
        return np.flatnonzero(np.logical_or.reduce(found))

    def or_as(self, rewrite: Callable[[str], str]) -> "Literal":
        return Literal(*self.spellings, *map(rewrite, self.spellings))


class Pattern:
    """A regular expression, of the same dialect as those of `drop_matching`."""

    def __init__(self, pattern: str) -> None:
        from sft_assets.rows.rules.patterns import BoundedPattern  # a literal search doesn't wait for this import

        self.span_in = BoundedPattern("--regex", pattern).search

    def holders(self, texts: pa.LargeBinaryArray) -> np.ndarray:
        return np.flatnonzero([bool(self.span_in(text.decode(errors="replace"))) for text in texts.to_pylist()])

    def or_as(self, rewrite: Callable[[str], str]) -> "Pattern":
        return self
