"""The text that a dataset's tokens spell. A batch is decoded by one gather, so how a text was split can't matter."""

import threading
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property, partial

import numpy as np
import pyarrow as pa

from sft_assets.core.batch import BATCH_TOKENS, Batch, cut_by_tokens
from sft_assets.core.errors import Damaged
from sft_assets.core.ragged import Ragged, distinct, offsets_of
from sft_assets.core.segments import SegmentKind, loss_mask
from sft_assets.formats.dataset import Dataset
from sft_assets.questions.published_folder import Published
from sft_assets.questions.query import Query, decoded
from sft_assets.tokenizer.frozen import RECORD, FrozenTokenizer, unsound_file
from sft_assets.tokenizer.reference import Reference
from sft_assets.tokenizer.token_bytes import token_bytes

_TASK_TOKENS = 8 * BATCH_TOKENS  # several row groups, since one at a task's edge is read twice
_MOST_THREADS = 4  # each has its own reader, and its batch


class TokenTexts:
    def __init__(self, dataset: Published, format: str) -> None:
        self._dataset = dataset
        self._format = format
        self._of_thread = threading.local()

    def adapted(self, query: Query) -> Query:
        return query.or_rewritten(self._normalized)

    def find(self, query: Query, split: str, trained_only: bool) -> Iterator[np.ndarray]:
        index = self._dataset.indexes[split]
        find = partial(self._find, self._table, query, split, trained_only)
        threads = ThreadPoolExecutor(min(pa.cpu_count(), _MOST_THREADS))
        try:
            yield from threads.map(find, cut_by_tokens(index.token_offsets, range(len(index)), _TASK_TOKENS))
        finally:
            threads.shutdown(cancel_futures=True)

    def stretches(self, split: str, piece: int, trained_only: bool = False) -> list[str]:
        texts = self._spell(self._table, self.piece(split, piece), trained_only)
        return [text for own, _ in texts for text in decoded(own)]

    def opening(self, split: str, piece: int) -> str:
        ids, index = self.piece(split, piece).ids.values, self._dataset.indexes[split]
        example, start = index.place_of(piece)
        segments = index.segments_of(example, example + 1).values
        bounds = offsets_of(segments["length"]) - start
        asks = np.flatnonzero((segments["kind"] == SegmentKind.user) & (bounds[:-1] >= 0) & (bounds[1:] <= len(ids)))
        return self._reference.decode(ids[bounds[asks[0]] : bounds[asks[0] + 1]] if len(asks) else ids[:1000])

    def piece(self, split: str, piece: int) -> Batch:
        index = self._dataset.indexes[split]
        example, _ = index.place_of(piece)
        batch = self.pieces(split, range(example, example + 1))
        number = piece - int(index.starts["piece"][example])
        mask = Ragged(batch.full_mask, batch.ids.offsets)[number]
        return Batch(batch.ids.slice(number, number + 1), mask, parts=batch.parts)

    def pieces(self, split: str, examples: range) -> Batch:
        """Returns these examples' pieces, each as an example of its own, with the index's mask."""
        index, manifest = self._dataset.indexes[split], self._dataset.manifest
        reader, span = self._opened(split)._reader, (examples.start, examples.stop)
        batch = reader.read(*span) if manifest.layout else Batch(reader.read_ids(*span))
        ids = batch.ids.values
        offsets = offsets_of(index.pieces_of(*span).values["length"])
        segments = index.segments_of(*span).values
        has_pieces = offsets[-1] == len(ids) > 0 and np.diff(offsets).all()
        has_segments = not manifest.masked or segments["length"].sum() == len(ids)
        if not (has_pieces and has_segments and 0 <= ids.min() <= ids.max() < manifest.tokenizer.vocab_size):
            raise Damaged(
                f"{self._dataset.folder / self._format} doesn't fit its index or its vocabulary, "
                f"from {split} example {examples.start} to {examples.stop - 1}."
            )
        return Batch(Ragged(ids, offsets), loss_mask(segments) if manifest.masked else None, parts=batch.parts)

    def _find(self, table: pa.Array, query: Query, split: str, trained_only: bool, examples: range) -> np.ndarray:
        index, found = self._dataset.indexes[split], []
        for part in cut_by_tokens(index.token_offsets, examples, BATCH_TOKENS):
            for texts, owners in self._spell(table, self.pieces(split, part), trained_only):
                found.append(index.starts["piece"][part.start] + owners[query.texts_with_hit(texts)])
        return distinct(np.concatenate(found))

    def _spell(self, table: pa.Array, pieces: Batch, trained_only: bool) -> Iterator[tuple[Ragged, np.ndarray]]:
        """Yields stretches of text, and the piece that each is of. A pair's answers each follow its prompt."""
        answers = pieces.parts.layout.answers if pieces.parts else ()
        for sequences in map(pieces.with_answer, answers) if len(answers) > 1 else [pieces]:
            ids = sequences.ids
            if len(table) > (vocab_size := self._dataset.manifest.tokenizer.vocab_size):
                ids = Ragged(ids.values.astype(np.int32), ids.offsets)
                ids.values[ids.offsets[:-1]] += vocab_size
            owners = np.arange(len(ids))
            if trained_only and sequences.mask is not None:
                ids, owners = _trained_runs(ids, sequences.mask != 0)
            yield _joined(table.take(ids.values), ids.offsets), owners

    def _opened(self, split: str) -> Dataset:
        opened, folder = vars(self._of_thread), self._dataset.folder
        if split not in opened:
            opened[split] = Dataset(folder / self._format, self._format, split, folder / "index")
        return opened[split]

    @cached_property
    def _reference(self) -> Reference:
        folder = self._dataset.folder / "tokenizer"
        path = unsound_file(folder)
        if path and path.name in (RECORD, "tokenizer.json"):
            raise Damaged(f"{path} is missing or has changed. `sft-assets verify` has a remedy.")
        return Reference.for_decoding(FrozenTokenizer.load(folder).definition)

    @cached_property
    def _table(self) -> pa.Array:
        """Each id's bytes; and after them, if those differ, its bytes at the start of a row."""
        spelled = token_bytes(self._reference, self._dataset.manifest.tokenizer.vocab_size)
        at_start = [own.removeprefix(b" ") for own in spelled.within] if spelled.drops_first_space else []
        return pa.array(spelled.within + at_start, pa.binary())

    def _normalized(self, text: str) -> str:
        """Returns a text as the tokenizer would have rewritten it inside a longer one, such as in NFC."""
        normalizer = self._reference.tokenizer.normalizer
        if normalizer is None:
            return text
        return str(normalizer.normalize_str(f"|{text}|")).partition("|")[2].rpartition("|")[0].replace("▁", " ")


def _trained_runs(ids: Ragged, is_trained: np.ndarray) -> tuple[Ragged, np.ndarray]:
    """Returns each run of trained tokens that lies in one row of `ids`, and the number of that row."""
    # `is_trained` and `opens` are [tokens].
    opens = is_trained.copy()
    opens[1:] &= ~is_trained[:-1]
    opens[ids.offsets[:-1]] = is_trained[ids.offsets[:-1]]
    values = ids.values[is_trained]
    runs = Ragged(values, np.append(np.flatnonzero(opens[is_trained]), len(values)))
    return runs, np.searchsorted(ids.offsets, np.flatnonzero(opens), side="right") - 1


def _joined(tokens: pa.Array, offsets: np.ndarray) -> Ragged:
    """Returns the tokens' bytes, joined from each offset to the next. They lie back to back, so none is copied."""
    _, token_starts, data = tokens.buffers()
    starts = np.frombuffer(token_starts, np.int32)[offsets].astype(np.int64)
    return Ragged(np.frombuffer(data, np.uint8, starts[-1]), starts)
