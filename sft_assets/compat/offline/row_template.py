"""Jinja templates over the columns of a row."""

from typing import Any

import jinja2
from jinja2 import meta

from sft_assets.core.errors import UserError
from sft_assets.core.sandbox import Sandbox, render_bounded


class RowTemplate:
    """Renders a row's columns as text. A column that is missing is an error."""

    def __init__(self, source: str, place: str) -> None:
        self._place = place
        sandbox = Sandbox(undefined=jinja2.StrictUndefined, keep_trailing_newline=True)
        try:
            self._template = sandbox.from_string(source)
            self.columns = sorted(meta.find_undeclared_variables(sandbox.parse(source)))
        except jinja2.TemplateSyntaxError as error:
            raise UserError(f"{place}, line {error.lineno}: {error.message}") from None

    def render(self, columns: dict[str, Any]) -> str:
        return render_bounded(self._template, columns, f"`{self._place}` failed")
