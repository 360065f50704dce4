"""Tool lists and tool calls, in OpenAI's, Anthropic's and Dolci's notations."""

import ast
import json
import keyword
import re
import warnings
from typing import Any

from sft_assets.core.errors import RowRejected
from sft_assets.rows.conversation import ToolCall
from sft_assets.rows.dialects.fields import first_present, from_json, from_json_or_python
from sft_assets.rows.printed import STRING_LITERAL

_CALL_KEYS = {"id", "index", "type", "function", "name"}
_JSON_WORDS = {"true": True, "false": False, "null": None}
# A call's name at the start of a line, or an argument's name: neither need be a Python identifier.
_NAME = re.compile(
    rf"{STRING_LITERAL}|^[ \t]*([^\s()'\"]++)(?=\()|(?<=[(,])\s*+([\w$.-]++)(?=\s*=)", re.MULTILINE | re.DOTALL
)


def read_tools(value: Any) -> list[dict[str, Any]]:
    """Reads a tool or a list of tools, as data or as JSON. Anthropic's notation becomes OpenAI's."""
    tools = from_json_or_python(value, "the tool list", "bad_tools") or []
    tools = [from_json(tool, "a tool", "bad_tools") for tool in _as_list(tools)]
    for tool in tools:
        if not isinstance(tool, dict):
            raise RowRejected("bad_tools", f"a tool should be an object, not {tool!r:.60}")
    return [_from_anthropic(tool) if "input_schema" in tool else tool for tool in tools]


def _from_anthropic(tool: dict[str, Any]) -> dict[str, Any]:
    function = {("parameters" if key == "input_schema" else key): value for key, value in tool.items()}
    return {"type": "function", "function": function}


def read_calls(value: Any) -> tuple[ToolCall, ...]:
    """Reads a call or a list of calls, as data or as JSON."""
    calls = from_json(value, "the tool call", "bad_tool_call") or []
    return tuple(map(_read_call, _as_list(calls)))


def _as_list(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]


def _read_call(value: Any) -> ToolCall:
    call = from_json(value, "the tool call", "bad_tool_call")
    function = call.get("function", call) if isinstance(call, dict) else None
    if not isinstance(function, dict) or not isinstance(function.get("name"), str) or not function["name"].strip():
        raise RowRejected("bad_tool_call", f"a tool call needs a name: {call!r:.80}")
    arguments = first_present(function, "arguments", "parameters", "input", "args")
    if arguments is None:
        filled_keys = {key for key in (*call, *function) if call.get(key) or function.get(key)}
        if unknown_keys := filled_keys - _CALL_KEYS:
            raise RowRejected("bad_tool_call", f"a tool call has no `arguments`, but has `{min(unknown_keys)}`")
    if not isinstance(arguments, dict | str | None):
        raise RowRejected("bad_tool_call", f"arguments should be an object, not {arguments!r:.60}")
    if "function" in call:
        envelope = call
    elif call.get("id"):
        envelope = {"id": call["id"]}
    else:
        envelope = {}
    return ToolCall(function["name"], arguments or {}, envelope)


def parse_python_calls(text: str) -> tuple[ToolCall, ...]:
    """Reads calls such as `tea.brew(cups=1, hot=true)`, one a line. The text is parsed, never run."""
    names: dict[str, str] = {}  # by the alias that stands for each while Python parses the text

    def to_alias(match: re.Match[str]) -> str:
        call_name, argument_name = match.groups()
        name = call_name or argument_name
        if name is None:  # a string literal
            return match[0]
        if argument_name and name.isascii() and name.isidentifier() and not keyword.iskeyword(name):
            return match[0]
        alias = f"_name_{len(names)}"
        names[alias] = name
        return alias

    try:
        with warnings.catch_warnings(action="ignore"):
            statements = ast.parse(_NAME.sub(to_alias, text.strip())).body
        return tuple(_call_from(statement, names) for statement in statements)
    except (SyntaxError, ValueError, TypeError, RecursionError, MemoryError):
        raise RowRejected(
            "bad_tool_call", f"can't read as calls with named, literal arguments: {text[:80]!r}"
        ) from None


def _call_from(statement: ast.stmt, names: dict[str, str]) -> ToolCall:
    match statement:
        case ast.Expr(ast.Call(ast.Name(name), [], keywords)) if all(word.arg for word in keywords):
            arguments = {names.get(str(word.arg), str(word.arg)): _literal(word.value) for word in keywords}
            return ToolCall(names.get(name, name), arguments)
    raise ValueError(statement)


def _literal(node: ast.expr | None) -> Any:
    """Returns the JSON value that a node spells, in Python's words or JSON's. Raises `ValueError` otherwise."""
    match node:
        case ast.Name(name) if name in _JSON_WORDS:
            return _JSON_WORDS[name]
        case ast.List(items) | ast.Tuple(items):
            return [_literal(item) for item in items]
        case ast.Dict(keys, values):
            return {_literal(key): _literal(value) for key, value in zip(keys, values, strict=True)}
        case ast.Constant() | ast.UnaryOp() if isinstance(value := ast.literal_eval(node), str | int | float | None):
            return value
    raise ValueError(node)


def format_python_calls(calls: tuple[ToolCall, ...]) -> str:
    """Writes calls as `parse_python_calls` reads them."""
    lines = []
    for call in calls:
        arguments = (f"{key}={json.dumps(value, ensure_ascii=False)}" for key, value in arguments_of(call).items())
        lines.append(f"{call.name}({', '.join(arguments)})")
    return "\n".join(lines)


def arguments_of(call: ToolCall) -> dict[str, Any]:
    """Returns a call's arguments as an object, even if the row gave them as a JSON string."""
    arguments = from_json(call.arguments, f"the arguments of `{call.name}`", "bad_tool_call")
    if not isinstance(arguments, dict | None):
        raise RowRejected("bad_tool_call", f"arguments should be an object, not {arguments!r:.60}")
    return arguments or {}
