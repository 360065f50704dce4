"""Gemini's contents, against the same conversation in OpenAI's form."""

import pytest

from sft_assets_tests.support.chats import A, S, T, U, call, chat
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
    ROWS,
    content,
)

GREETING = [content("user", "Hello"), content("model", "Bonjour")]


def asking(*parts):
    return {"contents": [content("user", *parts), GREETING[1]]}


SPELLINGS = {
    "a string for the system": ({"system_instruction": "In French.", "contents": GREETING}, FRENCH),
    "the SDK's config": ({"config": {"system_instruction": ["In ", "French."]}, "contents": GREETING}, FRENCH),
    "a system prompt that is JSON": (
        {"systemInstruction": '["a"]', "contents": GREETING},
        chat(S('["a"]'), *HELLO["messages"]),
    ),
    "single parts and no role": (
        {"contents": [{"parts": {"text": "Hello"}}, {"role": "model", "parts": "Bonjour"}]},
        HELLO,
    ),
    "a string and candidates": ({"contents": "Hello", "candidates": [{"content": GREETING[1]}]}, HELLO),
    "a streamed answer with null keys": (
        {
            "contents": [
                content("user", {"text": "Hello", "inline_data": None, "thought": None}),
                content("model", "Bon"),
                content("model", "jour"),
                content("model", {"thought_signature": "c2ln"}),
            ]
        },
        HELLO,
    ),
    "results out of order without ids": (
        {
            "contents": [
                content("user", "Tea"),
                content("model", {"function_call": {"name": "a"}}, {"function_call": {"name": "b", "args": {"xY": 1}}}),
                content("user", *({"function_response": {"name": n, "response": {"of": n}}} for n in "ba"), "Well?"),
                content("model", "Done"),
            ]
        },
        chat(
            U("Tea"),
            A(None, tool_calls=[call("a", {}), call("b", {"xY": 1})]),
            *(T('{"of": "a"}'), T('{"of": "b"}'), U("Well?"), A("Done")),
        ),
    ),
    "a nested schema": (
        {
            "contents": GREETING,
            "tools": {
                "function_declarations": [
                    {
                        "name": "f",
                        "parameters": {"properties": {"a_b": {"any_of": [{"type": "STRING", "enum": ["A"]}]}}},
                    }
                ]
            },
        },
        HELLO
        | {
            "tools": [function("f", parameters={"properties": {"a_b": {"anyOf": [{"type": "string", "enum": ["A"]}]}}})]
        },
    ),
    "a weight": (
        {"contents": [GREETING[0], GREETING[1] | {"weight": 0}, *GREETING]},
        chat(U("Hello"), A("Bonjour", weight=0), *HELLO["messages"]),
    ),
}


@pytest.mark.parametrize("name", SPELLINGS)
def test_a_spelling_says_what_its_plain_form_does(name):
    row, plain = SPELLINGS[name]
    assert said(row) == said(plain)


def test_naming_geminis_column_and_parts_keeps_the_system_prompt():
    assert said(ROWS["gemini"][0], column="contents", content_field="parts") == said(FRENCH)


@pytest.mark.parametrize(
    ("row", "topic", "subject"),
    [
        ({"contents": GREETING, "tools": [{"googleSearch": {}}]}, "built_in_tool", "google_search"),
        ({"contents": GREETING, "cachedContent": "caches/1"}, "stored_context", "cachedContent"),
        ({"contents": "Hello", "candidates": [{"content": GREETING[1]}] * 2}, "other_answers", "candidates"),
        (
            {"contents": "Hello", "candidates": [{"content": GREETING[1], "finishReason": "MAX_TOKENS"}]},
            "unfinished_answer",
            "finishReason",
        ),
    ],
)
def test_what_cant_be_trained_is_a_warning_that_ignore_fields_settles(row, topic, subject):
    assert_hello_with_warning(row, topic, subject)


@pytest.mark.parametrize(
    ("row", "reason", "named"),
    [
        (asking("Look", {"inlineData": {"data": "c2ln"}}), "multimodal", "inline_data"),
        (asking({"text": "Look", "file_data": {"file_uri": "gs://a"}}), "multimodal", "file_data"),
        (asking({"functionResponse": {"name": "f", "parts": [{"inlineData": {}}]}}), "multimodal", "media"),
        (asking({"executableCode": {"code": "1"}}), "bad_message", "executable_code"),
        (asking({}), "bad_message", "content 1"),
        ({"request": {"contents": [*GREETING, GREETING[0]]}, "response": {}}, "no_answer", "no response"),
        ({"contents": GREETING[:1], "completions": [{"score": 1}]}, "preference_pair", "completions"),
    ],
)
def test_what_cant_be_read_is_rejected_by_name(row, reason, named):
    assert rejection(row).startswith(reason)
    assert named in rejection(row)


def test_a_damaged_spelling_is_read_or_rejected_and_never_crashes():
    assert {"read", "bad_message"} <= outcomes_of_damage(SPELLINGS)
