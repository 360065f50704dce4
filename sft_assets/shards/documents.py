"""Rows of text to ids."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

import jinja2
import numpy as np
from jinja2.sandbox import ImmutableSandboxedEnvironment

from sft_assets.chat.dialects.fields import as_text, lower_keys
from sft_assets.chat.encoder import CONTROL_TEXT, EncodedRows
from sft_assets.errors import RowRejected, UserError
from sft_assets.ragged import Ragged
from sft_assets.recipe.model import SourceSpec
from sft_assets.segments import SEGMENT
from sft_assets.tokenizer.encoder import TextEncoder


class DocumentEncoder:
    def __init__(self, encoder: TextEncoder, spec: SourceSpec, column: str | None) -> None:
        self._encoder = encoder
        self._column = column or "text"
        self._parse_specials = spec.special_tokens_in_text == "parse"
        sandbox = ImmutableSandboxedEnvironment(undefined=jinja2.StrictUndefined, keep_trailing_newline=True)
        try:
            self._template = sandbox.from_string(spec.text_template) if spec.text_template else None
        except jinja2.TemplateSyntaxError as error:
            raise UserError(f"text_template, line {error.lineno}: {error.message}") from None

    def encode_rows(self, rows: Sequence[Any]) -> EncodedRows:
        texts, owners, rejected = [], [], {}
        for index, row in enumerate(rows):
            try:
                texts.append(self._text(row))
                owners.append(index)
            except RowRejected as rejection:
                rejected[index] = rejection.with_traceback(None)
        ids, reference = self._encoder.encode(texts), self._encoder.reference
        # The ids show which texts spell a special token, at no cost to those that don't.
        spelling = [
            index for index in self._encoder.rows_with_special_ids(ids) if reference.spells_special(texts[index])
        ]
        literal = {}
        for index in () if self._parse_specials else spelling:
            try:
                literal[index] = reference.encode_literal(texts[index])[0]
            except RowRejected as rejection:
                rejected[owners[index]], literal[index] = rejection, np.empty(0, np.uint32)
        notes = Counter({CONTROL_TEXT: len(literal)})
        ids = ids.replace(literal)
        if not (filled := ids.lengths > 0).all():
            for index in np.flatnonzero(~filled):
                rejected.setdefault(owners[index], RowRejected("empty", "the text gives no tokens"))
            ids = Ragged(ids.values, ids.offsets[np.append(True, filled)])
            owners = np.array(owners)[filled].tolist()
        return EncodedRows(
            ids, Ragged(np.empty(0, SEGMENT), np.zeros(len(ids) + 1, np.int64)), owners, rejected, +notes
        )

    def _text(self, row: Any) -> str:
        value: Any
        if isinstance(row, dict) and self._template:
            try:
                value = self._template.render({key: value for key, value in row.items() if value is not None})
            except Exception as error:  # a template is a program, and can fail in any way
                raise RowRejected("template_error", f"`text_template` failed: {error!s:.200}") from None
        elif isinstance(row, dict):
            if self._column not in row and self._column not in (row := lower_keys(row)):
                raise RowRejected("missing_column", f"no `{self._column}` among {', '.join(row)[:200] or 'no columns'}")
            value = row[self._column]
        elif isinstance(row, str | None):
            value = row
        else:
            raise RowRejected("unknown_shape", f"expected an object, not {row!r:.60}")
        if isinstance(value, list) and all(isinstance(line, str) for line in value):
            value = "\n".join(value)
        if not (text := as_text(value, f"`{self._column}`")):
            raise RowRejected("empty", "the text is empty" if value is not None else "the text is null")
        return text
