"""A row's texts as people wrote them: by role, and without the tags that some dialects put round them."""

import json
import re
from collections.abc import Iterator
from typing import Literal

import msgspec

from sft_assets.rows.conversation import Conversation, Message
from sft_assets.rows.identity import canonical_json

# `tools` is the tool list, `tool` a tool's result, and `text` a document. `bad_vote` is a mark, and has no text.
TextRole = Literal["system", "tools", "user", "assistant", "reasoning", "tool_call", "tool", "text", "bad_vote"]
RoleText = tuple[TextRole, str]

_TOOL_LISTS = ("tools", "xml_tools", "python_tools")  # among a row's template arguments
_as_json = msgspec.json.Encoder(enc_hook=str).encode
_RESULT_TAG = re.compile(r"</?tool_response>")
_JSON_ESCAPES = re.compile(r'(?:\\(?:u[0-9a-fA-F]{4}|[\\"/bfnrt]))+')


def conversation_texts(conversation: Conversation) -> list[RoleText]:
    """Returns all that a conversation says, in order. None of the texts is empty."""
    texts: list[RoleText] = [("tools", _as_json(tool).decode()) for tool in conversation.tools]
    if conversation.template_args:
        texts += _argument_texts(conversation)
    for message in conversation.messages:
        has_more = message.reasoning or message.tool_calls or message.functions or message.function_calls
        if has_more or "<" in message.content:
            texts += _message_texts(message)
        else:  # nearly every message
            texts.append((message.role, message.content))
    return [(role, _unescaped(text) if _is_escaped(role, text) else text) for role, text in texts if text]


def split_reasoning(content: str) -> tuple[str, str, str, str]:
    """Splits content into the opening tag, the reasoning, the closing tag and the answer.

    Either tag may be missing.
    """
    before, closing, after = content.partition("</think>")
    space, opening, reasoning = before.partition("<think>")
    if opening and not space.strip():
        return space + opening, reasoning, closing, after
    if closing and not opening:
        return "", before, closing, after
    return "", "", "", content


def split_tagged(text: str, tag: str) -> tuple[str, list[str]]:
    """Returns the text that is outside each `<tag>…</tag>`, and the texts inside that are not blank."""
    *closed, last = text.split(f"</{tag}>")
    outside, inside = [], []
    for piece in closed:
        before, opening, body = piece.rpartition(f"<{tag}>")
        outside.append(before if opening else body)
        if opening and body.strip():
            inside.append(body.strip())
    return ("".join([*outside, last]).strip() if closed else text), inside


def _is_escaped(role: TextRole, text: str) -> bool:
    is_json = role == "tool_call" or (role == "tool" and text.startswith(("{", "[", '"')))
    return is_json and "\\" in text


def _unescaped(code: str) -> str:
    r"""Returns JSON with characters in place of its escapes, since `\n` joins two words and `\u4e2d` hides one."""
    text = _JSON_ESCAPES.sub(lambda escapes: json.loads(f'"{escapes[0]}"'), code)
    return text.encode(errors="replace").decode()  # half a surrogate pair can't be shown


def _argument_texts(conversation: Conversation) -> Iterator[RoleText]:
    for key, value in conversation.template_args.items():
        if key == "custom_instructions" and isinstance(value, str):
            yield "system", value
        elif key in _TOOL_LISTS and value:
            yield "tools", _as_json(value).decode()
        elif key == "documents" and isinstance(value, list):
            for document in value:
                fields = document.values() if isinstance(document, dict) else [document]
                yield from (("user", field) for field in fields if isinstance(field, str))


def _message_texts(message: Message) -> Iterator[RoleText]:
    role, content = message.role, message.content
    yield "tools", message.functions
    if role == "assistant":
        yield from _answer_texts(message)
    elif role == "system":
        prompt, tool_lists = split_tagged(content, "tools")
        yield "system", prompt
        yield from (("tools", tools) for tools in tool_lists)
    elif content.startswith("<tool_response>"):
        yield "tool", _RESULT_TAG.sub("", content).strip()
    else:
        yield role, content


def _answer_texts(message: Message) -> Iterator[RoleText]:
    opening, reasoning, closing, answer = split_reasoning(message.content)
    answer, inline_calls = split_tagged(answer.lstrip() if opening or closing else answer, "tool_call")
    yield "reasoning", message.reasoning
    yield "reasoning", reasoning.strip()
    yield "assistant", answer
    yield from (("tool_call", call) for call in inline_calls)
    for call in message.tool_calls:
        yield "tool_call", f"{call.name} {canonical_json(call.arguments).decode()}"
    yield "tool_call", message.function_calls
