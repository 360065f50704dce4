"""A prompt and its completion, as two strings or two message lists. Only the completion is trained."""

from contextlib import suppress
from typing import Any

from msgspec.structs import replace

from sft_assets.core.errors import RowRejected
from sft_assets.recipe.source import ChatOptions, Role
from sft_assets.rows.conversation import Conversation, Message
from sft_assets.rows.dialects.doubts import doubts_about_cells
from sft_assets.rows.dialects.fields import Row, as_text, from_json_or_python
from sft_assets.rows.dialects.messages import holds_turns, read_history, read_list, read_messages, with_context
from sft_assets.rows.dialects.turns import is_turn, role_of

_USUAL_COLUMNS = [("prompt", "completion"), ("input", "output")]


def matches(row: Row, options: ChatOptions) -> bool:
    return _columns(row, options) is not None


def _columns(row: Row, options: ChatOptions) -> tuple[str, str] | None:
    """Returns the names of the prompt's and the completion's columns, or None if the row lacks them."""
    candidates = _USUAL_COLUMNS
    if options.prompt and options.completion:
        candidates = [(options.prompt.lower(), options.completion.lower())]
    for prompt, completion in candidates:
        if prompt in row and completion in row:
            return prompt, completion
    return None


def read(row: Row, options: ChatOptions) -> Conversation:
    columns = _columns(row, options)
    assert columns is not None  # the row matches
    prompt, completion = (_value_of(column, row, options) for column in columns)
    prompt = _spelled_turns(prompt, options) or prompt
    if isinstance(prompt, list):  # beside a plain prompt, the text of messages may well be the answer that is meant
        completion = _spelled_turns(completion, options) or completion
    prompt_is_history = "history" in (options.prompt or "").lower()
    history = [] if prompt_is_history else read_history(row, options)
    context = [replace(message, trainable=False) for message in history + _messages(prompt, "user", options)]
    conversation = with_context(context + _messages(completion, "assistant", options), row)
    if notes := doubts_about_cells(conversation.messages):
        conversation = replace(conversation, notes=conversation.notes + notes)
    if options.as_chat or isinstance(prompt, list) or isinstance(completion, list):
        return conversation
    if len(conversation.messages) > 2 or conversation.tools:
        raise RowRejected("dropped_message", "a system prompt, a history or tools need a template: set `as_chat: true`")
    return replace(conversation, templated=False)


def _value_of(column: str, row: Row, options: ChatOptions) -> Any:
    """Returns a column's value, as a list if it is one message or a string of them."""
    if holds_turns(column, row, options):
        return read_list(row, column)
    return [row[column]] if is_turn(row[column], options) else row[column]


def _spelled_turns(value: Any, options: ChatOptions) -> list[Any] | None:
    """Returns the messages that a string holds, as a CSV's cell does, or None if it is other text."""
    if isinstance(value, str) and value.lstrip().startswith("[") and "role" in value:
        with suppress(RowRejected):
            turns = from_json_or_python(value, "")
            if isinstance(turns, list) and all(isinstance(turn, dict) and role_of(turn, options) for turn in turns):
                return turns
    return None


def _messages(value: Any, role: Role, options: ChatOptions) -> list[Message]:
    if isinstance(value, list):
        return read_messages(value, options)
    return [Message(role, as_text(value, "the prompt" if role == "user" else "the completion"))]
