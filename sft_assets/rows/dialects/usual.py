"""Short cuts for messages in OpenAI's notation, which nearly all rows have. The long ways give the same results."""

from typing import Any

from sft_assets.rows.conversation import Conversation, Message, ToolCall
from sft_assets.rows.dialects.tools import read_calls

_ANSWER_KEYS = frozenset({"role", "content", "reasoning_content", "tool_calls"})
_RESULT_KEYS = frozenset({"role", "content", "name", "tool_call_id"})
_CALL_KEYS = frozenset({"id", "type", "function"})


def read_usual_turn(entry: dict[Any, Any]) -> Message | None:
    """Returns an answer or a tool's result that has only the usual keys and says something, and None for all else."""
    role, content = entry.get("role"), entry.get("content")
    if role == "assistant" and entry.keys() <= _ANSWER_KEYS:
        content = "" if content is None else content
        reasoning, given_calls = entry.get("reasoning_content") or "", entry.get("tool_calls")
        if type(content) is str and type(reasoning) is str:
            calls = read_calls(given_calls) if given_calls else ()
            if calls or reasoning or content.strip():
                return Message("assistant", content, reasoning, calls, role_name="assistant")
    elif role == "tool" and entry.keys() <= _RESULT_KEYS and type(content) is str and content.strip():
        extra = {key: value for key, value in entry.items() if key not in ("role", "content") and value is not None}
        if "." not in str(extra.get("name")):  # or it may have Harmony's namespace
            return Message("tool", content, role_name="tool", extra=extra or None)
    return None


def is_carried_over(column: Any, conversation: Conversation) -> bool:
    """Tells whether a column is just the conversation's tools or its messages, and so has nothing unused."""
    tools, messages = conversation.tools, conversation.messages
    if type(column) is not list or not column:
        return False
    if tools and column[0] is tools[0]:
        return list(map(id, column)) == list(map(id, tools))
    if len(column) != len(messages) or not messages[0].content.strip():
        return False
    called: list[str] = []
    for entry, message in zip(column, messages, strict=True):
        if type(entry) is not dict or "role" not in entry:
            return False
        for key, value in entry.items():
            if key == "role" or value is message.content or value is message.reasoning or value is None:
                continue
            if key == "tool_calls" and type(value) is list and len(value) == len(message.tool_calls):
                if not all(map(_is_just, value, message.tool_calls)):
                    return False
                called += [call.name for call in message.tool_calls]
            elif not ((key == "tool_call_id" and _is_id(value)) or (key == "name" and value in called)):
                return False
    return True


def _is_just(entry: Any, call: ToolCall) -> bool:
    if type(entry) is not dict or not entry.keys() <= _CALL_KEYS or type(function := entry.get("function")) is not dict:
        return False
    has_only_labels = _is_id(entry.get("id", "")) and _is_id(entry.get("type", ""))
    is_whole = function.get("name") is call.name and function.get("arguments") is call.arguments
    return has_only_labels and is_whole and len(function) == 2


def _is_id(value: Any) -> bool:
    return type(value) is str and " " not in value
