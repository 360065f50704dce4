"""A source's `keep_columns`: values that travel with a row's tokens."""

from collections.abc import Callable
from functools import partial
from typing import Any

import msgspec

from sft_assets.core.errors import UserError
from sft_assets.recipe.source import Kept, SourceSpec
from sft_assets.rows.column_code import ColumnValue
from sft_assets.rows.columns import NamedColumn, as_columns, column_of, is_null

_Getter = Callable[[dict[str, Any]], Any]
_to_json = msgspec.json.Encoder(enc_hook=str).encode


class KeptColumns:
    def __init__(self, spec: SourceSpec) -> None:
        self.columns: list[NamedColumn] = []  # those of the stored row that they need
        self._getters = [self._getter("keep_columns", name, own) for name, own in spec.kept.items()]

    def values(self, row: Any) -> tuple[bytes | None, ...]:
        """Returns the value of each as JSON, or None where the row has none."""
        columns = as_columns(row)
        return tuple(None if (value := get(columns)) is None else _to_json(value) for get in self._getters)

    def _getter(self, parent: str, name: str, kept: Kept) -> _Getter:
        key = f"{parent}.{name}"
        if kept is None:
            self.columns.append(NamedColumn(parent, (name,)))
            return partial(_stored, name)
        if isinstance(kept, dict):
            fields = {field: self._getter(key, field, own) for field, own in kept.items()}
            return lambda row: {field: get(row) for field, get in fields.items()}
        if not isinstance(kept, str):
            return lambda row: kept
        if "{" not in kept:
            return partial(_constant, key, kept)
        template = ColumnValue(key, kept)
        self.columns += template.columns
        return template.evaluate


def _stored(name: str, row: dict[str, Any]) -> Any:
    return None if is_null(value := column_of(row, name)) else value


def _constant(key: str, text: str, row: dict[str, Any]) -> str:
    if text in row:
        raise UserError(
            f"{key} is the text `{text}`, which is also a column's name. "
            f"""Write "{{{{ {text} }}}}" for the column's value, or "{{{{ '{text}' }}}}" for the text."""
        )
    return text
