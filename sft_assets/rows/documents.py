"""Stored rows of text to documents, and documents to sentences."""

from typing import Any

from sft_assets.core.errors import RowRejected
from sft_assets.recipe.source import SourceSpec
from sft_assets.rows.column_code import ColumnTemplate
from sft_assets.rows.dialects.fields import as_text, lower_keys
from sft_assets.rows.identity import text_id


class DocumentReader:
    def __init__(self, spec: SourceSpec, column: str | None) -> None:
        self._columns = [name.lower() for name in spec.columns or [column or "text"]]
        self._template = ColumnTemplate("text_template", spec.text_template) if spec.text_template else None
        self.only_column = self._columns[0] if len(self._columns) == 1 and not self._template else None

    def read(self, row: Any) -> list[str]:
        """Returns the row's documents, one for each column. Any of them may be empty."""
        if isinstance(row, dict):
            if self._template:
                return [self._template.render(row)]
            if self.only_column and type(text := row.get(self.only_column)) is str:  # nearly every row
                return [text]
            return [_cell(row, column) for column in self._columns]
        if isinstance(row, str | None):
            return [row or ""]
        raise RowRejected("unknown_shape", f"expected an object, not {row!r:.60}")

    identify = staticmethod(text_id)


def _cell(row: dict[str, Any], column: str) -> str:
    if column not in row:
        row = lower_keys(row)
    if column not in row:
        raise RowRejected("missing_column", f"no `{column}` among {', '.join(row)[:200] or 'no columns'}")
    value = row[column]
    if isinstance(value, str):
        return value
    is_lines = isinstance(value, list) and all(isinstance(line, str) for line in value)
    return "\n".join(value) if is_lines else as_text(value, f"`{column}`")


def split_sentences(text: str, keep_newlines: bool) -> list[str]:
    """Returns the sentences of English text. With `keep_newlines`, each keeps the white space that follows it."""
    import sentencex

    sentences: list[str] = []
    for piece in sentencex.segment("en", text):
        if piece.strip():
            sentences.append(piece if keep_newlines else piece.strip())
        elif keep_newlines and sentences:
            sentences[-1] += piece
    return sentences
