"""Messages to OpenAI's shape, with whatever else the dialects need to read them as they were."""

from itertools import pairwise
from typing import Any

from sft_assets.rows.conversation import Message, ToolCall

Turn = dict[str, Any]


def to_turn(message: Message, weighted: bool = False, own_tool_role: bool = False) -> Turn:
    """Returns a message as JSON data.

    With `weighted`, it says what of an answer is context. With `own_tool_role`, a result has the role that the
    `freqformer` layout writes for it.
    """
    turn: Turn = {"role": message.role, "content": message.content}
    if message.role_name == "developer":
        turn["role"] = "developer"
    elif own_tool_role and message.role == "tool":
        turn["role"] = message.role_name or "environment"
    if message.reasoning:
        turn["reasoning_content"] = message.reasoning
    if message.tool_calls:
        turn["tool_calls"] = list(map(to_call, message.tool_calls))
    if message.functions:
        turn["functions"] = message.functions
    if message.function_calls:
        turn["function_calls"] = message.function_calls
    if message.extra:
        turn |= message.extra
    if weighted and message.role == "assistant":
        if not message.trainable:
            turn["weight"] = 0
        elif message.untrained:
            turn["train_detail"] = _train_detail(message)
    return turn


def to_call(call: ToolCall) -> dict[str, Any]:
    """Returns a call with its arguments as the row gave them, and its keys in the row's order: templates show both."""
    function = dict.fromkeys(key for key in call.envelope.get("function", ()) if key in ("name", "arguments"))
    function |= {"name": call.name, "arguments": call.arguments}
    return {**call.envelope, "type": call.envelope.get("type", "function"), "function": function}


def _train_detail(message: Message) -> list[dict[str, Any]]:
    """Returns axolotl's ranges for an answer's text. Their `end_offset` is the last character, not the next."""
    edges = sorted({0, len(message.content), *(edge for span in message.untrained for edge in span)})
    return [
        {
            "begin_offset": start,
            "end_offset": stop - 1,
            "train": not any(first <= start < last for first, last in message.untrained),
        }
        for start, stop in pairwise(edges)
    ]
