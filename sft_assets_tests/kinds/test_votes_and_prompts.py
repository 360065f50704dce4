"""Unpaired preferences and prompts, from the stored row to the shard."""

import pytest

from sft_assets_tests.support.chats import A, S, T, U, call, chat
from sft_assets_tests.support.pair_rows import ASKED, END, FOLLOWED_UP, HISTORY, INSTRUCTED, SHAPES, TRANSCRIPT, turns
from sft_assets_tests.support.prompted import Encoded
from sft_assets_tests.support.tokenizers import trl_template


@pytest.mark.parametrize(
    ("row", "keys", "prompt", "label"),
    [
        ({"prompt": "2+2?", "completion": "4", "label": True}, {}, ASKED, True),
        ({"prompt": [S("Add."), U("2+2?")], "completion": [A("4")], "label": False}, {}, INSTRUCTED, False),
        (chat(*HISTORY, U("2+2?"), A("4"), label=0), {}, FOLLOWED_UP, False),
        ({"prompt": TRANSCRIPT, "completion": " 4", "label": 1}, {}, FOLLOWED_UP, True),
        ({"prompt": "2+2?", "completion": [U("2+2?"), A("4")], "label": 1}, {}, ASKED, True),
        ({"prompt": "Hi", "completion": [*HISTORY, U("2+2?"), A("4")], "label": 1}, {}, FOLLOWED_UP, True),
        ({"prompt": [S("Add."), U("2+2?")], "completion": [U("2+2?"), A("4")], "label": 1}, {}, INSTRUCTED, True),
        ({"prompt": "2+2?", "completion": [S("Add."), U("2+2?"), A("4")], "label": 1}, {}, INSTRUCTED, True),
        (
            {"prompt": [U("2+2?"), A("5"), U("2+2?")], "completion": [U("2+2?"), A("4")], "label": 1},
            {},
            turns(("user", "2+2?"), ("assistant", "5"), ("user", "2+2?")),
            True,
        ),
        ({"instruction": "2+2?", "output": "4", "kto_tag": "True"}, {}, ASKED, True),
        ({"q": "2+2?", "a": "4", "ok": "false"}, {"prompt": "q", "completion": "a", "label": "ok"}, ASKED, False),
    ],
)
def test_a_vote_is_its_prompt_its_last_answer_and_its_label(bpe, row, keys, prompt, label):
    votes = Encoded("unpaired", [row], bpe, **keys)
    assert (votes.texts, votes.columns[0]["label"], votes.notes) == ([[prompt, f"4{END}"]], label, [])


def test_a_completion_of_several_steps_is_whole_and_of_a_conversation_only_the_last_answer_counts(bpe):
    steps = [A("", tool_calls=[call("brew", {})]), T("Brewed."), A("Here.")]
    rows = [{"prompt": [U("Tea?")], "completion": steps, "label": True}, chat(U("Tea?"), *steps, label=True)]
    given, last = Encoded("unpaired", rows, bpe).texts
    assert (given[0], last[1], "".join(given)) == (turns(("user", "Tea?")), f"Here.{END}", "".join(last))


def test_votes_that_differ_in_their_label_or_answer_are_no_copies(bpe):
    rows = [chat(U("2+2?"), A(answer), label=label) for answer, label in (("4", 1), ("4", 0), ("5", 0), ("4", True))]
    shard = Encoded("unpaired", rows, bpe).shard
    for numbers in (shard.row_ids.tolist(), shard.hashes.tolist()):
        assert [numbers.index(number) for number in numbers] == [0, 1, 2, 0]
    assert len(set(shard.prompt_hashes)) == 1


def test_a_bad_vote_is_rejected(bpe):
    rows = [chat(U("a"), A("b"), label=2), chat(U("a"), A("b")), chat(U("a"), label=1), chat(U("a"), A(""), label=1)]
    assert Encoded("unpaired", rows, bpe).rejected == {
        1: "bad_field",
        2: "bad_field",
        3: "no_answer",
        4: "empty_answer",
    }


@pytest.mark.parametrize(
    ("row", "keys", "prompt", "notes"),
    [
        ("2+2?", {}, ASKED, []),
        ({"prompt": "2+2?"}, {}, ASKED, []),
        ({"prompt": [S("Add."), U("2+2?")]}, {}, INSTRUCTED, []),
        ({"question": "2+2?", "answer": "4"}, {}, ASKED, [("unused_column", "answer")]),
        ({"q": "2+2?", "answer": "4"}, {"prompt": "q", "keep_columns": ["answer"], "system": "Add."}, INSTRUCTED, []),
        ({"a": 2}, {"prompt_template": "{{ a }}+{{ a }}?"}, ASKED, []),
        (chat(*HISTORY, U("2+2?"), answer="4"), {"keep_columns": ["answer"]}, FOLLOWED_UP, []),
        (chat(*HISTORY, U("2+2?"), A("4")), {}, FOLLOWED_UP, [("answer_unused", "answer")]),
        (chat(U("2+2?"), A("4")), {"ignore_fields": ["answer"]}, ASKED, []),
        ({"prompt": "2+2?", "completion": "4"}, {}, ASKED, [("answer_unused", "answer")]),
        (chat(A("Hello"), U("2+2?")), {}, turns(("assistant", "Hello"), ("user", "2+2?")), []),
        ({"prompt": "2+2="}, {"as_chat": False}, "2+2=", []),
        ({"prompt": "2+2?"}, {"template": "freqformer"}, ASKED, []),
    ],
)
def test_a_prompt_ends_with_the_generation_prompt(bpe, row, keys, prompt, notes):
    prompts = Encoded("prompts", [row], bpe, **keys)
    assert (prompts.texts, prompts.notes) == ([[prompt]], notes)
    assert not prompts.shard.segments.values["trained"].any()


@pytest.mark.parametrize(
    "kept",
    [{"instruction": "Add.", "output": "5"}, {"input": "Add.", "output": "5"}, {"query": "Add.", "response": "5"}],
)
def test_messages_in_prompt_come_before_the_strings_that_are_kept_beside_them(bpe, kept):
    row = {"prompt": [U("2+2?")], **kept}
    assert Encoded("prompts", [row], bpe).texts == [[ASKED]]
    assert Encoded("unpaired", [row | {"completion": [A("4")], "label": 1}], bpe).texts == [[ASKED, f"4{END}"]]


def test_pairs_give_their_prompts(bpe):
    shapes = [shape for name, shape in SHAPES.items() if "before whole sides" not in name]
    assert Encoded("prompts", [row for row, _ in shapes], bpe).texts == [[prompt] for _, prompt in shapes]


def test_a_row_that_asks_nothing_is_rejected(bpe):
    rows = [{"prompt": " "}, chat(A("4")), chat(), {"title": "a"}, chat(S("Add."), U("")), chat(*HISTORY, U(" "))]
    assert Encoded("prompts", rows, bpe).rejected == {
        1: "no_prompt",
        2: "no_prompt",
        3: "unknown_shape",
        4: "unknown_shape",
        5: "no_prompt",
        6: "no_prompt",
    }


def test_reasoning_that_the_template_strips_from_a_prompt_is_named(bpe):
    row = chat(U("Hi"), A("Hello", reasoning_content="Greet."), U("2+2?"))
    prompts = Encoded("prompts", [row], bpe, trl_template("qwen3"))
    assert (prompts.texts, prompts.notes) == ([[FOLLOWED_UP]], [("reasoning_stripped", "reasoning")])
