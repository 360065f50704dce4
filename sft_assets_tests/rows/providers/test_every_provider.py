"""Gemini, Bedrock, Responses, Open Assistant and agents' logs, against the same conversation in OpenAI's form."""

import json

import pytest

from sft_assets.recipe.source import ChatOptions
from sft_assets.rows.dialects import detect_dialect
from sft_assets_tests.support.chats import A, U, chat, see
from sft_assets_tests.support.providers import HELLO, outcomes_of_damage, read, said
from sft_assets_tests.support.shape_rows import (
    ROWS,
)
from sft_assets_tests.support.tokenizers import CHATML, chat_encoder, trl_template


def as_csv(row):
    return {key: value if isinstance(value, str) else json.dumps(value) for key, value in row.items()}


@pytest.mark.parametrize("template", [CHATML, trl_template("qwen3")], ids=["chatml", "qwen3"])
def test_each_row_gives_the_ids_and_the_mask_of_its_plain_form(bpe, template):
    encoder = chat_encoder(bpe, template)
    for name, (row, plain) in ROWS.items():
        assert name.startswith(detect_dialect(row, ChatOptions()))
        seen, expected = see(encoder, row), see(encoder, plain)
        assert (seen.text, seen.trained, seen.ids) == (expected.text, expected.trained, expected.ids), name


@pytest.mark.parametrize("name", ROWS)
def test_a_row_reads_the_same_however_it_is_stored_or_named(name):
    row, plain = ROWS[name]
    dialect = detect_dialect(row, ChatOptions())
    other_columns = {column.lower() for other, _ in ROWS.values() for column in other} - set(map(str.lower, row))
    assert said(row) == said(plain)
    assert said(row, dialect=dialect) == said(plain)
    assert said(as_csv(row)) == said(plain)
    for missing in (None, ""):
        assert said(dict.fromkeys(other_columns, missing) | row) == said(plain)


@pytest.mark.parametrize("name", ["gemini_tools", "bedrock_tools", "responses_nemo_gym", "agent_log_claude_code"])
def test_results_keep_the_ids_of_their_calls(name):
    messages = read(ROWS[name][0]).messages
    assert [c.envelope["id"] for m in messages for c in m.tool_calls] == ["call00001", "call00002"]
    assert [m.extra["tool_call_id"] for m in messages if m.role == "tool"] == ["call00001", "call00002"]


@pytest.mark.parametrize(
    ("row", "dialect"),
    [
        (HELLO, "messages"),
        (chat(U([{"type": "text", "text": "Hello"}]), A("Bonjour")), "messages"),
        *((HELLO | ROWS[name][0], "messages") for name in ("gemini", "responses", "oasst", "agent_log_codex")),
        ({"input": "Hello", "output": "Bonjour", "instructions": "In French."}, "prompt_completion"),
        ({"input": [U("Hello")], "output": [A("Bonjour")]}, "prompt_completion"),
        ({"input": "Tea", "output": '[{"type": "function_call", "name": "brew"}]'}, "prompt_completion"),
        ({"prompt": "Hello", "completion": "Bonjour", "role": "assistant"}, "prompt_completion"),
        ({"id": "d1", "contents": "A passage."}, None),
        ({"contents": ["One", "Two"], "candidates": ["a", "b"]}, None),
        ({"text": "A post.", "role": "user", "replies": 3}, None),
        ({"text": "A diary.", "events": [{"type": "user", "message": "Woke up"}]}, None),
        ({"request": "Hello", "response": "Bonjour", "body": "Text"}, None),
    ],
)
def test_other_rows_keep_their_dialect(row, dialect):
    assert detect_dialect(row, ChatOptions()) == dialect


def test_a_damaged_row_is_read_or_rejected_and_never_crashes():
    assert {"read", "bad_message", "bad_tools", "bad_tool_call", "no_answer"} <= outcomes_of_damage(ROWS)
