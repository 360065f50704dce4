"""Rows that keep their prompt apart from its answers: a preference pair, and a vote on one answer."""

import msgspec
from msgspec.structs import replace

from sft_assets.rows.conversation import Conversation, Message


class Pair(msgspec.Struct, frozen=True):
    """A prompt, with a better answer and a worse one. An answer has several messages where it calls tools."""

    prompt: Conversation  # with the row's tools, template arguments and notes
    chosen: list[Message]
    rejected: list[Message]


class Vote(msgspec.Struct, frozen=True):
    """A prompt and one answer, which is good or bad."""

    prompt: Conversation
    completion: list[Message]
    label: bool


def answered(prompt: Conversation, answer: list[Message]) -> Conversation:
    """Returns the whole conversation of a prompt and one of its answers."""
    return replace(prompt, messages=[*prompt.messages, *answer])
