"""OpenAI's Responses API and NeMo Gym: a request's `input` and its response's `output`, which alone is trained."""

from typing import Any

from sft_assets.recipe.source import ChatOptions
from sft_assets.rows.conversation import Conversation
from sft_assets.rows.dialects import response_items
from sft_assets.rows.dialects.fields import Row, without
from sft_assets.rows.dialects.messages import read_history, with_context
from sft_assets.rows.dialects.nested import Object, as_list, as_object, decoded, peek, turns_are_elsewhere
from sft_assets.rows.dialects.response_items import is_item, read_items
from sft_assets.rows.dialects.translation import (
    BUILT_IN_TOOL,
    STORED_CONTEXT,
    UNFINISHED_ANSWER,
    Remarks,
    function_tool,
    with_response,
)

BOOKKEEPING = response_items.BOOKKEEPING | {"object", "usage", "incomplete_details"}
_WRAPPERS = ("responses_create_params", "request", "body")
_TELLING_COLUMNS = frozenset({"input", *_WRAPPERS})
_FREE_TEXT = {"type": "object", "properties": {"input": {"type": "string"}}, "required": ["input"]}


def matches(row: Row, options: ChatOptions) -> bool:
    if _TELLING_COLUMNS.isdisjoint(row):
        return False
    if not row.get("responses_create_params"):
        request = _request(row)
        has_items = _has_items(request.get("input")) or _has_items(_response(row).get("output"))
        if not has_items or request.get("input") is None or (request is row and "instruction" in row):
            return False
    return not turns_are_elsewhere(row, options, *_TELLING_COLUMNS)


def _has_items(value: Any) -> bool:
    """Tells whether a value holds items. A plain completion may be the JSON of a call too, but gives it no id."""
    items = decoded(value)
    if not isinstance(items, list):
        return False
    is_text = isinstance(value, str)
    return any(is_item(item) and (not is_text or item["type"] == "message" or "call_id" in item) for item in items)


def _request(row: Row) -> Object:
    for name in _WRAPPERS:
        if "input" in (request := peek(row.get(name))):
            return request
    return row


def _response(row: Row) -> Object:
    response = peek(row.get("response"))
    response = peek(response.get("body")) or response  # the Batch API's
    return response if "output" in response else row


def read(row: Row, options: ChatOptions) -> Conversation:
    request, response, remarks = _request(row), _response(row), Remarks()
    for key in ("previous_response_id", "conversation"):
        if request.get(key):
            remarks.add(STORED_CONTEXT, key)
    if peek(response.get("incomplete_details")).get("reason") or response.get("status") == "incomplete":
        remarks.add(UNFINISHED_ANSWER, "incomplete_details")

    # A response repeats its request's instructions and tools.
    instructions = _items(request.get("instructions") or response.get("instructions"), "system")
    given_tools = as_list(request.get("tools") or response.get("tools"))
    tools = [function for tool in given_tools for function in _functions(tool, remarks)]
    context = read_items(instructions, options, remarks) + read_history(request, options)
    context += read_items(_items(request.get("input"), "user"), options, remarks)
    answer = read_items(_items(response.get("output"), "assistant"), options, remarks)
    return remarks.attach(with_context(with_response(context, answer), request | {"tools": tools}))


def _items(value: Any, role: str) -> list[Any]:
    """Returns a list of items. A string is the text of one message, unless it is the JSON of items."""
    items = as_list(value)
    if isinstance(value, str) and items and not any(map(_is_item_or_message, items)):
        return [{"role": role, "content": value}]
    return items


def _is_item_or_message(value: Any) -> bool:
    return is_item(value) or (isinstance(value, dict) and "role" in value and "content" in value)


def _functions(value: Any, remarks: Remarks) -> list[Object]:
    """Returns the functions that one entry of `tools` defines, in the form that chat completions give them."""
    tool = as_object(value, "a tool", "bad_tools")
    kind = tool.get("type") or "function"
    if tool.get("function") or tool.get("input_schema"):
        return [tool]
    if kind == "function":
        return [function_tool(without(tool, "type"), decoded(tool.get("parameters")))]
    if kind == "custom":
        return [function_tool(without(tool, "type", "format"), _FREE_TEXT)]
    if kind == "namespace":
        return [function for member in as_list(tool.get("tools")) for function in _functions(member, remarks)]
    remarks.add(BUILT_IN_TOOL, str(kind), tool)
    return []
