"""The items of OpenAI's Responses API, which Codex's logs hold too, as messages."""

from typing import Any

from sft_assets.core.errors import RowRejected
from sft_assets.core.notes import ignorable
from sft_assets.recipe.source import ChatOptions
from sft_assets.rows.conversation import Message
from sft_assets.rows.dialects.fields import as_json_text, as_text, first_present, without
from sft_assets.rows.dialects.nested import Object, as_list, as_object
from sft_assets.rows.dialects.translation import (
    HIDDEN_REASONING,
    UNFINISHED_ANSWER,
    Remarks,
    call_turn,
    read_translated,
    result_turn,
    spoken_turn,
)

BOOKKEEPING = frozenset(
    {"phase", "annotations", "logprobs", "encrypted_content", "caller", "created_by", "server_label", "execution"}
    | {"prompt_token_ids", "generation_token_ids", "generation_log_probs"}  # NeMo Gym's
)
REASONING_SUMMARY = ignorable("reasoning_summary", "the reasoning itself is trained, and its {subject} is not")

# The tools that OpenAI defines and the caller runs, by their call's type: a name, and the key of the arguments.
_LOCAL_TOOLS = {
    "local_shell_call": ("local_shell", "action"),
    "shell_call": ("shell", "action"),
    "apply_patch_call": ("apply_patch", "operation"),
    "tool_search_call": ("tool_search", "arguments"),
}
_RESULTS = {f"{call}_output" for call in ("function_call", "custom_tool_call", *_LOCAL_TOOLS)}
_ITEM_KEYS = BOOKKEEPING | {"type", "id", "status", "call_id", "name", "summary", "content"}
_ITEM_KEYS |= {"arguments", "input", "action", "operation", "output", "error"}
_MEDIA_ITEMS = ("image_generation_call", "computer_call", "computer_call_output")
_RESULT_PARTS = ("input_text", "output_text", "text", "input_image", "input_file", "input_audio")
_PARAGRAPH = "\n\n"


def is_item(value: Any) -> bool:
    """Tells an item from a plain message, by its type."""
    kind = value.get("type") if isinstance(value, dict) else None
    if not isinstance(kind, str):
        return False
    if value.get("role") is not None:
        return kind == "message"
    return kind in ("reasoning", "item_reference") or kind.endswith(("_call", "_call_output"))


def read_items(items: list[Any], options: ChatOptions, remarks: Remarks) -> list[Message]:
    """Reads a list of items. Reasoning, text and calls that follow each other are one answer."""
    turns = []
    for number, item in enumerate(items, 1):
        where = f"item {number}"
        fields = as_object(item, where, "bad_message")
        if fields.get("status") == "incomplete":
            remarks.add(UNFINISHED_ANSWER, "status")
        for turn in _turns(fields, where, remarks):
            is_answer = turn["role"] == "assistant"
            turns.append(without(fields, *_ITEM_KEYS) | turn if is_answer else turn)  # such as a `weight`
    return read_translated(turns, options, _PARAGRAPH)


def _turns(item: Object, where: str, remarks: Remarks) -> list[Object]:
    kind = str(item.get("type") or "message")
    call_id = first_present(item, "call_id", "id")
    if kind == "message":
        return [_message(item, where)]
    if kind == "reasoning":
        text = _reasoning(item, where, remarks)
        return [{"role": "assistant", "content": "", "reasoning_content": text}] if text else []
    if kind == "function_call":
        return [call_turn(call_id, item.get("name"), item.get("arguments"))]
    if kind == "custom_tool_call":  # it takes free text, and templates write only named arguments
        return [call_turn(call_id, item.get("name"), {"input": as_text(item.get("input"), f"the input of {where}")})]
    if kind in _LOCAL_TOOLS:
        name, key = _LOCAL_TOOLS[kind]
        return [call_turn(call_id, name, item.get(key))]
    if kind in _RESULTS:
        return [result_turn(call_id, _result(item.get("output"), where), item.get("name"))]
    if kind == "tool_search_output":
        return [result_turn(call_id, as_json_text(item.get("tools")))]
    if kind == "mcp_call":
        result = as_json_text(first_present(item, "output", "error"))
        return [call_turn(call_id, item.get("name"), item.get("arguments")), result_turn(call_id, result)]
    if kind in _MEDIA_ITEMS:
        raise RowRejected("multimodal", f"{where} is of type {kind}; only text is supported")
    raise RowRejected("bad_message", f"{where} is of the type {kind!r:.40}, which can't be read. No key helps.")


def _message(item: Object, where: str) -> Object:
    turn = without(item, "type", "id", "status", *BOOKKEEPING)
    if isinstance(turn.get("content"), list):
        turn["content"] = [_refusal_as_text(part) for part in turn["content"]]
    return spoken_turn(turn, where)


def _refusal_as_text(part: Any) -> Any:
    return part.get("refusal") if isinstance(part, dict) and part.get("type") == "refusal" else part


def _reasoning(item: Object, where: str, remarks: Remarks) -> str:
    """Returns an item's reasoning, or else its summary, which is where NeMo Gym keeps the reasoning."""
    text, summary = _paragraphs(item.get("content"), where), _paragraphs(item.get("summary"), where)
    if text and summary and summary != text:
        remarks.add(REASONING_SUMMARY, "summary", item["summary"])
    if item.get("encrypted_content") and not text:
        remarks.add(HIDDEN_REASONING, "encrypted_content")
    return text or summary


def _paragraphs(parts: Any, where: str) -> str:
    texts = []
    for part in [parts] if isinstance(parts, str) else as_list(parts):
        if isinstance(part, dict):
            if (kind := part.get("type")) not in (None, "reasoning_text", "summary_text", "text"):
                raise RowRejected("bad_message", f"{where} has a part of the unknown type {kind!r:.40}")
            part = part.get("text")
        texts.append(as_text(part, f"the reasoning of {where}"))
    return _PARAGRAPH.join(filter(None, texts))


def _result(output: Any, where: str) -> str:
    """Returns a tool's output as text. It is text, a list of parts, or data."""
    if not isinstance(output, list) or not any(map(_is_result_part, output)):
        return as_json_text(output)
    texts = []
    for part in output:
        kind = str(as_object(part, f"a part of {where}", "bad_message").get("type"))
        if not _is_result_part(part):
            raise RowRejected("bad_message", f"{where} has a part of the unknown type {kind!r:.40}")
        if not kind.endswith("text"):
            raise RowRejected("multimodal", f"{where} has a part of type {kind}; only text is supported")
        texts.append(as_text(part.get("text"), f"a text part of {where}"))
    return "".join(texts)


def _is_result_part(part: Any) -> bool:
    return isinstance(part, dict) and part.get("type") in _RESULT_PARTS
