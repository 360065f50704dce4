"""Find the rows that hold an item of a benchmark, or most of one. docs/reference/curation.md gives the rule."""

from collections.abc import Iterator, Sequence

import msgspec
import numpy as np

from sft_assets.core.ragged import Ragged, owners_at, positions_in, run_starts
from sft_assets.curation.decontamination.ngram_index import MIN_WORDS, NGRAM, Item, index_items
from sft_assets.curation.excerpts import excerpt_around
from sft_assets.curation.words import rolling_hashes, span_hashes, words_of

# One stock phrase is most of a short item, so this many words must match, or all of them.
_MIN_MATCHED = 10
_WINDOW = 1.5  # times the item's length
_BLOCK = 1 << 17  # words searched at a time, which bounds the memory that their matches take

# An item in a block of words: `matched` of its `own` words are among the block's from `start` to `stop`.
_HIT = np.dtype([(field, np.int64) for field in ("item", "matched", "own", "start", "stop")])


class Contamination(msgspec.Struct, frozen=True):
    """A row, and the item that it holds the most of."""

    row: int
    benchmark: str
    match: str  # the item, as `NAME:FILE:ROW`
    score: float
    item: int  # its number in the detector
    start: int  # the window that holds it, in the row's words
    stop: int

    @property
    def detail(self) -> str:
        return f"holds {self.score:.0%} of an item of the benchmark `{self.benchmark}`: {self.match}"


class Detector:
    def __init__(self, benchmarks: Sequence[Sequence[Item]]) -> None:
        self._index = index_items(benchmarks)
        self._windows = np.ceil(self._index.words.lengths * _WINDOW).astype(np.int64)

    def find(self, words: Ragged, rows: np.ndarray, coverage: float) -> list[Contamination]:
        """Returns the contaminated rows, in order. `rows` has each text's row, and a row's texts are consecutive."""
        if not len(words.values):
            return []
        first_texts = run_starts(rows)
        bounds = np.append(words.offsets[first_texts], len(words.values))  # of the rows, in words
        hits = [self._whole_texts(words)]
        overlap = int(self._windows.max())
        for first in range(0, len(words.values), _BLOCK):
            block = words.values[first : first + _BLOCK + overlap]
            found = self._search(block, bounds - first, coverage)
            found["start"] += first
            found["stop"] += first
            hits.append(_best_of_each_row(found, bounds))
        best = _best_of_each_row(np.concatenate(hits), bounds)
        return list(self._described(best, bounds, rows[first_texts]))

    def excerpts(self, texts: Sequence[str], found: Contamination) -> tuple[str, str]:
        """Returns the part of a row's texts that matches, and the item's text."""
        text, item_words = "\n".join(texts), self._index.words[found.item]
        window = words_of([text]).values[found.start : found.stop]
        # A window ends at a match, but may start well before the first.
        lead = np.flatnonzero(np.isin(rolling_hashes(window, NGRAM), rolling_hashes(item_words, NGRAM)))
        start = found.start + (int(lead[0]) if len(lead) else 0)
        item = self._index.items[found.item].text
        return excerpt_around(text, start, found.stop), excerpt_around(item, 0, len(item_words))

    def _search(self, words: np.ndarray, bounds: np.ndarray, coverage: float) -> np.ndarray:
        """Returns the hits in one block of words. `bounds` are where its rows start."""
        hashes = rolling_hashes(words, NGRAM)
        positions, places = self._matched_words(words, hashes, bounds)
        covered = self._fullest_windows(positions, places, bounds, len(words))
        share = covered["matched"] / covered["own"]
        is_enough = (share >= coverage) & (covered["matched"] >= np.minimum(covered["own"], _MIN_MATCHED))
        return np.concatenate([covered[is_enough], self._verbatim(words, hashes, bounds)])

    def _matched_words(
        self, words: np.ndarray, hashes: np.ndarray, bounds: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Returns the positions of the words that are in an item's n-gram, and beside each its place in the item."""
        index = self._index
        positions, places = index.ngrams.look_up(hashes)
        room = np.minimum(_row_stops(positions, bounds), len(words)) - positions
        fits = room >= NGRAM
        positions, places, room = positions[fits], places[fits], room[fits]
        # Where the next n-gram matches too, this one adds only its first word.
        next_words = words.take(positions + NGRAM, mode="clip")
        next_in_item = index.words.values.take(places + NGRAM, mode="clip")
        goes_on = (room > NGRAM) & index.is_indexed[places + 1] & (next_words == next_in_item)
        counts = np.where(goes_on, 1, NGRAM)
        steps = positions_in(counts)
        positions, places = np.repeat(positions, counts) + steps, np.repeat(places, counts) + steps
        is_own = index.is_own[places]
        return positions[is_own], places[is_own]

    def _fullest_windows(self, positions: np.ndarray, places: np.ndarray, bounds: np.ndarray, size: int) -> np.ndarray:
        """Slides a window over the words for each item, and returns a hit at each peak of the words it covers.

        A matched word counts from where it enters the window until it leaves, its row ends, or it is matched again.
        """
        index, stride = self._index, size + 1
        places, enters = np.divmod(np.unique(places * stride + positions), stride)
        items = index.item_at[places]
        leaves = np.minimum(enters + self._windows[items], np.minimum(_row_stops(enters, bounds), size))
        again = np.flatnonzero(places[1:] == places[:-1])
        leaves[again] = np.minimum(leaves[again], enters[again + 1])

        # Events sort by item and then position, and their lowest bit is 1 for entering.
        entering, leaving = (items * stride + enters) * 2 + 1, (items * stride + leaves) * 2
        events = np.sort(np.concatenate([entering, leaving]))
        is_entering = (events & 1).astype(bool)
        counts = np.cumsum(np.where(is_entering, 1, -1))
        peaks = np.flatnonzero(is_entering[:-1] & ~is_entering[1:])
        items, lasts = np.divmod(events[peaks] >> 1, stride)
        starts = np.maximum(lasts + 1 - self._windows[items], bounds[owners_at(bounds, lasts)])
        return _hits(items, counts[peaks], index.own_counts[items], starts, lasts + 1)

    def _verbatim(self, words: np.ndarray, hashes: np.ndarray, bounds: np.ndarray) -> np.ndarray:
        """Returns the exact copies of items that have few words of their own."""
        if not len(self._index.openings):
            return np.empty(0, _HIT)
        starts, lengths = self._index.openings.look_up(hashes)
        fits = starts + lengths <= np.minimum(_row_stops(starts, bounds), len(words))
        return self._copies(words, starts[fits], lengths[fits])

    def _whole_texts(self, words: Ragged) -> np.ndarray:
        """Returns the texts that are a short item and no more."""
        is_short = (words.lengths > 0) & (words.lengths < MIN_WORDS)
        return self._copies(words.values, words.offsets[:-1][is_short], words.lengths[is_short])

    def _copies(self, words: np.ndarray, starts: np.ndarray, lengths: np.ndarray) -> np.ndarray:
        if not len(starts) or not len(self._index.wholes):
            return np.empty(0, _HIT)
        spans, items = self._index.wholes.look_up(span_hashes(words, starts, lengths))
        return _hits(items, lengths[spans], lengths[spans], starts[spans], starts[spans] + lengths[spans])

    def _described(self, hits: np.ndarray, bounds: np.ndarray, rows: np.ndarray) -> Iterator[Contamination]:
        owners = owners_at(bounds, hits["stop"] - 1)
        for row, first, hit in zip(rows[owners].tolist(), bounds[owners].tolist(), hits.tolist(), strict=True):
            number, matched, own, start, stop = hit
            item = self._index.items[number]
            yield Contamination(row, item.benchmark, item.origin, matched / own, number, start - first, stop - first)


def _best_of_each_row(hits: np.ndarray, bounds: np.ndarray) -> np.ndarray:
    """Returns each row's highest score. Ties go to more words, then the earlier item, then the earlier window."""
    owners = owners_at(bounds, hits["stop"] - 1)
    scores = hits["matched"] / hits["own"]
    order = np.lexsort((hits["stop"], hits["item"], -hits["matched"], -scores, owners))
    _, firsts = np.unique(owners[order], return_index=True)
    return hits[order[firsts]]


def _row_stops(positions: np.ndarray, bounds: np.ndarray) -> np.ndarray:
    """Returns where the row of each position stops."""
    return bounds[owners_at(bounds, positions) + 1]


def _hits(*fields: np.ndarray) -> np.ndarray:
    return np.column_stack(fields).astype(np.int64).view(_HIT).ravel()
