"""Encode text at an engine's speed, with the reference's ids.

An engine earns its place three times over: it passes a probe for this tokenizer, text that it may get
wrong goes to the reference, and a sample of every batch is audited.
"""

import unicodedata
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property
from itertools import accumulate, pairwise

import numpy as np
from tokenizers.models import BPE

from sft_assets.core.ragged import Ragged, offsets_of
from sft_assets.core.utf8_texts import Utf8Texts, count_characters
from sft_assets.tokenizer.awkward_texts import AWKWARD_TEXTS
from sft_assets.tokenizer.engines import ENGINES, Engine, has_unassigned
from sft_assets.tokenizer.frozen import FrozenTokenizer
from sft_assets.tokenizer.reference import Reference
from sft_assets.tokenizer.seams import BLOCK_CHARACTERS, cut_at, find_seams, join_at
from sft_assets.tokenizer.spelling import Spelling

REFERENCE = "tokenizers"
# The reference is about 100 times slower, so this much of it adds a twentieth to the encoding time.
AUDIT_SHARE = 0.0004
AUDIT_CHARACTERS = 1000
_STRIDE = 2_654_435_761  # a prime, so steps of it visit each text once, and far from a power of two, so they scatter
CACHED_TOKENS = 40_000_000  # about 150 MB


class EngineMismatch(Exception):
    """The audit caught an engine, which is now out of use. Nothing that it has encoded can be trusted."""

    def __init__(self, engine: str, text: str) -> None:
        super().__init__(engine, text)
        self.engine, self.text = engine, text

    def __str__(self) -> str:
        return f"{self.engine} failed its audit (other ids for {self.text!r})"


class _EngineBroke(Exception):
    """An engine raised an error. That says nothing of the ids that it gave before."""


class TextEncoder:
    """Encodes batches of text with the first engine that agrees with the reference, or else with the reference."""

    def __init__(self, tokenizer: FrozenTokenizer, distrusted: Collection[str] = ()) -> None:
        self.info = tokenizer.info
        self.reference = Reference(tokenizer.definition)
        self._normalizes = self.reference.tokenizer.normalizer is not None
        self._definition = tokenizer.definition
        self._cached_tokens = 0
        self._batch_rows: Sequence[int] = [1]
        self.engine_name, self._engine = self._choose_engine(tokenizer.definition, distrusted)
        self.mismatch: EngineMismatch | None = None  # what the audit found, if it has caught the engine

    @contextmanager
    def joining(self, batch_rows: Sequence[int]) -> Iterator[None]:
        """Says that the texts come from batches of so many rows, each of which needs an audit of its own."""
        self._batch_rows = batch_rows
        try:
            yield
        finally:
            self._batch_rows = [1]

    def encode(self, texts: Sequence[str]) -> Ragged:
        """Returns each text's uint32 ids, with special tokens parsed and none added."""
        if self._engine is not None and texts:
            try:
                ids, risky = self._audited_ids(texts)
                return ids.replace({index: self._encode_risky(texts[index]) for index in risky})
            except _EngineBroke:
                self._reload_engine()
        return Ragged.from_rows([self.reference.encode(text) for text in texts], np.uint32)

    def encode_aligned(self, texts: list[str]) -> tuple[Ragged, np.ndarray]:
        """Returns each text's ids, and the character of the joined texts at which each token stops."""
        starts = offsets_of(np.fromiter(map(len, texts), np.int64))  # [texts + 1]
        if self._engine is None:
            aligned = [self.reference.encode_aligned(text) for text in texts]
            stops = [own_stops + start for (_, own_stops), start in zip(aligned, starts[:-1], strict=True)]
            return Ragged.from_rows([ids for ids, _ in aligned], np.uint32), Ragged.from_rows(stops, np.int64).values
        ids = self.encode(texts)
        return ids, self._token_stops(texts, ids, starts)

    def rows_with_special_ids(self, ids: Ragged) -> list[int]:
        special = list(self.reference.special_ids.values())
        lowest, highest = min(special, default=1), max(special, default=0)
        # Special ids usually lie together, and comparing with their range is far quicker than `isin`.
        if ids.values.max(initial=0) < lowest or ids.values.min(initial=highest + 1) > highest:
            return []
        in_range = np.flatnonzero((ids.values >= lowest) & (ids.values <= highest))
        positions = in_range[np.isin(ids.values[in_range], special)]
        return list(ids.rows_at(positions).tolist())

    def _audited_ids(self, texts: Sequence[str]) -> tuple[Ragged, list[int]]:
        """Returns the engine's ids, and the indexes of the texts for which they may be wrong."""
        ids = self._call_engine(texts)
        risky = self._risky(texts, ids)
        self._audit(texts, ids, set(risky))
        self._bound_cache(len(ids.values), count_characters(texts))
        return ids, risky

    def _call_engine(self, texts: Sequence[str]) -> Ragged:
        assert self._engine is not None
        try:
            return self._engine(texts)
        except BaseException as error:
            if _is_engine_error(error):
                raise _EngineBroke from error
            raise

    def _encode_risky(self, text: str) -> np.ndarray:
        """Returns the reference's ids. Of a long text, it encodes only the pieces in which the risk lies."""
        can_be_cut = len(text) > 4 * BLOCK_CHARACTERS and isinstance(self.reference.tokenizer.model, BPE)
        if can_be_cut and (seams := find_seams(text, self._is_risky, self.reference)):
            pieces = cut_at(seams, text)
            ids, risky = self._audited_ids(pieces)
            encoded = list(ids)
            for index in risky:
                encoded[index] = self.reference.encode(pieces[index])
            if (joined := join_at(seams, encoded)) is not None:
                return joined
        return self.reference.encode(text)

    def _token_stops(self, texts: list[str], ids: Ragged, starts: np.ndarray) -> np.ndarray:
        """Returns where each token stops in the joined texts, by adding up the widths of the tokens."""
        token_offsets = offsets_of(self._spelling.widths.take(ids.values))  # [tokens + 1]
        spelled_starts = token_offsets[ids.offsets]  # [texts + 1]; `starts`, if the tokens spell their texts
        if np.array_equal(spelled_starts, starts) and not self._normalizes:
            return token_offsets[1:]
        # Where a text's tokens don't spell it (a space was added, a character dropped), ask the reference.
        shifts = np.repeat(starts[:-1] - spelled_starts[:-1], ids.lengths)
        stops = Ragged(token_offsets[1:] + shifts, ids.offsets)
        for index, text in enumerate(texts):
            excess = spelled_starts[index + 1] - spelled_starts[index] - len(text)
            if excess == 1 and not self._normalizes and self._spelling.adds_space(ids[index], text):
                stops[index][:] = np.maximum(stops[index] - 1, starts[index] + 1)
            elif excess or not self._survives_normalizer(text):
                _, own_stops = self.reference.encode_aligned(text)
                stops[index][:] = own_stops + starts[index]
        return stops.values

    def _bound_cache(self, tokens: int, characters: int) -> None:
        """Reloads the engine once its cache of words, which it never empties, may have grown too large."""
        # Without spaces, as in Chinese, nearly every clause is a new word.
        mostly_new_words = 2 * tokens > characters
        self._cached_tokens += tokens if mostly_new_words else tokens // 20
        if self._cached_tokens > CACHED_TOKENS:
            self._reload_engine()

    def _reload_engine(self) -> None:
        self._cached_tokens = 0
        self._engine = None  # frees the old one before the new one is loaded
        self._engine = ENGINES[self.engine_name](self._definition)

    def _risky(self, texts: Sequence[str], ids: Ragged) -> list[int]:
        """Returns the indexes of the texts on which an engine's Unicode tables may differ from the reference's."""
        rare_positions = np.flatnonzero(self._spelling.is_rare.take(ids.values, mode="clip"))
        suspects = ids.rows_at(rare_positions).tolist()
        risky = {index for index in suspects if has_unassigned(texts[index])}
        if self._normalizes:
            risky |= {index for index, text in enumerate(texts) if not unicodedata.is_normalized("NFC", text)}
        return sorted(risky)

    def _is_risky(self, text: str) -> bool:
        """Tells of one text, from its characters alone, what `_risky` tells of a batch."""
        return has_unassigned(text) or (self._normalizes and not unicodedata.is_normalized("NFC", text))

    def _survives_normalizer(self, text: str) -> bool:
        """Tells whether normalizing leaves the text's length as it is."""
        normalizer = self.reference.tokenizer.normalizer
        return normalizer is None or text.isascii() or len(normalizer.normalize_str(text)) == len(text)

    def _choose_engine(self, definition: str, distrusted: Collection[str]) -> tuple[str, Engine | None]:
        """Returns the first engine that gives the reference's ids for awkward texts and added tokens, and its name."""
        added = [token.content for token in self.reference.added.values()]
        texts = [*AWKWARD_TEXTS, *(f"{token}a {token} b\n{token}\n{token}" for token in added[:40] + added[-40:])]
        expected = Ragged.from_rows([self.reference.encode(text) for text in texts], np.uint32)
        in_utf8 = Utf8Texts(list(map(str.encode, texts)), count_characters(texts))  # an engine has two ways in
        for name, load in ENGINES.items():
            if name in distrusted:
                continue
            try:
                engine = load(definition)
                given = [engine(texts), engine(in_utf8)]
            except BaseException as error:
                if not _is_engine_error(error):
                    raise
                continue  # it doesn't support this tokenizer
            if all(map(expected.equals, given)):
                return name, engine
        return REFERENCE, None

    def _audit(self, texts: Sequence[str], ids: Ragged, skipped: set[int]) -> None:
        """Compares a sample of the batch with the reference, and raises `EngineMismatch` if they differ."""
        sample = list(self._audit_sample(texts, ids, skipped))
        excerpts = {
            index: _excerpt(texts[index], len(ids[index])) for index in sample if len(texts[index]) > AUDIT_CHARACTERS
        }
        of_excerpts = dict(zip(excerpts, self._call_engine(list(excerpts.values())), strict=True)) if excerpts else {}
        audited = [excerpts.get(index, texts[index]) for index in sample]
        for index, text, expected in zip(sample, audited, self.reference.encode_all(audited), strict=True):
            if of_excerpts.get(index, ids[index]).tolist() != expected:
                self.mismatch = EngineMismatch(self.engine_name, text[:60])
                self.engine_name, self._engine = REFERENCE, None
                raise self.mismatch

    def _audit_sample(self, texts: Sequence[str], ids: Ragged, skipped: set[int]) -> Iterator[int]:
        """Yields the indexes of the texts to audit. Each batch has a stretch of them, in proportion to its rows."""
        row_bounds = list(accumulate(self._batch_rows, initial=0))
        for start, stop in pairwise(len(texts) * bound // row_bounds[-1] for bound in row_bounds):
            budget = AUDIT_SHARE * 4 * (ids.offsets.item(stop) - ids.offsets.item(start))  # in characters
            first = hash((len(ids.values), start))  # arbitrary but repeatable
            for index in (start + (first + step * _STRIDE) % (stop - start) for step in range(stop - start)):
                if index not in skipped:
                    yield index
                    budget -= min(len(texts[index]), AUDIT_CHARACTERS)
                    if budget < 0:
                        break

    @cached_property
    def _spelling(self) -> Spelling:
        return Spelling(self.reference, self.info.vocab_size)


def _excerpt(text: str, tokens: int) -> str:
    """Returns the part of a long text that is audited, from an arbitrary but repeatable place."""
    start = tokens * 7919 % (len(text) - AUDIT_CHARACTERS)
    return text[start : start + AUDIT_CHARACTERS]


def _is_engine_error(error: BaseException) -> bool:
    """Tells an engine's own failure from an interruption or a lack of memory. A Rust panic is no `Exception`."""
    is_panic = type(error).__name__ == "PanicException"
    return is_panic or (isinstance(error, Exception) and not isinstance(error, MemoryError))
