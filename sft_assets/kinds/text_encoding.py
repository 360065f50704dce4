"""Rows of text to ids. A row gives a document for each column, and a document is encoded whole or by sentence."""

from collections.abc import Collection, Sequence
from itertools import chain

import numpy as np

from sft_assets.core.encoded_rows import EncodedRows
from sft_assets.core.errors import RowRejected
from sft_assets.core.notes import CONTROL_TEXT, Note
from sft_assets.core.ragged import Ragged, offsets_of, owners_of, positions_in
from sft_assets.core.segments import MAX_TURNS, SEGMENT, SegmentKind
from sft_assets.core.utf8_texts import Utf8Texts
from sft_assets.kinds.text_columns import PROMPT_COLUMNS
from sft_assets.recipe.source import SourceSpec
from sft_assets.rows.documents import split_sentences
from sft_assets.tokenizer.text_encoder import TextEncoder

Contents = Sequence[list[str]] | Utf8Texts  # each row's documents, or the only one, which is not empty

_ONLY_PROMPT = Note(
    "only_prompt",
    "{subject} is all there is, with no answer, and it is trained as text",
    "column",
    "If that is meant, set `column: {subject}`.",
)


class DocumentEncoder:
    def __init__(self, text_encoder: TextEncoder, spec: SourceSpec, column: str | None) -> None:
        self._text = text_encoder
        self._spec = spec
        self._prompts_note = _ONLY_PROMPT.about(column) if column in PROMPT_COLUMNS and not spec.column else None

    def encode(self, contents: Contents) -> EncodedRows:
        documents, rows, rejected = self._documents(contents)
        texts, texts_per_document = self._texts(documents)
        row_of_text = np.repeat(rows, texts_per_document)
        text_ids, rows_with_control_text = self._encode_texts(texts, row_of_text, rejected)

        first_text = offsets_of(texts_per_document)  # [documents + 1]
        ids = Ragged(text_ids.values, text_ids.offsets[first_text])
        segments = self._sentence_segments(Ragged(text_ids.lengths, first_text))
        is_wanted = (ids.lengths > 0) | self._spec.keep_empty
        is_kept = is_wanted & ~np.isin(rows, list(rejected)) if rejected else is_wanted
        if not is_kept.all():
            for row in np.setdiff1d(rows, rows[is_kept]).tolist():
                rejected.setdefault(row, RowRejected("empty", "the text gives no tokens"))
            kept = np.flatnonzero(is_kept)
            ids, segments, rows = ids.take(kept), segments.take(kept), rows[kept]
        notes: dict[int, Collection[Note]] = dict.fromkeys(rows_with_control_text - rejected.keys(), (CONTROL_TEXT,))
        if self._prompts_note:
            notes = {row: (*notes.get(row, ()), self._prompts_note) for row in rows.tolist()}
        return EncodedRows(ids, segments, rows.tolist(), rejected, notes)

    def _documents(self, contents: Contents) -> tuple[Sequence[str], np.ndarray, dict[int, RowRejected]]:
        """Returns the documents to encode, the row of each, and the rows that have none."""
        if isinstance(contents, Utf8Texts):
            return contents, np.arange(len(contents)), {}
        documents = list(chain.from_iterable(contents))
        rows = owners_of(np.fromiter(map(len, contents), np.int64, len(contents)))
        if self._spec.keep_empty or all(documents):
            return documents, rows, {}
        empty = [row for row, own in enumerate(contents) if not any(own)]
        rejected = {row: RowRejected("empty", "the text is empty or null") for row in empty}
        return list(filter(None, documents)), rows[list(map(bool, documents))], rejected

    def _texts(self, documents: Sequence[str]) -> tuple[Sequence[str], np.ndarray]:
        """Returns the texts that are encoded apart, and how many of them each document has."""
        if not self._spec.split_sentences:
            return documents, np.ones(len(documents), np.int64)
        sentences = [split_sentences(document, self._spec.keep_newlines) for document in documents]
        return [text for own in sentences for text in own], np.array(list(map(len, sentences)), np.int64)

    def _encode_texts(
        self, texts: Sequence[str], rows: np.ndarray, rejected: dict[int, RowRejected]
    ) -> tuple[Ragged, set[int]]:
        """Returns the ids of each text, and the rows that spell a special token. Adds to `rejected`."""
        reference = self._text.reference
        ids = self._text.encode(texts)
        as_literal_text = {}
        if self._spec.special_tokens_in_text == "text":
            # The ids show which texts spell a special token, at no cost to those that don't.
            for index in self._text.rows_with_special_ids(ids):
                try:
                    if reference.spells_special(texts[index]):
                        as_literal_text[index] = reference.encode_literal(texts[index])[0]
                except RowRejected as rejection:
                    rejected[int(rows[index])] = rejection
        ids = ids.replace(as_literal_text)
        if self._spec.post_process:
            before, after = reference.surroundings
            ids = Ragged.from_rows([np.concatenate([before, own, after]) for own in ids], np.uint32)
        return ids, set(rows[list(as_literal_text)].tolist())

    def _sentence_segments(self, text_lengths: Ragged) -> Ragged:
        """Returns a segment for each sentence that has tokens, and none where documents are not split."""
        if not self._spec.split_sentences:
            return Ragged(np.empty(0, SEGMENT), np.zeros_like(text_lengths.offsets))
        is_sentence = text_lengths.values > 0
        counts = Ragged(is_sentence, text_lengths.offsets).sums()
        segments = np.zeros(counts.sum(), SEGMENT)
        segments["length"] = text_lengths.values[is_sentence]
        segments["turn"] = np.minimum(positions_in(counts), MAX_TURNS)
        segments["kind"] = SegmentKind.text
        segments["trained"] = True
        return Ragged(segments, offsets_of(counts))
