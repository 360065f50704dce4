"""Amazon Bedrock's Converse: messages of blocks that their key names, with a `toolConfig` and maybe a response."""

from typing import Any

from msgspec.structs import replace

from sft_assets.core.errors import RowRejected
from sft_assets.recipe.source import ChatOptions
from sft_assets.rows.conversation import Conversation
from sft_assets.rows.dialects import messages
from sft_assets.rows.dialects.fields import Row, as_json_text, lower_keys, without
from sft_assets.rows.dialects.nested import (
    Object,
    as_list,
    as_object,
    column,
    decoded,
    fields_of,
    peek,
    turns_are_elsewhere,
)
from sft_assets.rows.dialects.translation import (
    BUILT_IN_TOOL,
    HIDDEN_REASONING,
    UNFINISHED_ANSWER,
    Remarks,
    function_tool,
    with_response,
)

BOOKKEEPING = frozenset(
    {"schemaversion", "schema_version", "ttl", "qualifiers", "signature", "stop_reason", "usage", "metrics"}
)
_MEDIA = ("image", "document", "video", "audio")
_SYSTEM_BLOCKS = {"text", "guardContent", "guard_content", "cachePoint", "cache_point"}
_GOOD_ENDS = (None, "end_turn", "tool_use", "stop_sequence")


def matches(row: Row, options: ChatOptions) -> bool:
    turns = row.get("messages")
    if "toolconfig" in row or "tool_config" in row or "modelinput" in row or "request" in row:
        is_converse = _is_converse(_request(row), row)
    else:
        is_converse = _opens_with_blocks(turns)
    if not is_converse or options.role_field or options.content_field:
        return False
    return bool(turns and not options.column) or not turns_are_elsewhere(row, options, "messages")


def _opens_with_blocks(turns: Any) -> bool:
    """Tells whether the first message after any system prompt holds blocks that have no `type`."""
    if type(turns) is str and '"text"' in turns:
        turns = decoded(turns)
    if type(turns) is not list:
        return False
    for turn in turns:
        if type(turn) is not dict:
            break
        if turn.get("role") != "system":
            blocks = turn.get("content")
            return type(blocks) is list and any(map(_is_converse_block, blocks))
    return False


def _is_converse_block(block: Any) -> bool:
    return isinstance(block, dict) and block.get("type") is None


def _is_converse(request: Row, row: Row) -> bool:
    if not isinstance(turns := decoded(request.get("messages")), list):
        return False
    return bool(row.get("modelinput")) or "tools" in peek(column(request, "tool_config")) or _opens_with_blocks(turns)


def _request(row: Row) -> Row:
    """Returns the object that holds the messages: the row, or the request inside it."""
    return row if row.get("messages") else lower_keys(peek(row.get("modelinput") or row.get("request")))


def read(row: Row, options: ChatOptions) -> Conversation:
    request, remarks = _request(row), Remarks()
    answer = _answer(row, remarks)
    turns = [_turn(turn, remarks) for turn in [*as_list(request["messages"]), *answer]]
    plain = request | {"messages": turns}
    if _are_system_blocks(system := decoded(request.get("system"))):
        plain["system"] = _blocks(system, remarks)
    if config := column(request, "tool_config"):
        plain["tools"] = as_list(request.get("tools")) + _tools(config, remarks)
    conversation = messages.read(plain, options.model_copy(update={"column": None}) if options.column else options)
    if answer or request is not row:
        split = len(conversation.messages) - len(answer)
        context, response = conversation.messages[:split], conversation.messages[split:]
        conversation = replace(conversation, messages=with_response(context, response))
    return remarks.attach(conversation)


def _are_system_blocks(value: Any) -> bool:
    """Tells blocks from a system prompt whose text happens to be JSON."""
    return isinstance(value, list) and all(_SYSTEM_BLOCKS & peek(item).keys() for item in value)


def _answer(row: Row, remarks: Remarks) -> list[Object]:
    """Returns the message of the row's response, in a list that is empty if it has none."""
    response = lower_keys(peek(row.get("modeloutput") or row.get("response"))) or row
    message = peek(peek(response.get("output")).get("message"))
    if not message and response is not row and response.get("role") == "assistant":  # a model's own notation
        message = {"role": "assistant", "content": response.get("content")}
    if message and column(response, "stop_reason") not in _GOOD_ENDS:
        remarks.add(UNFINISHED_ANSWER, "stopReason")
    return [message] if message else []


def _turn(turn: Any, remarks: Remarks) -> Any:
    """Returns a message with its blocks in Anthropic's notation. What is not Converse's is left as it is."""
    if isinstance(turn, dict) and isinstance(turn.get("content"), list):
        return turn | {"content": _blocks(turn["content"], remarks)}
    return turn


def _blocks(blocks: list[Any], remarks: Remarks) -> list[Any]:
    translated: list[Any] = []
    for block in blocks:
        translated += _translate(fields_of(block, "a block"), remarks) if _is_converse_block(block) else [block]
    return translated


def _translate(block: Object, remarks: Remarks) -> list[Object]:
    """Returns a block in Anthropic's notation, in a list that is empty if it says nothing."""
    for medium in _MEDIA:
        if medium in block:
            raise RowRejected("multimodal", f"a message has a block of type {medium}; only text is supported")
    if "tool_use" in block:
        use = fields_of(block["tool_use"], "a `toolUse`", "bad_tool_call")
        arguments = as_object(use.get("input"), "a tool's input", "bad_tool_call")
        return [{"type": "tool_use", "id": use.get("tool_use_id"), "name": use.get("name"), "input": arguments}]
    if "tool_result" in block:
        result = fields_of(block["tool_result"], "a `toolResult`", "bad_message")
        text = "".join(map(_result_text, _result_blocks(result.get("content"))))
        return [{"type": "tool_result", "tool_use_id": result.get("tool_use_id"), "content": text}]
    if "reasoning_content" in block:
        return _reasoning(block["reasoning_content"], remarks)
    if "guard_content" in block:
        guarded = fields_of(block["guard_content"], "a `guardContent`", "bad_message")
        return _translate(peek(guarded.get("text")) or guarded, remarks)
    if "citations_content" in block:
        cited = fields_of(block["citations_content"], "a `citationsContent`", "bad_message")
        return _blocks(as_list(cited.get("content")), remarks)
    if "text" in block:
        return [block | {"type": "text"}]
    return [block] if without(block, "cache_point") else []  # the reader of parts names one that it doesn't know


def _reasoning(value: Any, remarks: Remarks) -> list[Object]:
    reasoning = fields_of(value, "a `reasoningContent`", "bad_message")
    if "redacted_content" in reasoning:
        remarks.add(HIDDEN_REASONING, "redactedContent", value)
        return []
    if "reasoning_text" not in reasoning:
        raise RowRejected("bad_message", f"a `reasoningContent` has no `reasoningText`: {value!r:.60}")
    text = reasoning["reasoning_text"]
    return [{"type": "thinking", "thinking": text.get("text") if isinstance(text, dict) else text}]


def _result_blocks(content: Any) -> list[Object]:
    blocks = content if isinstance(content, list) else [content or ""]
    return [{"text": block} if isinstance(block, str) else fields_of(block, "a result's block") for block in blocks]


def _result_text(block: Object) -> str:
    for kind, value in block.items():
        if kind in _MEDIA:
            raise RowRejected("multimodal", f"a tool's result has a block of type {kind}; only text is supported")
        if kind in ("text", "json", "search_result") and block.keys().isdisjoint(_MEDIA):
            return as_json_text(value)
    if block:
        raise RowRejected("bad_message", f"a tool's result has a block of the unknown type {next(iter(block))!r:.40}")
    return ""


def _tools(config: Any, remarks: Remarks) -> list[Object]:
    tools = []
    for entry in as_list(fields_of(config, "`toolConfig`", "bad_tools").get("tools")):
        tool = fields_of(entry, "a tool", "bad_tools")
        if "tool_spec" in tool:
            definition = fields_of(tool["tool_spec"], "a `toolSpec`", "bad_tools")
            schema = as_object(definition.pop("input_schema", None), "an `inputSchema`", "bad_tools")
            tools.append(function_tool(definition, decoded(schema.get("json", schema)) or None))
        elif "system_tool" in tool:
            remarks.add(BUILT_IN_TOOL, str(peek(tool["system_tool"]).get("name")), entry)
        elif unknown := without(tool, "cache_point"):
            raise RowRejected("bad_tools", f"`toolConfig` has a tool of the unknown type {next(iter(unknown))!r:.40}")
    return tools
