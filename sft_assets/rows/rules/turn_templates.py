"""`prompt_template` and `completion_template`: a prompt or a completion that is made of several columns."""

import re
from typing import Any

from sft_assets.core.column_names import plain_name
from sft_assets.core.errors import UserError
from sft_assets.recipe.source import SourceSpec
from sft_assets.rows.column_code import ColumnTemplate
from sft_assets.rows.columns import NamedColumn
from sft_assets.rows.rules.base import Outcome, Rule

_PYTHON_FIELD = re.compile(r"\{([A-Za-z_][\w.]*)\}")


class TurnTemplates(Rule):
    """Puts what each template writes in a column named for its key, in place of the columns that it reads.

    Those go, so that one named `system` or `history` is not read a second time as a turn.
    """

    def __init__(self, spec: SourceSpec) -> None:
        sources = {"prompt_template": spec.prompt_template, "completion_template": spec.completion_template}
        for key, source in sources.items():
            _refuse_python_format(key, source or "")
        self._templates = {key: ColumnTemplate(key, source) for key, source in sources.items() if source}
        self.columns = [column for template in self._templates.values() for column in template.columns]
        named = {"prompt": spec.prompt, "completion": spec.completion}
        self.columns += [NamedColumn(key, (name,)) for key, name in named.items() if name]
        still_read = {plain_name(name) for name in (*named.values(), spec.label) if name}
        self._replaced = {plain_name(column.path[0]) for column in self.columns} - still_read

    def apply(self, value: dict[str, Any]) -> Outcome:
        row = {column: cell for column, cell in value.items() if plain_name(column) not in self._replaced}
        return Outcome(row | {key: template.render(value) for key, template in self._templates.items()})


def _refuse_python_format(key: str, source: str) -> None:
    """Raises `UserError` for a template in Python's notation, which would give every row the same text."""
    if (field := _PYTHON_FIELD.search(source)) and "{{" not in source and "{%" not in source:
        jinja = f"{{{{ {field[1]} }}}}"
        raise UserError(f"`{key}` would write {field[0]} as it stands, in every row. For a column, write `{jinja}`.")
