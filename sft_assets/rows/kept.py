"""A source's `keep_columns`: values that travel with a row's tokens."""

from typing import Any

from sft_assets.recipe.source import SourceSpec
from sft_assets.rows.column_code import ColumnTemplate
from sft_assets.rows.columns import NamedColumn, as_columns, column_of, is_null
from sft_assets.rows.identity import stored_json


class KeptColumns:
    def __init__(self, spec: SourceSpec) -> None:
        self._templates = {
            name: None if text is None else ColumnTemplate(f"keep_columns.{name}", text)
            for name, text in spec.kept_templates.items()
        }
        self.columns: list[NamedColumn] = []  # those of the stored row that they need
        for name, template in self._templates.items():
            self.columns += template.columns if template else [NamedColumn("keep_columns", (name,))]

    def values(self, row: Any) -> tuple[bytes | None, ...]:
        """Returns the value of each as JSON, or None where the row has none."""
        columns = as_columns(row)
        values = (own.render(columns) if own else column_of(columns, name) for name, own in self._templates.items())
        return tuple(None if is_null(value) else stored_json(value) for value in values)
