"""OpenAI's Responses, against the same conversation in OpenAI's form."""

import pytest

from sft_assets_tests.support.chats import A, T, U, call, chat
from sft_assets_tests.support.providers import (
    ANSWER,
    HELLO,
    assert_hello_with_warning,
    notes,
    outcomes_of_damage,
    rejection,
    said,
)
from sft_assets_tests.support.shape_rows import (
    FRENCH,
    item,
)


def replying(*items, **more):
    return {"input": "Hello", "output": list(items), **more}


SPELLINGS = {
    "a batch": (
        {"body": {"input": "Hello"}, "response": {"body": {"instructions": "In French.", "output": ANSWER}}},
        FRENCH,
    ),
    "a task's own columns beside the request": (
        {"responses_create_params": {"input": "Hello"}, "response": {"output": ANSWER}, "system": "pendulum"},
        HELLO,
    ),
    "all in the input": ({"input": [U("Hello"), *ANSWER]}, HELLO),
    "a refusal": (
        replying({"type": "message", "role": "assistant", "content": [{"type": "refusal", "refusal": "Bonjour"}]}),
        HELLO,
    ),
    "two messages in a row": (replying(*ANSWER * 2), chat(U("Hello"), A("Bonjour\n\nBonjour"))),
    "a weight on a call": (
        {
            "input": "Tea",
            "output": [
                {"type": "function_call", "call_id": "c", "name": "brew", "arguments": "", "weight": 0},
                {"type": "function_call_output", "call_id": "c", "output": [{"type": "input_text", "text": "ok"}]},
                item("assistant", "Done"),
            ],
        },
        chat(U("Tea"), A(None, tool_calls=[call("brew", {})], weight=0), T("ok"), A("Done")),
    ),
    "other kinds of call": (
        replying(
            {"type": "custom_tool_call", "call_id": "a", "name": "patch", "input": "+tea"},
            {"type": "custom_tool_call_output", "call_id": "a", "output": "patched"},
            {"type": "local_shell_call", "call_id": "b", "action": {"command": ["ls"]}},
            {"type": "local_shell_call_output", "id": "b", "output": "tea.txt"},
            {"type": "mcp_call", "id": "c", "name": "find", "arguments": '{"q": 1}', "output": "found"},
        ),
        chat(
            U("Hello"),
            *(A(None, tool_calls=[call("patch", {"input": "+tea"})]), T("patched")),
            *(A(None, tool_calls=[call("local_shell", {"command": ["ls"]})]), T("tea.txt")),
            *(A(None, tool_calls=[call("find", '{"q": 1}')]), T("found")),
        ),
    ),
}


@pytest.mark.parametrize("name", SPELLINGS)
def test_a_spelling_says_what_its_plain_form_does(name):
    row, plain = SPELLINGS[name]
    assert said(row) == said(plain)


def test_reasoning_comes_before_its_summary():
    row = replying({"type": "reasoning", "content": [{"text": "Long."}], "summary": [{"text": "Short."}]}, *ANSWER)
    assert said(row) == said(chat(U("Hello"), A("Bonjour", reasoning_content="Long.")))
    assert notes(row) == [("reasoning_summary", "summary")]


@pytest.mark.parametrize(
    ("row", "topic", "subject"),
    [
        (
            replying({"type": "reasoning", "encrypted_content": "c2ln"}, *ANSWER),
            "hidden_reasoning",
            "encrypted_content",
        ),
        (replying(*ANSWER, tools=[{"type": "web_search"}]), "built_in_tool", "web_search"),
        (replying(*ANSWER, previous_response_id="resp_0"), "stored_context", "previous_response_id"),
        (replying(*ANSWER, status="incomplete"), "unfinished_answer", "incomplete_details"),
    ],
)
def test_what_cant_be_trained_is_a_warning_that_ignore_fields_settles(row, topic, subject):
    assert_hello_with_warning(row, topic, subject)


@pytest.mark.parametrize(
    ("row", "reason", "named"),
    [
        (replying({"type": "web_search_call", "id": "ws_1"}, *ANSWER), "bad_message", "web_search_call"),
        (replying({"type": "image_generation_call"}), "multimodal", "image_generation_call"),
        (replying({"type": "reasoning", "summary": [{"type": "hum"}]}, *ANSWER), "bad_message", "hum"),
        (replying({"type": "function_call_output", "output": [{"type": "input_image"}]}), "multimodal", "input_image"),
        (replying({"type": "message", "role": "assistant"}), "bad_message", "item 1 has no content"),
        ({"responses_create_params": {"input": [U("Hello"), A("Bonjour"), U("Thanks")]}}, "no_answer", "no response"),
    ],
)
def test_what_cant_be_read_is_rejected_by_name(row, reason, named):
    assert rejection(row).startswith(reason)
    assert named in rejection(row)


def test_a_damaged_spelling_is_read_or_rejected_and_never_crashes():
    assert {"read", "bad_message"} <= outcomes_of_damage(SPELLINGS)
