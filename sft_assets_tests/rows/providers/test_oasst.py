"""Open Assistant's trees, against the same conversation in OpenAI's form."""

import pytest

from sft_assets.core.errors import UserError
from sft_assets_tests.support.chats import chat
from sft_assets_tests.support.providers import HELLO, notes, outcomes_of_damage, read, rejection, said
from sft_assets_tests.support.shape_rows import (
    ASSAM,
    ROWS,
    node,
)

SPELLINGS = {
    "no ranks": (node("prompter", "Name a tea.", node("assistant", "Assam."), node("assistant", "No.")), ASSAM),
    "withdrawn and unranked replies": (
        node(
            "prompter",
            "Name a tea.",
            node("assistant", "Unranked.", rank=None),
            node("assistant", "Deleted.", rank=0, deleted=True),
            node("assistant", "Spam.", rank=1, review_result=False),
            node("assistant", "Assam.", rank=2.0),
        ),
        ASSAM,
    ),
    "a last question": (
        node("prompter", "Name a tea.", node("assistant", "Assam.", node("prompter", "Why?"))),
        ASSAM,
    ),
    "the follow-up that was answered": (
        node(
            "prompter",
            "Name a tea.",
            node(
                "assistant", "Assam.", node("prompter", "Why?"), node("prompter", "Hello", node("assistant", "Bonjour"))
            ),
        ),
        chat(*ASSAM["messages"], *HELLO["messages"]),
    ),
}


@pytest.mark.parametrize("name", SPELLINGS)
def test_a_spelling_says_what_its_plain_form_does(name):
    row, plain = SPELLINGS[name]
    assert said(row) == said(plain)


def test_a_trees_other_replies_are_set_aside():
    row = ROWS["oasst"][0]
    assert notes(row) == [("other_replies", "replies")]
    assert [reply["text"] for reply in read(row).set_aside if reply != "prompter"] == ["Sencha."]


def test_a_table_of_single_messages_is_refused_and_its_hint_holds(space):
    rows = [
        {"message_id": "1", "parent_id": None, "role": "prompter", "text": "Name a tea."},
        {"message_id": "2", "parent_id": "1", "role": "assistant", "text": "Assam."},
    ]
    assert all("set `column: text`" in rejection(row) for row in rows)
    space.source("s", rows)
    with pytest.raises(UserError, match="one message of an Open Assistant tree"):
        space.build()
    space.source("s", rows, column="text")
    assert space.build().rows() == [("s", 1), ("s", 2)]


@pytest.mark.parametrize(
    ("row", "reason", "named"),
    [
        (node("prompter", "Hello", node("assistant", "Bonjour", deleted=True)), "no_answer", "no reply"),
        (node("prompter", "Hello", node("assistant", "Bonjour"), deleted=True), "nothing_to_train", "deleted"),
        (node("prompter", "Hello", node("assistant", "Bon", node("assistant", "jour"))), "bad_message", "message 3"),
        (node("prompter", "Hello", node("assistant", "Bonjour", rank="top")), "bad_field", "rank"),
    ],
)
def test_what_cant_be_read_is_rejected_by_name(row, reason, named):
    assert rejection(row).startswith(reason)
    assert named in rejection(row)


def test_a_damaged_spelling_is_read_or_rejected_and_never_crashes():
    assert {"read", "bad_message"} <= outcomes_of_damage(SPELLINGS)
