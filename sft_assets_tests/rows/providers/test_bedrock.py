"""Bedrock's Converse, against the same conversation in OpenAI's form."""

import pytest

from sft_assets_tests.support.chats import A, T, U, call, chat
from sft_assets_tests.support.providers import (
    HELLO,
    assert_hello_with_warning,
    function,
    outcomes_of_damage,
    rejection,
    said,
)
from sft_assets_tests.support.shape_rows import (
    FRENCH,
    blocks,
)

CONVERSE = [blocks("user", "Hello"), blocks("assistant", "Bonjour")]
CALLED = chat(U("Tea"), A(None, tool_calls=[call("brew", {})]), T("ok"), A("Done"))

SPELLINGS = {
    "no toolConfig and null keys": (
        chat(
            blocks("user", {"toolUse": None, "text": "Tea"}),
            blocks("assistant", {"text": None, "tool_use": {"tool_use_id": "t", "name": "brew", "input": {}}}),
            blocks("user", {"toolResult": {"toolUseId": "t", "content": [{"json": None, "text": "ok"}]}}),
            blocks("assistant", "Done"),
        ),
        CALLED,
    ),
    "guarded and cited text": (
        chat(
            blocks("user", {"guardContent": {"text": {"text": "Hello", "qualifiers": ["query"]}}}),
            blocks("assistant", {"citationsContent": {"content": [{"text": "Bon"}]}}, "jour"),
        ),
        HELLO,
    ),
    "a response beside the request": (chat(CONVERSE[0], output={"message": CONVERSE[1]}), HELLO),
    "a batch in Anthropic's notation": (
        {"modelInput": chat(U("Hello"), system="In French."), "modelOutput": A([{"type": "text", "text": "Bonjour"}])},
        FRENCH,
    ),
    "a schema as JSON": (
        chat(*CONVERSE, toolConfig={"tools": [{"toolSpec": {"name": "f", "inputSchema": {"json": '{"a": 1}'}}}]}),
        HELLO | {"tools": [function("f", parameters={"a": 1})]},
    ),
    "a weight and two answers in a row": (
        chat(CONVERSE[0], CONVERSE[1] | {"weight": 0}, CONVERSE[1]),
        chat(U("Hello"), A("Bonjour", weight=0), A("Bonjour")),
    ),
}


@pytest.mark.parametrize("name", SPELLINGS)
def test_a_spelling_says_what_its_plain_form_does(name):
    row, plain = SPELLINGS[name]
    assert said(row) == said(plain)


@pytest.mark.parametrize(
    ("row", "topic", "subject"),
    [
        (
            chat(CONVERSE[0], blocks("assistant", {"reasoningContent": {"redactedContent": "c2ln"}}, "Bonjour")),
            "hidden_reasoning",
            "redactedContent",
        ),
        (chat(*CONVERSE, toolConfig={"tools": [{"systemTool": {"name": "grounding"}}]}), "built_in_tool", "grounding"),
        (
            chat(CONVERSE[0], output={"message": CONVERSE[1]}, stopReason="max_tokens"),
            "unfinished_answer",
            "stopReason",
        ),
    ],
)
def test_what_cant_be_trained_is_a_warning_that_ignore_fields_settles(row, topic, subject):
    assert_hello_with_warning(row, topic, subject)


@pytest.mark.parametrize(
    ("row", "reason", "named"),
    [
        (chat(blocks("user", {"text": "Look", "image": {}}), CONVERSE[1]), "multimodal", "image"),
        (chat(blocks("user", {"toolResult": {"content": [{"video": {}}]}})), "multimodal", "video"),
        (chat(blocks("user", {"toolResult": {"content": [{"smell": "tea"}]}})), "bad_message", "smell"),
        (chat(blocks("user", "Hello", {"smell": "tea"}), CONVERSE[1]), "bad_message", "smell"),
        (chat(*CONVERSE, toolConfig={"tools": [{"kettle": {}}]}), "bad_tools", "kettle"),
        ({"modelInput": chat(*CONVERSE, CONVERSE[0]), "error": "Throttled"}, "no_answer", "no response"),
    ],
)
def test_what_cant_be_read_is_rejected_by_name(row, reason, named):
    assert rejection(row).startswith(reason)
    assert named in rejection(row)


def test_a_damaged_spelling_is_read_or_rejected_and_never_crashes():
    assert {"read", "bad_message"} <= outcomes_of_damage(SPELLINGS)
