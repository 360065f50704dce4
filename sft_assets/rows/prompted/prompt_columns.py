"""A prompt that has columns of its own, apart from any answer."""

import re
from typing import Any, NamedTuple

from sft_assets.core.errors import RowRejected
from sft_assets.recipe.source import ChatOptions, Role
from sft_assets.rows.conversation import Message
from sft_assets.rows.dialects.fields import MESSAGE_COLUMNS, Row, as_text, from_json_or_python, without
from sft_assets.rows.dialects.messages import HISTORY_COLUMNS, read_history, read_messages
from sft_assets.rows.dialects.nested import peek
from sft_assets.rows.dialects.turns import is_turn

QUESTION_COLUMNS = ("prompt", "question", "instruction", "query", "problem", "input")
_TURN_COLUMNS = (*MESSAGE_COLUMNS, "prompt", "context", "input", "question")
_SPELLED_TURN = re.compile(r"""\s*\[?\s*\{\s*["']""")
_OPENS_TRANSCRIPT = re.compile(r"\s*Human:")
_SPEAKER = re.compile(r"\r?\n\r?\n(Human|Assistant): ?")
_ROLES: dict[str, Role] = {"Human": "user", "Assistant": "assistant"}


class PromptColumns(NamedTuple):
    messages: list[Message]
    columns: list[str]  # that they were read from
    is_text: bool = False  # it was a plain string, and not turns
    is_transcript: bool = False


def joins_bare(options: ChatOptions) -> bool:
    """Tells whether strings stay out of the template, which for these kinds takes an explicit `as_chat: false`."""
    return not options.as_chat and "as_chat" in options.model_fields_set


def with_input_unwrapped(row: Row) -> Row:
    """Returns a row with the `messages` and `tools` of OpenAI's `input` as columns."""
    if "input" in row and "messages" in (request := peek(row["input"])):
        return without(row, "input") | request
    return row


def read_prompt_columns(row: Row, options: ChatOptions) -> PromptColumns | None:
    """Returns the prompt in the column that the source names, or in a usual one. Turns come before a string."""
    named = (options.prompt or options.column or "").lower()
    for column in [named] if named else _TURN_COLUMNS:
        if column in row and (turns := turns_in(row[column], options)):
            return _after_history(PromptColumns(read_messages(turns, options), [column]), row, options)
    for column in [named] if named else QUESTION_COLUMNS:
        if row.get(column) not in (None, "", []):
            return _after_history(_read_question(row, column, options), row, options)
    return None


def _read_question(row: Row, column: str, options: ChatOptions) -> PromptColumns:
    is_alpaca = column == "instruction" and not options.prompt
    columns = [name for name in (column, "input", "context") if name in row] if is_alpaca else [column]
    text = "\n".join(filter(None, (as_text(row[name], f"`{name}`") for name in columns)))
    if turns := read_open_transcript(text, options):
        return PromptColumns(turns, columns, is_transcript=True)
    return PromptColumns([Message("user", text)], columns, is_text=True)


def _after_history(prompt: PromptColumns, row: Row, options: ChatOptions) -> PromptColumns:
    if row.keys().isdisjoint(HISTORY_COLUMNS) or prompt.columns[0] in HISTORY_COLUMNS:
        return prompt
    return prompt._replace(messages=read_history(row, options) + prompt.messages)


def turns_in(value: Any, options: ChatOptions) -> list[Any] | None:
    """Returns the messages that a value holds, as a list, as one object or as the text of either; or None."""
    if isinstance(value, list):
        return value
    if isinstance(value, dict):
        return [value]
    if not (isinstance(value, str) and _SPELLED_TURN.match(value)):
        return None
    try:
        decoded = from_json_or_python(value, "")
    except RowRejected:
        return None
    turns = decoded if isinstance(decoded, list) else [decoded]
    return turns if all(is_turn(turn, options) for turn in turns) else None


def read_open_transcript(text: Any, options: ChatOptions) -> list[Message] | None:
    """Returns the turns of a string in hh-rlhf's form that waits for an answer, or None for any other value."""
    turns = None if joins_bare(options) else read_transcript(text)
    return turns[:-1] if turns and turns[-1].role == "assistant" and not turns[-1].content.strip() else None


def read_transcript(text: Any) -> list[Message] | None:
    """Returns the turns of a string in hh-rlhf's form, or None if the value is no such string."""
    if not (isinstance(text, str) and _OPENS_TRANSCRIPT.match(text)):
        return None
    _, *pieces = _SPEAKER.split("\n\n" + text.lstrip())
    return [Message(_ROLES[speaker], said) for speaker, said in zip(pieces[::2], pieces[1::2], strict=True)]
