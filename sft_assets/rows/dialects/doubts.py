"""What may be wrong with a conversation that was read whole."""

import re

import msgspec

from sft_assets.core.errors import RowRejected
from sft_assets.core.notes import Note, ignorable
from sft_assets.rows.conversation import Conversation, Message, ToolCall
from sft_assets.rows.dialects.fields import from_json_or_python

EMPTY_QUESTION = Note(
    "empty_question",
    "the {subject} before the first answer is empty",
    "ignore_fields",
    "If another column holds it, name that with `prompt`. If none does, set `ignore_fields: [{subject}]`.",
    "question",
)
BROKEN_ARGUMENTS = ignorable(
    "broken_arguments",
    "a call's {subject} are not valid JSON, and are trained as they are",
    "No key mends them.",
    subject="arguments",
)
EMPTY_ANSWER = ignorable(
    "empty_answer",
    "an answer has no text and no call, at most reasoning, and is trained so",
    "It may have been cut off, and a `transform` can leave its row out.",
    "empty_answer",
)
BROKEN_MESSAGES = ignorable(
    "broken_messages",
    "a text starts as a list of messages does, but can't be read as one, and is trained as it stands",
    "A spreadsheet may have cut it short: save the rows as JSON Lines.",
    "broken_messages",
)
_STARTS_MESSAGES = re.compile(r"""\[\s*\{\s*["'](role|from|content|value)["']\s*:""")
_check_json = msgspec.json.Decoder(msgspec.Raw).decode


def doubts_about(conversation: Conversation) -> tuple[Note, ...]:
    messages = conversation.messages
    notes: tuple[Note, ...] = ()
    opens_empty = conversation.templated and len(messages) > 1 and not messages[0].content
    if opens_empty and (messages[0].role, messages[1].role) == ("user", "assistant"):
        notes += (EMPTY_QUESTION,)
    for message in messages:
        if message.tool_calls:
            if BROKEN_ARGUMENTS not in notes and not all(map(_has_sound_arguments, message.tool_calls)):
                notes += (BROKEN_ARGUMENTS,)
        elif not message.content and _is_trained_empty(message) and EMPTY_ANSWER not in notes:
            notes += (EMPTY_ANSWER,)
    return notes


def doubts_about_cells(messages: list[Message]) -> tuple[Note, ...]:
    """Returns a note if a column that may hold messages or text was taken for text since its messages are broken."""
    for message in messages:
        if _STARTS_MESSAGES.match(message.content):
            try:
                from_json_or_python(message.content, "")
            except RowRejected:
                return (BROKEN_MESSAGES,)
    return ()


def _is_trained_empty(message: Message) -> bool:
    return message.role == "assistant" and message.trainable and not message.function_calls


def _has_sound_arguments(call: ToolCall) -> bool:
    if isinstance(call.arguments, str):
        try:
            _check_json(call.arguments)
        except (ValueError, RecursionError):
            return False
    return True
