"""Change the texts of a row, and keep all that depends on them right: untrained spans, and the JSON of calls."""

import ast
import json
import re
import warnings
from collections.abc import Callable
from typing import Any, NamedTuple

from msgspec.structs import replace

from sft_assets.rows.conversation import Conversation, Message


class Edit(NamedTuple):
    """Puts `new` in place of a span of a text."""

    start: int
    stop: int
    new: str


FindEdits = Callable[[str], list[Edit]]  # in order, and with no overlap

_EDITED_ARGUMENTS = ("custom_instructions", "documents")  # the template arguments that are a row's own text
# A string in JSON or in Python, and the colon after it if it is a key.
_STRING = re.compile(r"""("(?:[^"\\]|\\.)*+"?|'(?:[^'\\]|\\.)*+'?)(\s*:)?""", re.DOTALL)


def edit_text(text: str, find_edits: FindEdits) -> str:
    return _apply_edits(text, find_edits(text))


def edit_conversation(conversation: Conversation, find_edits: FindEdits) -> Conversation:
    """Returns the conversation with its messages edited. The tool list, and the names that calls take from it, stay."""
    arguments = {
        key: _edit_data(value, find_edits) if key in _EDITED_ARGUMENTS else value
        for key, value in conversation.template_args.items()
    }
    messages = [_edit_message(message, find_edits) for message in conversation.messages]
    return replace(conversation, messages=messages, template_args=arguments)


def _edit_message(message: Message, find_edits: FindEdits) -> Message:
    if edits := find_edits(message.content):
        spans = [
            (_edge_after_edits(start, edits, is_stop=False), _edge_after_edits(stop, edits, is_stop=True))
            for start, stop in message.untrained
        ]
        untrained = tuple((start, stop) for start, stop in spans if start < stop)
        message = replace(message, content=_apply_edits(message.content, edits), untrained=untrained)
    if not (message.reasoning or message.tool_calls or message.function_calls):
        return message
    calls = [replace(call, arguments=_edit_arguments(call.arguments, find_edits)) for call in message.tool_calls]
    return replace(
        message,
        reasoning=edit_text(message.reasoning, find_edits),
        tool_calls=tuple(calls),
        function_calls=_edit_strings(message.function_calls, find_edits),
    )


def _apply_edits(text: str, edits: list[Edit]) -> str:
    pieces, cursor = [], 0
    for start, stop, new in edits:
        pieces += [text[cursor:start], new]
        cursor = stop
    return "".join([*pieces, text[cursor:]]) if edits else text


def _edge_after_edits(edge: int, edits: list[Edit], is_stop: bool) -> int:
    """Returns where an untrained span's edge lies after the edits. An edit that it cuts through is untrained whole."""
    shift = 0
    for start, stop, new in edits:
        if edge <= start:
            break
        if edge < stop:
            return start + shift + (len(new) if is_stop else 0)
        shift += len(new) - (stop - start)
    return edge + shift


def _edit_arguments(arguments: dict[str, Any] | str, find_edits: FindEdits) -> Any:
    return _edit_strings(arguments, find_edits) if isinstance(arguments, str) else _edit_data(arguments, find_edits)


def _edit_data(value: Any, find_edits: FindEdits) -> Any:
    """Edits the strings that data holds, and not its keys."""
    if isinstance(value, dict):
        return {key: _edit_data(item, find_edits) for key, item in value.items()}
    if isinstance(value, list):
        return [_edit_data(item, find_edits) for item in value]
    return edit_text(value, find_edits) if isinstance(value, str) else value


def _edit_strings(code: str, find_edits: FindEdits) -> str:
    """Edits the string values in the text of JSON or Python. What is put in is escaped, and the rest stays."""

    def edit(match: re.Match[str]) -> str:
        literal, colon = match.groups()
        if colon:
            return match[0]
        old = _value_of(literal)
        if old is None:
            return edit_text(literal, find_edits)
        new = edit_text(old, find_edits)
        if new == old:
            return literal
        return json.dumps(new, ensure_ascii=False) if literal[0] == '"' else repr(new)

    return _STRING.sub(edit, code)


def _value_of(literal: str) -> str | None:
    """Returns the text that a string's literal spells, or None if it is broken."""
    try:
        with warnings.catch_warnings(action="ignore"):
            return json.loads(literal, strict=False) if literal[0] == '"' else ast.literal_eval(literal)
    except (SyntaxError, ValueError):
        return None
