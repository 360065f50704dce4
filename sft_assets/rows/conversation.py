"""The one type that every dialect becomes."""

from typing import Any

import msgspec

from sft_assets.core.notes import Note
from sft_assets.recipe.source import Role


class ToolCall(msgspec.Struct, frozen=True):
    name: str
    arguments: dict[str, Any] | str  # as the row gave them
    envelope: dict[str, Any] = {}  # the call in OpenAI's form, for its id and its key order


class Message(msgspec.Struct, frozen=True):
    role: Role
    content: str = ""
    reasoning: str = ""  # when it was given apart; inline <think> stays in `content`
    tool_calls: tuple[ToolCall, ...] = ()
    trainable: bool = True
    role_name: str = ""  # as the row gave it under `role`, such as `developer` or `environment`
    # Dolci's tool list and calls, kept as text for the templates that read them so.
    functions: str = ""
    function_calls: str = ""
    extra: dict[str, Any] | None = None  # `name`, `tool_call_id` and the like
    untrained: tuple[tuple[int, int], ...] = ()  # the spans of an answer's `content` that are only context


class UnusedField(msgspec.Struct, frozen=True):
    """A key of a message, or of one of its parts, whose value the dialect took nothing from."""

    name: str
    value: Any


class Conversation(msgspec.Struct, frozen=True):
    messages: list[Message]
    tools: list[dict[str, Any]] = []
    template_args: dict[str, Any] = {}
    templated: bool = True  # false for a prompt and a completion that are simply joined
    notes: tuple[Note, ...] = ()
    # Objects of the row that the dialect passes over on purpose. It has a note on them, so no other names their keys.
    set_aside: tuple[Any, ...] = ()
    unused: tuple[UnusedField, ...] = ()  # `to_conversation` finds these, whatever the dialect
    awaits_answer: bool = False  # it is rendered with the generation prompt
