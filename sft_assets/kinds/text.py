"""Text: documents, of which every token is trained."""

import re
from collections.abc import Iterable

import numpy as np
import pyarrow as pa

from sft_assets.core.dataset_rules import Rules
from sft_assets.core.errors import UserError, suggest
from sft_assets.core.notes import Finding, Note
from sft_assets.core.ragged import Ragged
from sft_assets.core.segments import SEGMENT, SegmentKind, clip
from sft_assets.kinds.base import Fate, FirstRows, Fit, RowEncoder, RowKind, RowReader, StoredExamples
from sft_assets.kinds.idle_keys import idle_keys
from sft_assets.kinds.text_encoding import DocumentEncoder
from sft_assets.recipe.source import CHAT_KEYS, SourceSpec
from sft_assets.rows.documents import DocumentReader
from sft_assets.rows.edits import FindEdits, edit_text
from sft_assets.rows.texts import RoleText
from sft_assets.sources.raw import Shape
from sft_assets.tokenizer.text_encoder import TextEncoder

TEXT_COLUMNS = ("text", "content")
_SPELLED_CHAT = re.compile(r"""\s*(\{.{0,200}?)?\[\s*\{\s*["'](role|from|content|value)["']\s*:""", re.DOTALL)

CHAT_AS_TEXT = Note(
    "chat_as_text",
    "the text is messages written as JSON, and is trained as it stands",
    "dialect",
    "If that is meant, set `dialect: text`. To read them as chat, name their list with `column`, or set "
    "`format: jsonl` if the file is JSON Lines.",
    unit="source",
)


class Text(RowKind):
    takes_separators = True
    dataset_keys: tuple[str, ...] = ("bos", "eos")
    roles: tuple[str, ...] = ("text",)

    def reader(self, spec: SourceSpec, shape: Shape) -> RowReader:
        return DocumentReader(spec, shape.column)

    def texts(self, content: list[str]) -> list[RoleText]:
        return [("text", document) for document in content if document]

    def edit_texts(self, content: list[str], edit: FindEdits) -> list[str]:
        return [edit_text(document, edit) for document in content]

    def has_something_to_train(self, content: list[str]) -> bool:
        return any(content)

    def encoder(self, text_encoder: TextEncoder, spec: SourceSpec, shape: Shape) -> RowEncoder:
        return DocumentEncoder(text_encoder, spec, shape.column)

    def fit(self, stored: StoredExamples, rules: Rules) -> Fit:
        lengths = stored.ids.lengths
        if self.takes_separators:
            lengths = lengths + len(rules.prefix) + len(rules.suffix)
        fates = np.full(len(lengths), Fate.whole, np.uint16)
        if rules.max_length and not rules.split_every:
            fates[lengths > rules.max_length] = Fate.too_long if rules.overlong == "drop" else Fate.cut
            lengths = np.minimum(lengths, rules.max_length)
        fates[lengths == 0] = Fate.nothing_to_train
        return Fit(lengths, trained=lengths, mask_checksums=np.zeros(len(lengths), np.uint32), fates=fates)

    def published_segments(
        self, segments: Ragged, columns: pa.StructArray | None, lengths: np.ndarray, rules: Rules
    ) -> Ragged:
        """Returns a segment for each sentence, where those are kept, and otherwise one for each document."""
        if rules.sentences and len(segments.values):
            sentences = segments.values.copy()
            sentences["length"][segments.offsets[:-1]] += len(rules.prefix)
            sentences["length"][segments.offsets[1:] - 1] += len(rules.suffix)
            return clip(Ragged(sentences, segments.offsets), lengths)
        documents = np.zeros(len(lengths), SEGMENT)
        documents["length"] = lengths
        documents["kind"] = SegmentKind.text
        documents["trained"] = True
        return Ragged(documents, np.arange(len(lengths) + 1))


def detect_composed_text(first: FirstRows) -> Shape | None:
    """Finds the text that the recipe makes of several columns."""
    spec = first.spec
    if spec.text_template:
        return _shape(first, None, [], "text, from `text_template`")
    if not spec.columns:
        return None
    for name in spec.columns:
        if name.lower() not in first.columns:
            raise UserError(
                f"{first.file} has no column `{name}`, which `columns` names. {suggest(name, first.columns)}"
            )
    return _shape(first, None, spec.columns, f"text, a document from each of {', '.join(spec.columns)}")


def detect_text(first: FirstRows) -> Shape | None:
    if column := text_column(first):
        return _shape(first, column, [column], f"text in `{column}`")
    if all(isinstance(row, str) for row in first.rows):
        return _shape(first, "text", [], "text, a string a row")
    return None


def text_column(first: FirstRows) -> str | None:
    """Returns the column that the recipe names, or one with a usual name, or the only one."""
    if first.spec.column:
        return first.spec.column.lower()
    for column in TEXT_COLUMNS:
        if column in first.columns:
            has_a_message_a_row = "role" in first.columns
            return None if has_a_message_a_row else column
    if len(first.columns) == 1 and any(isinstance(row.get(first.columns[0]), str) for row in first.objects):
        return first.columns[0]
    return None


def _shape(first: FirstRows, column: str | None, used: Iterable[str], description: str) -> Shape:
    spec = first.spec
    findings = first.unused(used) + idle_keys(spec, CHAT_KEYS, "on text")
    if column and not spec.dialect and all(_SPELLED_CHAT.match(str(row.get(column))) for row in first.objects or [{}]):
        findings += (Finding(CHAT_AS_TEXT),)
    if spec.dialect != "text":
        findings += idle_keys(spec, ["dialect"], "on text")
    if not spec.split_sentences:
        findings += idle_keys(spec, ["keep_newlines"], "without `split_sentences`")
    if spec.checks:
        findings += idle_keys(spec.checks, ["mask_ratio"], "on text")
    return Shape("text", column, description, sentences=spec.split_sentences, findings=findings)
