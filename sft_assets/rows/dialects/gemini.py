"""Gemini and Vertex AI: `contents` of parts, alone or as a request with its response."""

from typing import Any

from sft_assets.core.errors import RowRejected
from sft_assets.recipe.source import ChatOptions
from sft_assets.rows.conversation import Conversation, Message
from sft_assets.rows.dialects.fields import Row, as_json_text, first_present, without
from sft_assets.rows.dialects.messages import with_context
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
    OTHER_ANSWERS,
    STORED_CONTEXT,
    UNFINISHED_ANSWER,
    Remarks,
    call_turn,
    function_tool,
    read_translated,
    result_turn,
    with_response,
)

BOOKKEEPING = frozenset(
    {"thought", "thought_signature", "finish_reason", "avg_logprobs", "logprobs_result", "safety_ratings"}
    | {"token_count", "usage_metadata", "model_version"}
)
_CONTENT_KEYS = {"parts", "role", "text"}
_SCHEMA_KEYS = ("parameters", "parameters_json_schema")


def matches(row: Row, options: ChatOptions) -> bool:
    if "contents" not in row and "request" not in row:
        return False
    request = row if column(row, "contents") else peek(row.get("request"))
    contents = as_list(request.get("contents"))
    # Corpora keep plain text under `contents` too, so text alone is not enough.
    has_parts = any(isinstance(content, dict) and "parts" in content for content in contents)
    has_candidates = bool(row.get("candidates")) and "content" in peek(next(iter(as_list(row["candidates"])), None))
    is_gemini = has_parts or (bool(contents) and (has_candidates or "candidates" in peek(row.get("response"))))
    return is_gemini and not turns_are_elsewhere(row, options, "contents", "request")


def read(row: Row, options: ChatOptions) -> Conversation:
    request = row if column(row, "contents") else fields_of(row.get("request"), "`request`")
    settings = fields_of(peek(request.get("config")), "`config`") | _filled(request)  # the SDK has a `config`
    if settings.get("completions"):
        raise RowRejected("preference_pair", "scored `completions` aren't read. A `transform` can make a pair of them.")
    remarks = Remarks()
    if column(settings, "cached_content"):
        remarks.add(STORED_CONTEXT, "cachedContent")

    system = column(settings, "system_instruction")
    messages = _read_contents([{"role": "system", "parts": _system_parts(system)}], options) if system else []
    messages += _read_contents(_as_contents(request["contents"]), options)
    response = fields_of(peek(row.get("response")), "`response`") or row
    if "candidates" in response or request is not row:
        messages = with_response(messages, _read_contents(_first_candidate(response, remarks), options))
    tools = [function for tool in as_list(settings.get("tools")) for function in _functions(tool, remarks)]
    return remarks.attach(with_context(_in_order_of_calls(messages), request | {"tools": tools}))


def _filled(fields: Object) -> Object:
    return {key: value for key, value in fields.items() if value is not None}


def _system_parts(system: Any) -> list[Any]:
    """Returns the parts of an instruction, which may be text, a part, a content or a list of those."""
    return [part for content in _as_contents(system) for part in as_list(content["parts"])]


def _as_contents(value: Any) -> list[Object]:
    """Returns a list of contents. As in the SDK, bare texts and parts that follow each other make one."""
    contents: list[Object] = []
    bare_parts: list[Any] | None = None
    for item in _parts(value):
        if isinstance(item, dict) and (item.get("parts") is not None or item.get("role") is not None):
            contents.append({"parts": None} | item)
            bare_parts = None
        elif bare_parts is None:
            bare_parts = [item]
            contents.append({"parts": bare_parts})
        else:
            bare_parts.append(item)
    return contents


def _parts(value: Any) -> list[Any]:
    """Returns a list of parts or contents. A string is text, unless it is the JSON of those."""
    items = as_list(value)
    if isinstance(value, str) and not all(_CONTENT_KEYS & peek(item).keys() for item in items):
        return [value]
    return items


def _first_candidate(response: Object, remarks: Remarks) -> list[Object]:
    """Returns the content of a response's first candidate, in a list that is empty if there is none."""
    candidates = as_list(response.get("candidates"))
    if len(candidates) > 1:
        remarks.add(OTHER_ANSWERS, "candidates", *candidates[1:])
    candidate = fields_of(candidates[0], "a candidate") if candidates else {}
    if candidate.get("finish_reason", "STOP") not in ("STOP", "FINISH_REASON_UNSPECIFIED", 1):
        remarks.add(UNFINISHED_ANSWER, "finishReason")
    content = as_object(candidate.get("content"), "a candidate's content")
    return [content | {"role": "model"}] if content.get("parts") else []


def _read_contents(contents: list[Object], options: ChatOptions) -> list[Message]:
    turns = [turn for number, content in enumerate(contents, 1) for turn in _turns(content, f"content {number}")]
    return read_translated(turns, options, separator="")  # a streamed answer is stored as a content for each chunk


def _turns(content: Object, where: str) -> list[Object]:
    """Returns the turns of one content: its calls and results, and a turn for each run of its other parts."""
    parts = [_part_fields(part, where) for part in _parts(content["parts"])]
    has_calls = any("function_call" in part for part in parts)
    role = content.get("role") or ("model" if has_calls else "user")
    turns: list[Object] = []
    for part in parts:
        if "function_response" in part:
            turns.append(_result(part["function_response"], where))
        if "function_call" in part:
            call = fields_of(part["function_call"], f"a call in {where}", "bad_tool_call")
            arguments = as_object(call.get("args"), f"the `args` in {where}", "bad_tool_call")
            turn = call_turn(call.get("id"), call.get("name"), arguments)
            turns.append(without(content, "parts") | turn | {"role": role})
        if "text" in part:
            if not turns or not isinstance(turns[-1]["content"], list):
                turns.append(without(content, "parts") | {"role": role, "content": []})
            turns[-1]["content"].append(part | {"type": "thinking" if part.get("thought") else "text"})
    if not turns and not (parts and role == "model"):  # a stream's last chunk may hold only a signature
        raise RowRejected("bad_message", f"{where} has no parts that say anything")
    return turns


def _part_fields(part: Any, where: str) -> Object:
    """Returns the fields of a part that can be read, and rejects any other by name."""
    fields = {"text": part} if isinstance(part, str) else fields_of(part, f"a part of {where}", "bad_message")
    for key in ("inline_data", "file_data"):
        if key in fields:
            raise RowRejected("multimodal", f"{where} has a part of type {key}; only text is supported")
    other_keys = ", ".join(without(fields, *BOOKKEEPING))
    if other_keys and fields.keys().isdisjoint(("text", "function_call", "function_response")):
        raise RowRejected("bad_message", f"{where} has a part of the unknown type {other_keys!r:.60}")
    return fields


def _result(value: Any, where: str) -> Object:
    result = fields_of(value, f"a result in {where}", "bad_message")
    if result.get("parts"):
        raise RowRejected("multimodal", f"a result in {where} has media parts; only text is supported")
    return result_turn(result.get("id"), as_json_text(result.get("response")), result.get("name"))


def _in_order_of_calls(messages: list[Message]) -> list[Message]:
    """Puts each answer's results in the order of its calls, by name, since Gemini's calls need not have ids."""
    ordered = list(messages)
    for index, message in enumerate(messages):
        names = [call.name for call in message.tool_calls]
        place = slice(index + 1, index + 1 + len(names))
        by_name: dict[str, list[Message]] = {}
        for result in messages[place]:
            if result.role == "tool":
                by_name.setdefault(str((result.extra or {}).get("name")), []).append(result)
        matched = [by_name[name].pop(0) for name in names if by_name.get(name)]
        if len(matched) == len(names):
            ordered[place] = matched
    return ordered


def _functions(tool: Any, remarks: Remarks) -> list[Object]:
    """Returns the functions that one of Gemini's tools declares, as OpenAI's tools."""
    given = as_object(tool, "a tool", "bad_tools")
    if given.get("function") or given.get("name"):  # it is in OpenAI's form already
        return [given]
    fields = fields_of(given, "a tool", "bad_tools")
    for name, settings in without(fields, "function_declarations").items():
        if isinstance(settings, dict | list):
            remarks.add(BUILT_IN_TOOL, name, settings)
    functions = []
    for declaration in as_list(fields.get("function_declarations")):
        definition = fields_of(declaration, "a function declaration", "bad_tools")
        schema = decoded(first_present(definition, *_SCHEMA_KEYS))
        parameters = _json_schema(schema) if "parameters" in definition else schema
        functions.append(function_tool(without(definition, *_SCHEMA_KEYS), parameters))
    return functions


def _json_schema(schema: Any) -> Any:
    """Returns Gemini's `Schema` as JSON Schema: with types in lower case, and keywords in camelCase."""
    if isinstance(schema, list):
        return [_json_schema(item) for item in schema]
    if not isinstance(schema, dict):
        return schema
    converted = {}
    for key, value in _filled(schema).items():
        keyword = _camel_case(key)
        if keyword == "type" and isinstance(value, str):
            value = value.lower()
        elif keyword in ("properties", "defs", "$defs") and isinstance(value, dict):
            value = {name: _json_schema(item) for name, item in _filled(value).items()}
        elif keyword in ("items", "anyOf", "additionalProperties"):
            value = _json_schema(value)
        converted[keyword] = value
    return converted


def _camel_case(key: str) -> str:
    first, *rest = key.split("_")
    return first + "".join(map(str.capitalize, rest))
