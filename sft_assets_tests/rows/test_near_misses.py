"""Rows that look like a known shape, and mean something else."""

import json

import datasets
import pytest

from sft_assets import RowRejected
from sft_assets.core.errors import UserError
from sft_assets.recipe.source import ChatOptions
from sft_assets.rows import dialects
from sft_assets_tests.support.chats import A, T, U, call, chat

pytestmark = pytest.mark.usefixtures("chatml_eos")


def read(row, **options):
    return dialects.to_conversation(row, ChatOptions(**options))


def said(row, **options):
    return [message.content for message in read(row, **options).messages]


def named(row, **options):
    conversation = read(row, **options)
    return [field.name for field in conversation.unused] + [note.subject for note in conversation.notes]


def event(kind, message, **more):
    return {"type": kind, "message": message, **more}


@pytest.mark.parametrize(
    ("row", "name"),
    [
        (chat(U("q"), A("bad", lossMask=0)), "lossMask"),
        (chat(U("q"), A("old", weight=0), U("r"), A("bad", lossWeight=0)), "lossWeight"),
        (chat(U("q"), A("bad", metadata={"train": False})), "metadata"),
        ({"events": [event("user", U("q")), event("assistant", A("bad"), weight=0)]}, "weight"),
        (chat(U("q"), A("plan", type="reasoning"), A("5")), "type"),
        (chat(U("q"), A("plan", channel="thinking"), A("5")), "channel"),
        (chat(U("q"), A('{"c": "P"}', recipient="weather"), T("3"), A("5")), "recipient"),
        (chat(U("https://example.org/y.png", type="image"), A("5")), "type"),
        ({"messages": repr([U("q"), A("a", rationale="lost")])}, "rationale"),
        ({"input": "q", "output": [A("cut", type="message", status="incomplete")]}, "status"),
        (chat(U("q"), A("", tool_calls=[call("f", '{"c": "P')])), "arguments"),
        (chat(U(""), A("a")), "question"),
        ({"context": [U("x"), A("y")], "answer": "z"}, "answer"),
    ],
)
def test_what_may_change_the_meaning_is_named(row, name):
    assert set(named(row)) == {name}


@pytest.mark.parametrize(
    ("row", "options"),
    [
        (chat(U([{"type": "text", "text": "q", "train": False}], weight=0), A("a", type="message", weight=1)), {}),
        (chat({"role": "client", "content": "q", "weight": 0}, A("a")), {"roles": {"client": "user"}}),
        ({"messages": repr([U("q"), A("a")])}, {}),
        ({"turns": [U("x"), A("y")], "answer": None}, {}),
        (chat(U("q"), A(None, tool_calls=[call("f", "{}")]), T(None, tool_call_id="call00001"), A("a")), {}),
        (chat(U("q"), A(None, tool_calls=[call("f", "{}")]), {"role": "tool", "tool_call_id": "call00001"}), {}),
    ],
)
def test_what_changes_nothing_is_quiet(row, options):
    assert named(row, **options) == []


@pytest.mark.parametrize(
    ("row", "options"),
    [
        ({"prompt": "Q", "chat_history": [U("x"), A("y")], "response": "A"}, {}),
        ({"input": "Q", "history": [U("x"), A("y")], "response": "A"}, {}),
        ({"q": "Q", "chat_history": [U("x"), A("y")], "a": "A"}, {"prompt": "q", "completion": "a", "as_chat": True}),
        ({"history": [U("x"), A("y"), U("Q"), A("A")], "question": "Q", "answer": "A"}, {}),
        ({"prompt": f" {[U('x'), A('y'), U('Q')]} ", "completion": json.dumps([A("A")])}, {}),
    ],
)
def test_a_history_does_not_displace_the_question(row, options):
    assert said(row, **options) == ["x", "y", "Q", "A"]


def test_an_answer_to_a_plain_prompt_may_spell_messages():
    answer = json.dumps([U("x"), A("y")])
    assert said({"prompt": "Write a chat.", "completion": answer}) == ["Write a chat.", answer]


def test_an_address_is_no_tool():
    assert said(chat(U("Write."), A("Dear all", recipient="python.dev@example.org"))) == ["Write.", "Dear all"]


def test_a_log_with_a_message_in_an_unknown_event_is_rejected():
    with pytest.raises(RowRejected, match="the unknown type 'tool' has a message"):
        read({"events": [event("user", U("q")), event("tool", T("3")), event("assistant", A("a"))]})


def test_chat_that_would_be_trained_as_json_warns_and_each_hint_works(space):
    space.source("s", [{"dialog": json.dumps([U("Tea?"), A("Yes.")])}])
    assert space.build().warnings == [("chat_as_text",)]
    space.recipe["sources"]["s"]["dialect"] = "text"
    assert space.build().warnings == []
    space.recipe["sources"]["s"] = {"path": "s.jsonl", "column": "dialog"}
    assert space.build().texts(trained_only=True) == ["Yes.<|im_end|>"]
    space.source("s", [chat(U("Tea?"), A("No."))], "s.txt")
    assert space.build().warnings == [("chat_as_text",)]
    space.recipe["sources"]["s"]["format"] = "jsonl"
    assert space.build().texts(trained_only=True) == ["No.<|im_end|>"]


def test_an_answer_in_compact_json_outlasts_datasets(space):
    answers = ['{"a":1}', "[1,2]", [{"type": "text", "text": "Parts."}]]
    path = space.source("s", [chat(U("Go."), A(answer)) for answer in answers])
    datasets.Dataset.from_json(str(path), cache_dir=str(space.folder / "cache")).to_parquet(space.folder / "s.parquet")
    space.recipe["sources"]["s"]["path"] = "s.parquet"
    assert space.build().texts(trained_only=True) == ['{"a":1}<|im_end|>', "[1,2]<|im_end|>", "Parts.<|im_end|>"]


@pytest.mark.parametrize("keys", [{"kind": "chat"}, {"prompt": "prompt", "completion": "chosen", "as_chat": True}])
def test_pairs_read_as_chat_keep_the_turns_of_the_prompt(space, keys):
    space.source("s", [{"prompt": [U("x"), A("y")], "chosen": [U("Q"), A("A")], "rejected": [U("Q"), A("B")]}])
    with pytest.raises(UserError, match="give the source `kind: chat`"):
        space.build()
    space.recipe["sources"]["s"] |= keys
    assert (space.build().texts()[0].count("<|im_start|>"), space.texts(trained_only=True)) == (4, ["A<|im_end|>"])
