"""The texts of a unit's rows, a batch at a time, and which of them near-duplicates are judged by."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from xxhash import xxh3_64_intdigest

from sft_assets.core.ragged import Ragged, offsets_of
from sft_assets.curation.curated import PART_BITS
from sft_assets.curation.near_dedup.signatures import BATCH_ROWS
from sft_assets.kinds.base import RowKind
from sft_assets.rows.texts import RoleText

# By the value of `compare`. Many unlike rows share a system prompt or a tool list, so neither is here.
COMPARED_ROLES = {
    "all": frozenset({"user", "assistant", "reasoning", "tool_call", "tool", "text"}),
    "prompt": frozenset({"user", "text"}),
}

_BATCH_CHARACTERS = 1 << 19


@dataclass
class TextBatch:
    keys: list[int] = field(default_factory=list)  # [rows]
    counts: list[int] = field(default_factory=list)  # [rows]: of its texts
    roles: list[str] = field(default_factory=list)  # [texts]
    texts: list[str] = field(default_factory=list)  # [texts]

    def compared_words(self, words: Ragged, compare: str) -> tuple[np.ndarray, Ragged]:
        """Returns the keys of the rows that have something to compare, and of each the words of those texts as one.

        `words` are those of `texts`. Texts that have no word between them, such as emoji, are one word together.
        """
        is_compared = np.fromiter(map(COMPARED_ROLES[compare].__contains__, self.roles), bool, len(self.roles))
        chosen = np.flatnonzero(is_compared)
        if len(chosen) < len(words):
            words = words.take(chosen)
        counts = Ragged(is_compared, offsets_of(self.counts)).sums()
        texts_by_row = Ragged(chosen, offsets_of(counts[counts > 0]))
        by_row = Ragged(words.values, words.offsets[texts_by_row.offsets])
        wordless = np.flatnonzero(by_row.lengths == 0).tolist()
        by_row = by_row.replace({row: self._as_one_word(texts_by_row[row]) for row in wordless})
        if compare == "all" and "bad_vote" in self.roles:
            by_row = _with_own_words(by_row, self._bad_votes()[counts > 0])
        return np.array(self.keys, np.int64)[counts > 0], by_row

    def _bad_votes(self) -> np.ndarray:
        """Returns whether each row is an answer that was voted bad."""
        marks = np.array([role == "bad_vote" for role in self.roles])
        return Ragged(marks, offsets_of(self.counts)).sums() > 0

    def _as_one_word(self, texts: np.ndarray) -> np.ndarray:
        joined = "".join("".join(self.texts[text].split()) for text in texts)
        return np.array([xxh3_64_intdigest(joined.encode(errors="surrogatepass"))], np.uint64)


def _with_own_words(words: Ragged, rows: np.ndarray) -> Ragged:
    """Gives these rows words that no other has, since a bad answer is no copy of a good one however alike they are."""
    return Ragged(np.where(np.repeat(rows, words.lengths), ~words.values, words.values), words.offsets)


def keyed_texts(contents: Iterable[tuple[int, Any]], kind: RowKind) -> Iterator[tuple[int, list[RoleText]]]:
    """Yields the key and the texts of each of a unit's rows."""
    last = part = 0
    for number, content in contents:
        part = part + 1 if number == last else 0
        last = number
        yield number << PART_BITS | part, kind.curated_texts(content)


def text_batches(rows: Iterable[tuple[int, list[RoleText]]]) -> Iterator[TextBatch]:
    batch, size = TextBatch(), 0
    for key, texts in rows:
        batch.keys.append(key)
        batch.counts.append(len(texts))
        for role, text in texts:
            batch.roles.append(role)
            batch.texts.append(text)
            size += len(text)
        if size >= _BATCH_CHARACTERS or len(batch.keys) == BATCH_ROWS:
            yield batch
            batch, size = TextBatch(), 0
    if batch.keys:
        yield batch
