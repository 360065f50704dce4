"""Benchmarks' items, arranged for looking up their n-grams."""

from collections.abc import Sequence
from dataclasses import dataclass

import msgspec
import numpy as np

from sft_assets.core.ragged import Ragged, offsets_of, owners_of, positions_in
from sft_assets.curation.words import rolling_hashes, span_hashes, words_of

NGRAM = 5  # words in an n-gram
# Fewer words than this come together by chance, so such an item is matched only by a whole text.
MIN_WORDS = 8
# An n-gram in more items than this, or in most of a small benchmark's, is an instruction or a stock phrase.
_MAX_ITEMS_SHARING = 10
_MIN_ITEMS_SHARING = 3
_SLOTS_PER_KEY = 32
_MAX_SLOT_BITS = 26


class Item(msgspec.Struct, frozen=True):
    benchmark: str
    file: str
    row: int
    text: str

    @property
    def origin(self) -> str:
        return f"{self.benchmark}:{self.file}:{self.row}"


class HashTable:
    """A map from each hash to any number of values. It is quickest for hashes that it doesn't hold."""

    def __init__(self, keys: np.ndarray, values: np.ndarray) -> None:
        order = np.argsort(keys, kind="stable")
        self._keys, counts = np.unique(keys, return_counts=True)
        self._values = Ragged(values[order], offsets_of(counts))
        bits = min((_SLOTS_PER_KEY * len(self._keys) + 1).bit_length(), _MAX_SLOT_BITS)
        self._shift = np.uint64(64 - bits)
        self._is_taken = np.zeros(1 << bits, bool)
        self._is_taken[self._slots(self._keys)] = True

    def __len__(self) -> int:
        return len(self._keys)

    def look_up(self, hashes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Returns positions in `hashes`, ascending, and beside each a value of the hash that is there."""
        positions = np.flatnonzero(self._is_taken.take(self._slots(hashes)))
        wanted = hashes[positions]
        entries = np.minimum(np.searchsorted(self._keys, wanted), len(self._keys) - 1)
        is_held = self._keys[entries] == wanted
        values = self._values.take(entries[is_held])
        return np.repeat(positions[is_held], values.lengths), values.values

    def _slots(self, hashes: np.ndarray) -> np.ndarray:
        return (hashes >> self._shift).view(np.int64)


@dataclass(frozen=True)
class ItemIndex:
    """The items' words and n-grams.

    A place is a position in `words.values`. An item's own words are those that no common n-gram covers.
    """

    items: list[Item]  # of a benchmark's items with the same words, the first
    words: Ragged
    item_at: np.ndarray  # [places]
    is_own: np.ndarray  # [places]
    own_counts: np.ndarray  # [items]
    ngrams: HashTable  # to the places where they start
    is_indexed: np.ndarray  # [places]: the n-gram that starts here is in `ngrams`
    # The items with too few words of their own, which match only word for word.
    wholes: HashTable  # the hash of all its words, to the item
    openings: HashTable  # the first n-gram, to the lengths of such items that have `MIN_WORDS`


def index_items(benchmarks: Sequence[Sequence[Item]]) -> ItemIndex:
    distinct = [_distinct(items) for items in benchmarks]
    items = [item for own, _ in distinct for item in own]
    words = Ragged.concatenate([own for _, own in distinct], np.uint64)
    judged = [_classify_ngrams(own) for _, own in distinct]
    is_distinctive = np.concatenate([distinctive for distinctive, _ in judged])
    is_common = np.concatenate([common for _, common in judged])

    item_at = owners_of(words.lengths)
    is_own = covered_words(is_distinctive) & ~covered_words(is_common)
    own_counts = Ragged(is_own, words.offsets).sums()
    is_indexed = is_distinctive & (own_counts >= MIN_WORDS)[item_at]
    hashes = rolling_hashes(words.values, NGRAM)
    ngrams = HashTable(hashes[is_indexed[: len(hashes)]], np.flatnonzero(is_indexed))

    verbatim = np.flatnonzero(own_counts < MIN_WORDS)
    starts, lengths = words.offsets[verbatim], words.lengths[verbatim]
    wholes = HashTable(span_hashes(words.values, starts, lengths), verbatim)
    is_long = lengths >= MIN_WORDS
    pairs = np.unique(np.stack([hashes[starts[is_long]], lengths[is_long].astype(np.uint64)]), axis=1)
    openings = HashTable(pairs[0], pairs[1].astype(np.int64))
    return ItemIndex(items, words, item_at, is_own, own_counts, ngrams, is_indexed, wholes, openings)


def _distinct(items: Sequence[Item]) -> tuple[list[Item], Ragged]:
    """Returns the items that repeat no earlier one, and their words. Copies would make an item's n-grams common."""
    words = words_of([item.text for item in items])
    _, firsts = np.unique(span_hashes(words.values, words.offsets[:-1], words.lengths), return_index=True)
    firsts.sort()
    return [items[first] for first in firsts.tolist()], words.take(firsts)


def _classify_ngrams(words: Ragged) -> tuple[np.ndarray, np.ndarray]:
    """Returns, for each place of a benchmark, whether a distinctive n-gram starts there, and whether a common one.

    An n-gram that its item repeats counts only the first time, or one phrase in a row would match many of its words.
    """
    counts = np.maximum(words.lengths - NGRAM + 1, 0)
    places = np.repeat(words.offsets[:-1], counts) + positions_in(counts)
    # These are all [n-grams].
    _, ngram = np.unique(rolling_hashes(words.values, NGRAM)[places], return_inverse=True)
    _, firsts = np.unique(ngram * len(words) + owners_of(counts), return_index=True)
    items_sharing = np.bincount(ngram[firsts])[ngram]
    in_most_items = (items_sharing >= _MIN_ITEMS_SHARING) & (2 * items_sharing > len(words))
    common = (items_sharing > _MAX_ITEMS_SHARING) | in_most_items

    is_distinctive, is_common = np.zeros((2, len(words.values)), bool)
    is_common[places[common]] = True
    is_distinctive[places[firsts]] = True
    return is_distinctive & ~is_common, is_common


def covered_words(is_start: np.ndarray, n: int = NGRAM) -> np.ndarray:
    """Returns which words are in an n-gram that starts at one of these places."""
    covered = is_start.copy()
    for ahead in range(1, n):
        covered[ahead:] |= is_start[:-ahead]
    return covered
