"""Render a chat template as `apply_chat_template` does: sandboxed, and with a date that never moves."""

import json
from datetime import datetime
from typing import Any, NoReturn

import jinja2
import jinja2.ext
import minijinja
from jinja2.sandbox import ImmutableSandboxedEnvironment

from sft_assets.errors import RowRejected, UserError

TEMPLATE_DATE = datetime(2026, 1, 1)
MAX_OUTPUT_CHARACTERS = 2**27


class _GenerationTag(jinja2.ext.Extension):
    """Accepts `{% generation %}` and ignores it: we find the answers ourselves."""

    tags = {"generation"}

    def parse(self, parser: jinja2.parser.Parser) -> jinja2.nodes.Node:
        next(parser.stream)
        return jinja2.nodes.Scope(parser.parse_statements(("name:endgeneration",), drop_needle=True))


class _Sandbox(ImmutableSandboxedEnvironment):
    intercepted_binops = frozenset({"*", "**", "+"})

    def call_binop(self, context: Any, operator: str, left: Any, right: Any) -> Any:
        if operator == "+":
            size = len(left) if isinstance(left, str | list) else 0
        elif operator == "*":
            sizes = [len(side) if isinstance(side, str | list | tuple) else side for side in (left, right)]
            size = 0 if sizes == [left, right] else sizes[0] * sizes[1]
        else:
            size = abs(right) * 2**16
        if size > MAX_OUTPUT_CHARACTERS:
            _too_large()
        return self.binop_table[operator](left, right)


def _too_large() -> NoReturn:
    raise RowRejected("too_large", f"the template wrote more than {MAX_OUTPUT_CHARACTERS:,} characters")


def _raise_exception(message: str) -> NoReturn:
    raise jinja2.TemplateError(message)


def _tojson(
    value: Any, ensure_ascii: bool = False, indent: Any = None, separators: Any = None, sort_keys: bool = False
) -> str:
    return json.dumps(value, ensure_ascii=ensure_ascii, indent=indent, separators=separators, sort_keys=sort_keys)


_GLOBALS: dict[str, Any] = {
    "raise_exception": _raise_exception,
    "strftime_now": lambda form: TEMPLATE_DATE.strftime(form),
}


def _render(template: jinja2.Template, variables: dict[str, Any], complaint: str) -> str:
    pieces, size = [], 0
    try:
        for piece in template.generate(variables):
            pieces.append(piece)
            if (size := size + len(piece)) > MAX_OUTPUT_CHARACTERS:
                _too_large()
    except RowRejected:
        raise
    except Exception as error:  # a template is a program, and can fail in any way
        raise RowRejected("template_error", f"{complaint}: {error!s:.300}") from None
    return "".join(pieces)


class Template:
    def __init__(self, source: str, constants: dict[str, Any]) -> None:
        """`constants` are the special tokens and the source's template arguments."""
        self.source = source
        self._constants = {"tools": None, "documents": None, "add_generation_prompt": False, **constants}
        sandbox = _Sandbox(trim_blocks=True, lstrip_blocks=True, extensions=[_GenerationTag, jinja2.ext.loopcontrols])
        sandbox.filters["tojson"] = _tojson
        try:
            self._reference = sandbox.from_string(source, globals=_GLOBALS)
        except jinja2.TemplateSyntaxError as error:
            raise UserError(f"tokenizer.chat_template, line {error.lineno}: {error.message}") from None
        self._quick = minijinja.Environment(
            loader={"chat": source}.get,
            trim_blocks=True,
            lstrip_blocks=True,
            pycompat=True,
            filters={"tojson": _tojson},
            globals=_GLOBALS,
            auto_escape_callback=lambda name: False,
            debug=False,
            fuel=10_000_000,
        )

    def render(self, variables: dict[str, Any]) -> str:
        """With Jinja2, which is the reference."""
        return _render(self._reference, {**self._constants, **variables}, "the template refused the row")

    def render_quickly(self, variables: dict[str, Any]) -> str | None:
        """With minijinja. Use the result only where it agrees with a text that Jinja2 rendered."""
        try:
            return str(self._quick.render_template("chat", **{**self._constants, **variables}))
        except Exception:
            return None


class RowTemplate:
    """A template over the columns of a row, in the same sandbox. A column that is missing is an error."""

    def __init__(self, source: str, place: str, keep_trailing_newline: bool = True) -> None:
        self._place = place
        sandbox = _Sandbox(undefined=jinja2.StrictUndefined, keep_trailing_newline=keep_trailing_newline)
        try:
            self._template = sandbox.from_string(source)
        except jinja2.TemplateSyntaxError as error:
            raise UserError(f"{place}, line {error.lineno}: {error.message}") from None

    def render(self, columns: dict[str, Any]) -> str:
        return _render(self._template, columns, f"`{self._place}` failed")
