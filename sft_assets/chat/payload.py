"""A conversation as the variables that a template reads, in the notation that this template knows."""

import json
from dataclasses import dataclass
from typing import Any

from sft_assets.chat.conversation import Conversation, Message, ToolCall
from sft_assets.chat.dialects.tools import arguments_of, format_python_calls, parse_python_calls, read_tools
from sft_assets.chat.marks import NoMarks
from sft_assets.segments import Kind

KIND_OF_ROLE = {"system": Kind.system, "user": Kind.user, "tool": Kind.tool_result}
# A row's template arguments may not replace these.
_OURS = ("messages", "tools", "add_generation_prompt")


@dataclass(frozen=True)
class Notation:
    """Templates disagree on how they want the same facts. `notation.py` finds out by trying."""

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


def to_variables(conversation: Conversation, notation: Notation, marks: NoMarks) -> dict[str, Any]:
    messages = [_message(message, turn, notation, marks) for turn, message in enumerate(conversation.messages)]
    variables: dict[str, Any] = {"messages": messages}
    tools = conversation.tools
    if arguments := conversation.template_args:
        tools = tools or read_tools(arguments.get("tools"))
        for key, value in arguments.items():
            if key not in _OURS and value is not None:
                variables[key] = _argument(key, value, marks)
    for message in conversation.messages:
        if message.functions and not notation.reads_functions:
            tools = tools + [tool for tool in read_tools(message.functions) if tool not in tools]
    if tools and notation.reads_functions and not notation.reads_tools:
        listed = json.dumps(tools, ensure_ascii=False)
        messages[0]["functions"] = messages[0].get("functions", "") + marks.text(listed, 0, Kind.markup, "tools")
    elif tools:
        variables["tools"] = [_tool(tool, notation, marks) for tool in tools]
    return variables


def _message(message: Message, turn: int, notation: Notation, marks: NoMarks) -> dict[str, Any]:
    role, content = message.role, message.content
    fields: dict[str, Any] = {"role": role}
    if role == "assistant":
        if message.reasoning:
            reasoning = marks.text(message.reasoning, turn, Kind.reasoning, "reasoning")
            fields["reasoning_content"] = fields["thinking"] = reasoning
        fields["content"] = marks.answer(content, turn)
        if message.tool_calls or message.function_calls:
            fields |= _calls(message, turn, notation, marks)
    else:
        if role == "tool":
            fields["role"] = notation.tool_role
            if notation.wraps_results and content.startswith("<tool_response>") and "</tool_response>" in content[-20:]:
                content = content.removeprefix("<tool_response>").rstrip().removesuffix("</tool_response>").strip("\n")
        elif message.role_name == "developer" and notation.knows_developer:
            fields["role"] = "developer"
        if role == "user" and content.startswith("<tool_response>") and content.endswith("</tool_response>"):
            inner = marks.text(
                content[len("<tool_response>") : -len("</tool_response>")], turn, Kind.tool_result, "message"
            )
            fields["content"] = f"<tool_response>{inner}</tool_response>"  # templates look for these tags
        else:
            fields["content"] = marks.text(content, turn, KIND_OF_ROLE[role], "message")
    if message.functions and notation.reads_functions:
        fields["functions"] = marks.text(message.functions, turn, Kind.markup, "tools")
    return {**fields, **marks.data(message.extra)} if message.extra else fields


def _calls(message: Message, turn: int, notation: Notation, marks: NoMarks) -> dict[str, Any]:
    calls, text = message.tool_calls, message.function_calls
    if notation.reads_function_calls and (text or not notation.reads_tool_calls):
        text = "\n".join(filter(None, [text, format_python_calls(calls)]))
        return {"function_calls": marks.text(text, turn, Kind.tool_call, "tool_call")}
    calls += parse_python_calls(text) if text else ()
    fields: dict[str, Any] = {"tool_calls": [_call(call, turn, notation, marks) for call in calls]}
    return fields if message.content else {**fields, "content": notation.empty_content}


def _call(call: ToolCall, turn: int, notation: Notation, marks: NoMarks) -> dict[str, Any]:
    arguments = call.arguments
    if isinstance(arguments, dict) and not notation.reads_object_arguments:
        arguments = json.dumps(arguments, ensure_ascii=False)
    elif isinstance(arguments, str) and not notation.reads_string_arguments:
        arguments = arguments_of(call)
    envelope = marks.data({key: value for key, value in call.envelope.items() if key != "function"})
    function = dict.fromkeys(key for key in call.envelope.get("function", ()) if key in ("name", "arguments"))
    function |= {"name": marks.text(call.name, turn, Kind.tool_call, "tool_call"), "arguments": marks.data(arguments)}
    return {**call.envelope, "type": "function", **envelope, "function": function}


def _tool(tool: dict[str, Any], notation: Notation, marks: NoMarks) -> dict[str, Any]:
    if isinstance(tool.get("function"), dict):
        return {key: _named(value, marks) if key == "function" else marks.data(value) for key, value in tool.items()}
    function = _named(tool, marks)
    return {"type": "function", "function": function} if notation.needs_tool_envelope else function


def _named(function: dict[str, Any], marks: NoMarks) -> dict[str, Any]:
    """Marking the name is enough to see that a tool was listed."""
    key = "name" if isinstance(function.get("name"), str) else "type"
    marked: dict[str, Any] = marks.data(function)
    if isinstance(function.get(key), str):
        marked = {**marked, key: marks.text(function[key], 0, Kind.markup, "tools")}
    return marked


def _document(document: Any, marks: NoMarks) -> Any:
    marked = marks.data(document)
    key = next(
        (key for key in ("text", "content") if isinstance(document, dict) and isinstance(document.get(key), str)), None
    )
    return {**marked, key: marks.text(document[key], 0, Kind.markup, "documents")} if key else marked


def _argument(key: str, value: Any, marks: NoMarks) -> Any:
    """smoltalk2 keeps a row's system prompt and tools among its template arguments: they must not get lost."""
    if key == "custom_instructions" and isinstance(value, str):
        return marks.text(value, 0, Kind.markup, "message")
    if key == "documents" and isinstance(value, list):
        return [_document(document, marks) for document in value]
    if key in ("xml_tools", "python_tools") and isinstance(value, list):
        return [
            marks.text(tool, 0, Kind.markup, "tools") if isinstance(tool, str) else marks.data(tool) for tool in value
        ]
    return marks.data(value)
