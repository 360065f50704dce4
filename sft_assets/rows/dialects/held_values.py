"""Tell whether a value of a stored row is in the conversation that was read from it."""

import json
from functools import cached_property
from typing import Any

import msgspec

from sft_assets.rows.conversation import Conversation

# What these hold may be joined to other text, so that it is only a piece of a message.
_TEXT_KEYS = frozenset({"text", "content", "value", "parts", "thinking", "reasoning", "refusal", "summary"})
# A shorter text may be found in a conversation by chance.
_DISTINCTIVE_LENGTH = 16
CONTAINERS = (dict, list)
to_json = msgspec.json.Encoder(enc_hook=str).encode


class HeldValues:
    """All that a conversation holds, in forms that a row's values can be looked up in."""

    def __init__(self, conversation: Conversation) -> None:
        self.texts: set[str] = set()
        self._data: list[Any] = [*conversation.tools, *conversation.template_args.values()]
        for message in conversation.messages:
            self.texts.update((message.content, message.reasoning, message.functions, message.function_calls))
            for call in message.tool_calls:
                self.texts.add(call.name)
                if isinstance(call.arguments, str):
                    self.texts.add(call.arguments)
                else:
                    self._data.append(call.arguments)
        if conversation.set_aside:
            self.texts.update(item for item in conversation.set_aside if isinstance(item, str))
        self._template_args = conversation.template_args
        self._messages = conversation.messages
        self._last_found = 0
        self._objects = {id(own): own for own in (*self._data, *conversation.set_aside) if isinstance(own, CONTAINERS)}
        self._outlines = set(map(_outline, self._objects.values()))

    @cached_property
    def _objects_as_json(self) -> set[bytes]:
        return set(map(to_json, self._objects.values()))

    @cached_property
    def has_context(self) -> bool:
        """Whether any answer, or a part of one, is kept out of the loss."""
        return any(own.role == "assistant" and (own.untrained or not own.trainable) for own in self._messages)

    @cached_property
    def _everything(self) -> str:
        data = json.dumps([self._data, self._template_args], ensure_ascii=False, default=str)
        contents = dict.fromkeys(text for own in self._messages for text in (own.reasoning, own.content))
        return "\n".join(["", *contents, *(self.texts - contents.keys()), data])

    def _contains(self, text: str) -> bool:
        """Tells whether a text is in `_everything`. Pieces come in order, so it looks on from the last one first."""
        found = self._everything.find(text, self._last_found)
        if found < 0:
            found = self._everything.find(text, 0, self._last_found + len(text))
        if found >= 0:
            self._last_found = found
        return found >= 0

    def has_object(self, value: dict[Any, Any] | list[Any]) -> bool:
        """Tells whether this is a tool, a call's arguments or the like, which a template is handed whole."""
        if id(value) in self._objects:
            return True
        return _outline(value) in self._outlines and to_json(value) in self._objects_as_json

    def has_piece(self, key: str, value: Any) -> bool:
        """Tells whether a value is part of a longer text, or of data that was written as JSON."""
        everything, text = self._everything, str(value).strip()
        is_sure = key in _TEXT_KEYS or len(text) >= _DISTINCTIVE_LENGTH
        if self._contains(text if is_sure else f"\n{text}\n"):
            return True
        as_json = json.dumps(value, ensure_ascii=False, default=str)
        return (is_sure or f'"{key}"' in everything) and self._contains(as_json)


def _outline(value: dict[Any, Any] | list[Any]) -> tuple[int, Any]:
    """Returns what tells most objects apart at a glance: the size and the first key."""
    return len(value), next(iter(value), None) if isinstance(value, dict) else None
