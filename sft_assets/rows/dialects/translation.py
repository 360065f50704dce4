"""What the dialects that translate a provider's notation into OpenAI's have in common."""

from dataclasses import dataclass, field
from itertools import groupby
from typing import Any

from msgspec.structs import replace

from sft_assets.core.errors import RowRejected
from sft_assets.core.notes import Note, ignorable
from sft_assets.recipe.source import ChatOptions
from sft_assets.rows.conversation import Conversation, Message
from sft_assets.rows.dialects.messages import read_messages
from sft_assets.rows.dialects.nested import Object
from sft_assets.rows.dialects.pieces import as_piece, join

HIDDEN_REASONING = ignorable(
    "hidden_reasoning", "the reasoning in {subject} is encrypted, so it is not trained", "No key can read it."
)
BUILT_IN_TOOL = ignorable("built_in_tool", "the provider's own tool {subject} has no definition, so it is not listed")
STORED_CONTEXT = ignorable(
    "stored_context",
    "{subject} points to context that the provider stored, so the answer is trained without it",
    "No key can fetch it.",
)
UNFINISHED_ANSWER = ignorable(
    "unfinished_answer",
    "{subject} says that the answer was cut off, yet it is trained as a whole one",
    "No key leaves such rows out.",
)
OTHER_ANSWERS = ignorable("other_answers", "only the best of the {subject} is trained, or else the first")
OTHER_EVENTS = ignorable("other_events", "the log's events of the kind {subject} are not trained")


@dataclass
class Remarks:
    """The notes on one row, and the objects in it that were passed over."""

    notes: dict[Note, None] = field(default_factory=dict)
    set_aside: list[Any] = field(default_factory=list)

    def add(self, note: Note, subject: str, *passed_over: Any) -> None:
        self.notes[note.about(subject)] = None
        self.set_aside += passed_over

    def attach(self, conversation: Conversation) -> Conversation:
        notes, set_aside = (*conversation.notes, *self.notes), (*conversation.set_aside, *self.set_aside)
        return replace(conversation, notes=notes, set_aside=set_aside)


def function_tool(definition: Object, parameters: Any) -> Object:
    """Returns a function's definition as an OpenAI tool, with the keys in OpenAI's order."""
    if not isinstance(definition.get("name"), str):
        raise RowRejected("bad_tools", f"a tool needs a name: {definition!r:.80}")
    function = {"name": None, "description": None, "parameters": None} | definition | {"parameters": parameters}
    return {"type": "function", "function": {key: value for key, value in function.items() if value is not None}}


def call_turn(call_id: Any, name: Any, arguments: Any) -> Object:
    call = {"type": "function", "function": {"name": name, "arguments": arguments}}
    return {"role": "assistant", "content": "", "tool_calls": [{"id": call_id, **call} if call_id else call]}


def result_turn(call_id: Any, content: Any, name: Any = None) -> Object:
    turn = {"role": "tool", "content": content, "tool_call_id": call_id, "name": name}
    return {key: value for key, value in turn.items() if value is not None}


def spoken_turn(fields: Object, where: str) -> Object:
    """Returns a turn that must have a role and a content. Rejects it otherwise: these notations fix their keys."""
    for key in ("role", "content"):
        if fields.get(key) is None and not (key == "content" and fields.get("tool_calls")):
            raise RowRejected("bad_message", f"{where} has no {key}")
    return fields


def read_translated(turns: list[Object], options: ChatOptions, separator: str | None = None) -> list[Message]:
    """Reads turns in OpenAI's form. With a separator, answers that follow each other are joined into one."""
    if options.role_field or options.content_field:  # they name keys of the row as it was stored
        options = options.model_copy(update={"role_field": None, "content_field": None})
    messages = read_messages(turns, options)
    if separator is None:
        return messages
    joined: list[Message] = []
    for role, group in groupby(messages, lambda message: message.role):
        run = list(group)
        joined += [join([replace(as_piece(answer), gap=separator) for answer in run])] if role == "assistant" else run
    return joined


def with_response(request: list[Message], response: list[Message]) -> list[Message]:
    """Returns a request's messages as context for its response. Without one, the request must end in an answer."""
    if response:
        return [replace(message, trainable=False) for message in request] + response
    if not request or request[-1].role != "assistant":
        raise RowRejected("no_answer", "the row has a request and no response to it")
    return request
