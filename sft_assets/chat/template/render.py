"""Render a chat template as `apply_chat_template` does: sandboxed, and with a date that never moves."""

import copy
import json
import re
from datetime import datetime
from types import CodeType
from typing import Any, NoReturn

import jinja2
import jinja2.ext
import minijinja

from sft_assets.chat.template.growth import may_explode
from sft_assets.chat.template.proxies import TRACE, Trace
from sft_assets.chat.template.slots import NoFrame
from sft_assets.chat.template.tracing import TracingSandbox, is_traceable
from sft_assets.core.errors import RowRejected, UserError
from sft_assets.core.sandbox import Sandbox, render_bounded

TEMPLATE_DATE = datetime(2026, 1, 1)
_GENERATION_TAG = re.compile(r"(\{%[-+]?\s*(?:end)?)generation(?=\s*[-+]?%\})")  # to MiniJinja it is `with`


class _GenerationTag(jinja2.ext.Extension):
    """Accepts `{% generation %}` and ignores it: we find the answers ourselves."""

    tags = {"generation"}

    def parse(self, parser: jinja2.parser.Parser) -> jinja2.nodes.Node:
        next(parser.stream)
        return jinja2.nodes.Scope(parser.parse_statements(("name:endgeneration",), drop_needle=True))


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


def _loaded(code: CodeType, sandbox: Sandbox) -> jinja2.Template:
    return jinja2.Template.from_code(sandbox, code, sandbox.make_globals(_GLOBALS))


class ChatTemplate:
    """A compiled chat template. `constants` are the special tokens and the source's template arguments."""

    def __init__(self, source: str, constants: dict[str, Any]) -> None:
        self.source = source
        self._constants = {"tools": None, "documents": None, "add_generation_prompt": False, **constants}
        sandbox = Sandbox(
            "tokenizer.chat_template",
            filters={"tojson": _tojson},
            finalize=lambda value: value,  # so that the code calls that of the tracing sandbox too
            trim_blocks=True,
            lstrip_blocks=True,
            extensions=[_GenerationTag, jinja2.ext.loopcontrols],
        )
        try:
            code = sandbox.compile(source)
        except jinja2.TemplateSyntaxError as error:
            raise UserError(f"tokenizer.chat_template, line {error.lineno}: {error.message}") from None
        tree = sandbox.parse(source)
        self._jinja2 = _loaded(code, sandbox)
        self._traced = _loaded(code, TracingSandbox(sandbox.place, {"tojson": _tojson})) if is_traceable(tree) else None
        self._needs_sandbox = may_explode(tree)
        self._minijinja = minijinja.Environment(
            loader={"chat": _GENERATION_TAG.sub(r"\1with", source)}.get,
            trim_blocks=True,
            lstrip_blocks=True,
            pycompat=True,
            filters={"tojson": _tojson},
            globals=_GLOBALS,
            auto_escape_callback=lambda name: False,
            debug=False,
            fuel=1_000_000,
        )

    @property
    def eos(self) -> str | None:
        return self._constants.get("eos_token")

    @property
    def bos(self) -> str | None:
        return self._constants.get("bos_token")

    def with_constants(self, constants: dict[str, Any]) -> "ChatTemplate":
        """Returns the same compiled template with more constants."""
        template = copy.copy(self)
        template._constants = self._constants | constants
        return template

    def render(self, variables: dict[str, Any]) -> str:
        """Renders with Jinja2, as transformers does. Raises `RowRejected` if the template fails."""
        return render_bounded(self._jinja2, {**self._constants, **variables}, "the template refused the row")

    def render_with_proxies(self, variables: dict[str, Any], trace: Trace) -> str:
        """Renders variables that have slots, and records in `trace` what the text depends on. Raises `NoFrame`."""
        if self._traced is None:
            raise NoFrame
        token = TRACE.set(trace)
        try:
            return render_bounded(self._traced, self._constants | trace.proxied(variables), "")
        except (RowRejected, UserError):  # the plain rendering will say what is wrong, if anything is
            raise NoFrame from None
        finally:
            TRACE.reset(token)

    def render_quickly(self, variables: dict[str, Any]) -> str | None:
        """Renders with minijinja, or returns None if that fails or isn't safe.

        Use the result only where it agrees with a text that Jinja2 rendered.
        """
        if self._needs_sandbox:
            return None
        try:
            return str(self._minijinja.render_template("chat", **{**self._constants, **variables}))
        except Exception:
            return None
