"""Texts as hashes of their words, which is all that near-duplicates and decontamination compare.

A word is a run of letters and digits, whatever their case, accents or width. In a script without spaces each character
is a word. The hashes are stored, so a change to them needs a new version of each stage that calls this.
"""

import re
from collections.abc import Iterator, Sequence
from functools import cache
from typing import NamedTuple
from unicodedata import ucd_3_2_0 as unicode  # the one version of Unicode that every Python has

import numpy as np

from sft_assets.core.ragged import Ragged, offsets_of, owners_of, positions_in
from sft_assets.core.splitmix import splitmix

# Characters hashed at a time, so that the arrays stay in the processor's cache. A longer word is cut.
_BLOCK = 1 << 15
_MULTIPLIER = 0x9E3779B97F4A7C15

# A character is spelt as codes: `_GAP` between words, or a letter's code point, with `_ALONE` if it is a whole word.
_GAP = 0
_ALONE = 1 << 24
_MAX_CODES = 4
# In the table of single codes: a character that is spelt with none or several, and one that is yet to be looked up.
_IRREGULAR = 1 << 25
_UNSEEN = 1 << 26

# Thai, Lao, Tibetan, Myanmar, Khmer, kana, Bopomofo, Han and Yi
_WITHOUT_SPACES = re.compile(
    "[\u0e00-\u109f\u1780-\u17ff\u3005-\u312f\u31a0-\u31ff\u3400-\ua4cf\uf900-\ufaff\U00020000-\U0003ffff]"
)
# Accents, Hebrew and Arabic vowel points, kana's voicing marks, soft hyphens, joiners and variation selectors
_IGNORED = re.compile(
    "[\u0300-\u036f\u0591-\u05bd\u0640\u064b-\u0652\u3099\u309a\u00ad\u200c\u200d\u2060\ufeff\ufe00-\ufe0f]"
)
# What Unicode has added since 3.2 counts as letters, except in the blocks of punctuation, symbols and emoji.
_NEWER_SYMBOLS = re.compile("[\u2000-\u2bff\u2e00-\u2fff\u3200-\u33ff\ufe10-\ufe6f\U0001f000-\U0001ffff]")


def words_of(texts: Sequence[str]) -> Ragged:
    """Returns the uint64 hashes of each text's words. They don't depend on what else is in the batch."""
    text_starts = offsets_of(np.fromiter(map(len, texts), np.int64, len(texts)) + 1)
    hashes = []
    offsets = np.zeros(len(texts) + 1, np.int64)
    count = done = 0
    for block in _blocks("\n".join(texts)):
        hashes.append(_hash_words(block.codes, block.starts))
        word_places = block.places(block.starts)
        begun = np.searchsorted(text_starts, word_places[-1], side="right")
        offsets[done:begun] = count + np.searchsorted(word_places, text_starts[done:begun])
        count, done = count + len(block.starts), int(begun)
    offsets[done:] = count
    return Ragged(np.concatenate(hashes) if hashes else np.empty(0, np.uint64), offsets)


def word_spans(text: str) -> np.ndarray:
    """Returns int64 [words, 2]: `text[start:stop]` is the word that `words_of` has at that position."""
    spans = [np.empty((0, 2), np.int64)]
    for block in _blocks(text):
        lengths = np.add.reduceat(block.codes != _GAP, block.starts, dtype=np.int64)
        spans.append(np.column_stack([block.places(block.starts), block.places(block.starts + lengths - 1) + 1]))
    return np.concatenate(spans)


def rolling_hashes(words: np.ndarray, n: int) -> np.ndarray:
    """Returns the hash of `words[i : i + n]` for each `i` that has n words ahead of it, whichever texts they are of."""
    hashes = words[: max(len(words) - n + 1, 0)].copy()
    for start in range(0, len(hashes), _BLOCK):
        block = hashes[start : start + _BLOCK]
        for ahead in range(start + 1, start + n):
            block *= np.uint64(_MULTIPLIER)
            block += words[ahead : ahead + len(block)]
    return hashes


def span_hashes(words: np.ndarray, starts: np.ndarray, lengths: np.ndarray) -> np.ndarray:
    """Returns a hash of each `words[start : start + length]`, at a cost that doesn't grow with the spans' lengths."""
    powers, inverses = _powers(len(words) + 1)
    sums = np.zeros(len(words) + 1, np.uint64)
    np.cumsum(words * powers[:-1], out=sums[1:])
    return (sums[starts + lengths] - sums[starts]) * inverses[starts]


def _spell(character: str) -> list[int]:
    """Returns a character's codes: none for an accent, two for `ß` or `ﬁ`."""
    if not _IGNORED.match(character) and not _is_letter(character):
        return [_GAP]
    if unicode.category(character) != "Cn":
        character = unicode.normalize("NFKD", character).casefold()
    letters = list(filter(_is_letter, _IGNORED.sub("", character)))[:_MAX_CODES]
    if any(map(_WITHOUT_SPACES.match, letters)):
        return [ord(letters[-1]) | _ALONE]  # one code, so that no word starts inside a character
    return [ord(letter) for letter in letters]


def _is_letter(character: str) -> bool:
    category = unicode.category(character)
    return not _NEWER_SYMBOLS.match(character) if category == "Cn" else category[0] in "LMN"


class _Alphabet:
    """Tables by code point, which are filled as characters are met."""

    def __init__(self) -> None:
        self.single = np.full(0x110000, _UNSEEN, np.uint32)
        self.counts = np.zeros(0x110000, np.uint8)
        self.codes = np.zeros((0x110000, _MAX_CODES), np.uint32)

    def spell(self, text: str) -> tuple[np.ndarray, np.ndarray | None]:
        """Returns a text's codes, and the character that each is from unless they are one for one."""
        points = np.frombuffer(text.encode("utf-32-le", "surrogatepass"), "<u4")
        codes = self.single.take(points)
        highest = codes.max()
        if highest == _UNSEEN:
            self._learn(np.unique(points[codes == _UNSEEN]).tolist())
            return self.spell(text)
        if highest < _IRREGULAR:
            return codes, None
        counts = self.counts.take(points)
        owners = owners_of(counts)
        return self.codes.take(points.take(owners) * _MAX_CODES + positions_in(counts)), owners

    def _learn(self, points: list[int]) -> None:
        for point in points:
            codes = _spell(chr(point))
            self.counts[point] = len(codes)
            self.codes[point, : len(codes)] = codes
            self.single[point] = codes[0] if len(codes) == 1 else _IRREGULAR


_alphabet = cache(_Alphabet)


class _Block(NamedTuple):
    """Whole words of a text."""

    codes: np.ndarray
    starts: np.ndarray  # of the words, in `codes`
    first: int  # where the block is in the text
    owners: np.ndarray | None

    def places(self, positions: np.ndarray) -> np.ndarray:
        """Returns where these positions of `codes` are in the text."""
        return self.first + (positions if self.owners is None else self.owners[positions])


def _blocks(text: str) -> Iterator[_Block]:
    """Yields the blocks of a text that have words."""
    first = 0
    while first < len(text):
        codes, owners = _alphabet().spell(text[first : first + _BLOCK])
        block = _Block(codes, _word_starts(codes), first, owners)
        first += _BLOCK
        if not len(block.starts):
            continue
        if first < len(text):
            block, first = _without_last_word(block, first)
        if len(block.starts):
            yield block


def _without_last_word(block: _Block, stop: int) -> tuple[_Block, int]:
    """Returns a block less the word that may go on after `stop`, and where the next block starts."""
    last = block.starts[-1]
    place = int(block.places(last))
    if place == block.first:
        return block, stop
    return block._replace(codes=block.codes[:last], starts=block.starts[:-1]), place


def _word_starts(codes: np.ndarray) -> np.ndarray:
    is_start = codes != _GAP
    joins = is_start & (codes < _ALONE)
    is_start[1:] &= ~(joins[1:] & joins[:-1])
    return np.flatnonzero(is_start)


def _powers(count: int) -> tuple[np.ndarray, np.ndarray]:
    """Returns the multiplier's powers modulo 2**64, and their inverses."""
    bases = np.array([[_MULTIPLIER], [pow(_MULTIPLIER, -1, 1 << 64)]], np.uint64)
    powers, inverses = np.cumprod(np.repeat(bases, count, axis=1), axis=1)
    return powers, inverses


_cached_powers = cache(_powers)


def _hash_words(codes: np.ndarray, starts: np.ndarray) -> np.ndarray:
    """Returns a polynomial of each word's codes, hashed."""
    powers, inverses = _cached_powers(_BLOCK * _MAX_CODES)
    # A gap adds nothing, so a word's sum runs to the next word. The inverse takes out where the word stands.
    sums = np.zeros(len(codes) + 1, np.uint64)
    np.cumsum(codes * powers[: len(codes)], out=sums[1:])
    return splitmix(np.diff(sums.take(starts), append=sums[-1:]) * inverses.take(starts))
