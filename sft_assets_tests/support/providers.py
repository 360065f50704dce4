"""What a provider's row says, to compare with the same conversation in OpenAI's form."""

import json
import random

import pytest

from sft_assets.core.errors import RowRejected
from sft_assets.recipe.source import ChatOptions
from sft_assets.rows.dialects import to_conversation
from sft_assets_tests.support.chats import A, U, chat
from sft_assets_tests.support.shape_rows import (
    item,
)

HELLO = chat(U("Hello"), A("Bonjour"))


def read(row, **options):
    return to_conversation(row, ChatOptions(**options))


def said(row, **options):
    """What a row says, without the ids of its calls."""
    conversation = read(row, **options)
    messages = [
        (
            m.role,
            m.content,
            m.reasoning,
            [(c.name, c.arguments) for c in m.tool_calls],
            m.trainable or m.role != "assistant",
        )
        for m in conversation.messages
    ]
    return messages, json.dumps(conversation.tools)


def notes(row):
    return [(note.topic, note.subject) for note in read(row).notes if note.topic != "unused_column"]


def rejection(row):
    with pytest.raises(RowRejected) as caught:
        read(row)
    return f"{caught.value.reason}: {caught.value.detail}"


def function(name, **more):
    return {"type": "function", "function": {"name": name, **more}}


ANSWER = [item("assistant", "Bonjour")]
JUNK = [None, "", "x", "[", "{}", '[{"a": 1}]', 0, 1.5, float("nan"), True, [], [None], [[1]], ["x"], {}, {"type": []}]


def places(value):
    """Every container and key in a value."""
    for key in value if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else ():
        yield value, key
        yield from places(value[key])


def outcomes_of_damage(rows):
    """Reads 100 damaged copies of each row. Returns "read" and the reasons that came up; a crash is raised."""
    chance, outcomes = random.Random(0), set()
    for row, _ in [*rows.values()] * 100:
        damaged = json.loads(json.dumps(row))
        container, key = chance.choice(list(places(damaged)))
        container[key] = chance.choice([*JUNK, json.dumps(container[key]), [container[key]]])
        if chance.random() < 0.2:
            del container[key]
        try:
            read(damaged)
            outcomes.add("read")
        except RowRejected as error:
            outcomes.add(error.reason)
    return outcomes


def assert_hello_with_warning(row, topic, subject):
    """Checks that a row says what `HELLO` does, with one warning, which `ignore_fields` settles."""
    assert said(row) == said(HELLO)
    assert notes(row) == [(topic, subject)]
    assert ChatOptions(ignore_fields=[subject]).settles(read(row).notes[0])
