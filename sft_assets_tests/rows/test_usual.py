"""The short cuts for OpenAI's notation change no conversation, no warning and no rejection."""

import json
import random

from sft_assets import RowRejected
from sft_assets.recipe.source import ChatOptions
from sft_assets.rows.dialects import to_conversation
from sft_assets.rows.dialects.plain import LABEL_COLUMNS, read_plain_row
from sft_assets_tests.support.chats import A, S, T, U, call, chat, tool

CALLS = [call("brew", {"cups": 2}, "c1"), call("ring", '{"times": 1}', "c2")]
ROWS = [
    chat(U("Tea?"), A("Yes", reasoning_content="Why not")),
    chat(S("Be brief"), U("Tea?"), A(None, tool_calls=CALLS[:1]), T("ok"), A("Done"), tools=[tool("brew")], id=7),
    chat(U("Go"), A("On it", tool_calls=CALLS), T("a", name="brew", tool_call_id="c1"), T("b", tool_call_id="c2")),
]
KEYS = ["role", "content", "reasoning_content", "tool_calls", "name", "tool_call_id", "id", "type", "function"]
KEYS += ["arguments", "weight", "Content", "aside", "tools", "rejected"]
VALUES = [None, "", " ", "x", "Tea?", "brew", "c2", "functions.brew", "tool", "assistant", "[]", 0, 1]
VALUES += ["a b c d e f g h i", [], {}, ["x"], {"x": "y"}, CALLS, [tool("ring")], [U("Tea?"), A("Yes", aside="unread")]]
PLAIN_ROWS = [
    chat(U("Tea?"), A("Yes")),
    chat(S("Be brief"), U(" Tea? "), A("Yes"), U("Milk?"), id=7, source="Tea?"),
    {"conversations": [{"from": "human", "value": "Tea?"}, {"from": "gpt", "value": "Yes"}]},
    chat(U("Tea?"), A("Yes"), **dict.fromkeys(sorted(LABEL_COLUMNS), "x")),
]


def objects_in(value):
    children = value.values() if isinstance(value, dict) else value if isinstance(value, list) else []
    return [value] * isinstance(value, dict) + [found for child in children for found in objects_in(child)]


def spoiled_rows(count, rows=ROWS, keys=KEYS):
    rng = random.Random(0)
    for _ in range(count):
        row = json.loads(json.dumps(rng.choice(rows)))
        for _ in range(rng.randrange(3)):
            fields = rng.choice(objects_in(row))
            key = rng.choice([*keys, *fields, *fields])
            fields[key] = json.loads(json.dumps(rng.choice(VALUES)))
            if rng.random() < 0.15:
                del fields[key]
        yield row


def outcome(row):
    try:
        return repr(to_conversation(row, ChatOptions()))
    except RowRejected as rejection:
        return str(rejection)


def test_the_long_way_gives_the_same(monkeypatch):
    rows = list(spoiled_rows(3000))
    by_short_cuts = list(map(outcome, rows))
    monkeypatch.setattr("sft_assets.rows.dialects.turns.read_usual_turn", lambda *_: None)
    monkeypatch.setattr("sft_assets.rows.dialects.accounting.is_carried_over", lambda *_: False)
    for row, got in zip(rows, by_short_cuts, strict=True):
        assert got == outcome(row), row


def test_usual_rows_take_the_short_cuts(monkeypatch):
    monkeypatch.delattr("sft_assets.rows.dialects.turns._read_message")
    monkeypatch.delattr("sft_assets.rows.dialects.accounting._Audit._visit_object")
    assert [len(to_conversation(row, ChatOptions()).messages) for row in ROWS] == [2, 5, 4]


def test_a_plain_row_is_read_as_the_dialects_read_it():
    keys = [*KEYS, *sorted(LABEL_COLUMNS), "messages", "conversations", "from", "value", "system", "label"]
    assert all(map(read_plain_row, PLAIN_ROWS))
    for row in ["messages", ["messages"], None, *spoiled_rows(4000, PLAIN_ROWS, keys)]:
        if conversation := read_plain_row(row):
            assert repr(conversation) == outcome(row), row


def test_a_key_that_changes_how_turns_are_read_holds_for_plain_rows(space):
    space.recipe["tokenizer"]["chat_template"] = "chatml"
    space.source("s", [chat(S("Tea?"), A("Yes"))], roles={"system": "user"})
    assert space.build().texts()[0].startswith("<|im_start|>user\nTea?")
