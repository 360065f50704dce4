"""Turn a conversation into the variables that a template reads, in the notation that it knows."""

import json
from collections import defaultdict
from dataclasses import dataclass
from typing import Any

from sft_assets.chat.template.sentinels import VERBATIM, TextHook
from sft_assets.core.segments import SegmentKind
from sft_assets.rows.conversation import Conversation, Message, ToolCall
from sft_assets.rows.dialects.tools import arguments_of, format_python_calls, parse_python_calls, read_tools

SEGMENT_KIND_BY_ROLE = {"system": SegmentKind.system, "user": SegmentKind.user, "tool": SegmentKind.tool_result}
# A row's template arguments may not replace these.
_RESERVED_VARIABLES = ("messages", "tools", "add_generation_prompt")
_RESULT_OPEN, _RESULT_CLOSE = "<tool_response>", "</tool_response>"


@dataclass(frozen=True)
class Notation:
    """How one template wants roles, tools, calls and results written. `learn_notation` finds out."""

    tool_role: str = "tool"
    knows_developer: bool = False
    wraps_results: bool = False  # in <tool_response>, which Hermes has done already
    reads_tools: bool = True
    reads_functions: bool = False
    reads_tool_calls: bool = True
    reads_function_calls: bool = False
    reads_object_arguments: bool = True
    reads_string_arguments: bool = False
    empty_content: str | None = ""  # beside tool calls
    needs_tool_envelope: bool = False  # {"type": "function", "function": {...}}
    needs_tools: bool = False  # it fails without a tool list
    reasoning_keys: tuple[str, ...] = ("reasoning_content", "thinking")
    system_joiner: str | None = None  # if the system prompt has to be put into the last question


def to_variables(conversation: Conversation, notation: Notation, hook: TextHook = VERBATIM) -> dict[str, Any]:
    """Returns `messages`, any `tools` and the row's template arguments, with their text passed through `hook`."""
    messages = [_message(message, turn, notation, hook) for turn, message in enumerate(conversation.messages)]
    if notation.system_joiner is not None:
        messages = _with_system_in_last_question(messages, notation.system_joiner)
    variables: dict[str, Any] = {"messages": messages}
    if conversation.awaits_answer:
        variables["add_generation_prompt"] = True
    tools = conversation.tools
    if arguments := conversation.template_args:
        tools = tools or read_tools(arguments.get("tools"))
        for key, value in arguments.items():
            if key not in _RESERVED_VARIABLES and value is not None:
                variables[key] = _template_argument(key, value, hook)
    if not notation.reads_functions:
        tools = _with_listed_functions(tools, conversation.messages)
    if tools and notation.reads_functions and not notation.reads_tools:
        listed = hook.text(json.dumps(tools, ensure_ascii=False), 0, SegmentKind.markup, "tools")
        messages[0]["functions"] = messages[0].get("functions", "") + listed
    elif tools:
        variables["tools"] = [hook.tool(_in_envelope(tool, notation)) for tool in tools]
    return variables


def _with_listed_functions(tools: list[dict[str, Any]], messages: list[Message]) -> list[dict[str, Any]]:
    """Returns the tools, and after them those that each message lists for the first time."""
    listings = [message.functions for message in messages if message.functions]
    if not listings:
        return tools
    tools = list(tools)
    known: defaultdict[str, list[dict[str, Any]]] = defaultdict(list)  # by name, so that few are compared
    for tool in tools:
        known[_name_of(tool)].append(tool)
    for listing in listings:
        for tool in [own for own in read_tools(listing) if own not in known[_name_of(own)]]:
            known[_name_of(tool)].append(tool)
            tools.append(tool)
    return tools


def _name_of(tool: dict[str, Any]) -> str:
    return str((tool["function"] if isinstance(tool.get("function"), dict) else tool).get("name"))


def switches_of(arguments: dict[str, Any]) -> dict[str, Any]:
    """Returns those of a row's template arguments that may change the layout: all but its own text and tools."""
    passed_over = (*_RESERVED_VARIABLES, "custom_instructions", "documents", "xml_tools", "python_tools")
    return {key: value for key, value in arguments.items() if key not in passed_over and value is not None}


def _with_system_in_last_question(messages: list[dict[str, Any]], joiner: str) -> list[dict[str, Any]]:
    """Moves the system prompt to where the template had it when the last question was asked."""
    system, *rest = messages
    questions = [message for message in rest if message["role"] == "user"]
    if system["role"] != "system" or not questions or rest[-1] is questions[-1]:
        return messages
    questions[-1]["content"] = system["content"] + joiner + questions[-1]["content"]
    return rest


def _message(message: Message, turn: int, notation: Notation, hook: TextHook) -> dict[str, Any]:
    role, content = message.role, message.content
    entry: dict[str, Any] = {"role": role}
    if role == "assistant":
        if message.reasoning:
            reasoning = hook.text(message.reasoning, turn, SegmentKind.reasoning, "reasoning")
            entry |= dict.fromkeys(notation.reasoning_keys, reasoning)
        entry["content"] = hook.answer(content, turn)
        if message.tool_calls or message.function_calls:
            entry |= _calls(message, turn, notation, hook)
    elif role == "tool":
        entry["role"] = notation.tool_role
        if notation.wraps_results:
            content = _without_result_tags(content)
        entry["content"] = hook.text(content, turn, SegmentKind.tool_result, "message")
    else:
        if message.role_name == "developer" and notation.knows_developer:
            entry["role"] = "developer"
        if role == "user" and content.startswith(_RESULT_OPEN) and content.endswith(_RESULT_CLOSE):
            # The tags stay outside the sentinels, because templates look for them.
            result = content.removeprefix(_RESULT_OPEN).removesuffix(_RESULT_CLOSE)
            result = hook.text(result, turn, SegmentKind.tool_result, "message")
            entry["content"] = _RESULT_OPEN + result + _RESULT_CLOSE
        else:
            entry["content"] = hook.text(content, turn, SEGMENT_KIND_BY_ROLE[role], "message")
    if message.functions and notation.reads_functions:
        entry["functions"] = hook.text(message.functions, turn, SegmentKind.markup, "tools")
    if message.extra:
        entry |= hook.data(message.extra)
    return entry


def _without_result_tags(content: str) -> str:
    if content.startswith(_RESULT_OPEN) and _RESULT_CLOSE in content[-20:]:
        return content.removeprefix(_RESULT_OPEN).rstrip().removesuffix(_RESULT_CLOSE).strip("\n")
    return content


def _calls(message: Message, turn: int, notation: Notation, hook: TextHook) -> dict[str, Any]:
    """Returns the keys that a message's calls add to its entry: as Python text, or as OpenAI's objects."""
    calls, text = message.tool_calls, message.function_calls
    if notation.reads_function_calls and (text or not notation.reads_tool_calls):
        text = "\n".join(filter(None, [text, format_python_calls(calls)]))
        return {"function_calls": hook.text(text, turn, SegmentKind.tool_call, "tool_call")}
    if text:
        calls += parse_python_calls(text)
    entry: dict[str, Any] = {"tool_calls": [_call(call, turn, notation, hook) for call in calls]}
    if not message.content:
        entry["content"] = notation.empty_content
    return entry


def _call(call: ToolCall, turn: int, notation: Notation, hook: TextHook) -> dict[str, Any]:
    arguments = call.arguments
    if isinstance(arguments, dict) and not notation.reads_object_arguments:
        arguments = json.dumps(arguments, ensure_ascii=False)
    elif isinstance(arguments, str) and not notation.reads_string_arguments:
        arguments = arguments_of(call)
    envelope = hook.data({key: value for key, value in call.envelope.items() if key != "function"})
    # The keys keep the row's order, which `tojson` shows.
    function = dict.fromkeys(key for key in call.envelope.get("function", ()) if key in ("name", "arguments"))
    function |= {
        "name": hook.call_name(call.name, turn),
        "arguments": hook.arguments(arguments),
    }
    return {**call.envelope, "type": "function", **envelope, "function": function}


def _in_envelope(tool: dict[str, Any], notation: Notation) -> dict[str, Any]:
    if notation.needs_tool_envelope and not isinstance(tool.get("function"), dict):
        return {"type": "function", "function": tool}
    return tool


def _document(document: Any, hook: TextHook) -> Any:
    hooked = hook.data(document)
    if isinstance(document, dict):
        for key in ("text", "content"):
            if isinstance(document.get(key), str):
                return {**hooked, key: hook.text(document[key], 0, SegmentKind.markup, "documents")}
    return hooked


def _template_argument(key: str, value: Any, hook: TextHook) -> Any:
    """Passes one of the row's template arguments through the hook.

    smoltalk2 keeps a row's system prompt and tools among them, and a template must not drop those.
    """
    if key == "custom_instructions" and isinstance(value, str):
        return hook.text(value, 0, SegmentKind.markup, "message")
    if key == "documents" and isinstance(value, list):
        return [_document(document, hook) for document in value]
    if key in ("xml_tools", "python_tools") and isinstance(value, list):
        return [
            hook.text(tool, 0, SegmentKind.markup, "tools") if isinstance(tool, str) else hook.data(tool)
            for tool in value
        ]
    return hook.data(value)
