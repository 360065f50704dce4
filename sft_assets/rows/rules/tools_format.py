"""`tools_format: openai`: every tool as `{"type": "function", "function": {"name", "description", "parameters"}}`."""

import json
from typing import Any

from msgspec.structs import replace

from sft_assets.rows.conversation import Conversation, Message
from sft_assets.rows.dialects.fields import from_json
from sft_assets.rows.dialects.tools import read_tools
from sft_assets.rows.rules.base import Outcome, Rule

Tool = dict[str, Any]

_FIRST_KEYS = ("name", "description", "parameters")
_JSON_TYPES = {"str": "string", "int": "integer", "float": "number", "bool": "boolean", "dict": "object"}
_JSON_TYPES |= dict.fromkeys(("list", "tuple", "set"), "array")


class OpenAITools(Rule):
    names = ("tools_format",)

    def apply(self, value: Conversation) -> Outcome | None:
        arguments = value.template_args
        if not (value.tools or arguments.get("tools") or any(message.functions for message in value.messages)):
            return None
        if arguments.get("tools"):
            arguments = arguments | {"tools": list(map(_as_openai, read_tools(arguments["tools"])))}
        messages = list(map(_with_functions_as_openai, value.messages))
        edited = replace(value, tools=list(map(_as_openai, value.tools)), template_args=arguments, messages=messages)
        is_same = messages == value.messages and _written(edited) == _written(value)
        return None if is_same else Outcome(edited, edits=self.names)


def _written(conversation: Conversation) -> str:
    """Returns the tool lists as text, in which the order of keys shows."""
    return repr([conversation.tools, conversation.template_args.get("tools")])


def _with_functions_as_openai(message: Message) -> Message:
    if not (tools := read_tools(message.functions)):
        return message
    return replace(message, functions=json.dumps(list(map(_as_openai, tools)), ensure_ascii=False))


def _as_openai(tool: Tool) -> Tool:
    """Returns a tool in OpenAI's notation, with all of its keys. One that is no function, such as a search, stays."""
    if isinstance(tool.get("function"), dict):
        function, others = tool["function"], {key: own for key, own in tool.items() if key not in ("type", "function")}
    elif tool.get("type") in (None, "function") and "name" in tool:
        function, others = {key: value for key, value in tool.items() if key != "type"}, {}
    else:
        return tool
    function = {key: function[key] for key in _FIRST_KEYS if key in function} | function
    if "parameters" in function:
        function["parameters"] = _as_schema(from_json(function["parameters"], "a tool's `parameters`", "bad_tools"))
    return {"type": "function", "function": function, **others}


def _as_schema(parameters: Any) -> Any:
    """Returns xLAM's parameters, which are a bare mapping from name to description, as JSON Schema."""
    if not (isinstance(parameters, dict) and parameters and all(map(_is_parameter, parameters.values()))):
        return parameters
    properties, required = {}, []
    for name, parameter in parameters.items():
        spelled, _, remark = parameter["type"].partition(", optional")[0].partition(", default")
        properties[name] = parameter | ({} if remark else _json_type(spelled.strip()))
        if spelled == parameter["type"] and "default" not in parameter and parameter.get("required") is not False:
            required.append(name)
    return {"type": "object", "properties": properties, "required": required}


def _is_parameter(value: Any) -> bool:
    return isinstance(value, dict) and isinstance(value.get("type"), str)


def _json_type(spelled: str) -> dict[str, Any]:
    """Returns the schema of a type in Python's words, such as `List[int]`. One that JSON lacks stays as it is spelt."""
    outer, _, inner = spelled.removesuffix("]").partition("[")
    if outer.lower() in _JSON_TYPES and not inner:
        return {"type": _JSON_TYPES[outer.lower()]}
    return {"type": "array", "items": _json_type(inner)} if outer.lower() == "list" else {"type": spelled}
