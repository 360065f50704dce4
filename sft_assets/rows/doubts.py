"""What may be wrong with a conversation that was read whole."""

import msgspec

from sft_assets.core.notes import Note, ignorable
from sft_assets.rows.conversation import Conversation, ToolCall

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
_check_json = msgspec.json.Decoder(msgspec.Raw).decode


def doubts_about(conversation: Conversation) -> tuple[Note, ...]:
    messages = conversation.messages
    notes: tuple[Note, ...] = ()
    opens_empty = conversation.templated and len(messages) > 1 and not messages[0].content
    if opens_empty and (messages[0].role, messages[1].role) == ("user", "assistant"):
        notes += (EMPTY_QUESTION,)
    for message in messages:
        if message.tool_calls and not all(map(_has_sound_arguments, message.tool_calls)):
            return (*notes, BROKEN_ARGUMENTS)
    return notes


def _has_sound_arguments(call: ToolCall) -> bool:
    if isinstance(call.arguments, str):
        try:
            _check_json(call.arguments)
        except (ValueError, RecursionError):
            return False
    return True
