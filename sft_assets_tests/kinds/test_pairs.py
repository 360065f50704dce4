"""Pairs of every shape, from the stored row to the shard."""

import json

import pytest

from sft_assets_tests.support.chats import A, S, T, U, call, tool
from sft_assets_tests.support.pair_rows import ASKED, END, HISTORY, SHAPES, STRINGS, WHOLE, turns
from sft_assets_tests.support.prompted import Encoded
from sft_assets_tests.support.tokenizers import trl_template


@pytest.mark.parametrize(("row", "prompt"), SHAPES.values(), ids=SHAPES)
def test_every_shape_is_a_pair_and_its_chosen_side_is_chat(bpe, row, prompt):
    pairs = Encoded("preference", [row], bpe)
    assert pairs.texts == [[prompt, f"4{END}", f"5{END}"]]
    assert {topic for topic, _ in pairs.notes} <= {"unused_column"}
    assert Encoded("chat", [row], bpe).texts == [[f"{prompt}4{END}\n"]]


def test_the_id_is_of_what_a_pair_says_and_not_of_its_shape(bpe):
    same = [row for row, prompt in SHAPES.values() if prompt == ASKED]
    others = [{"prompt": "2+2?", "chosen": "5", "rejected": "4"}, {"prompt": "2+2?", "chosen": "4", "rejected": "6"}]
    shard = Encoded("preference", same + others, bpe).shard
    assert len(set(shard.row_ids[: len(same)])) == len(set(shard.hashes[: len(same)])) == 1
    assert (len(set(shard.row_ids)), len(set(shard.hashes)), len(set(shard.prompt_hashes))) == (3, 3, 1)


@pytest.mark.parametrize(
    ("row", "reason"),
    [
        ({"context": [U("a")], "response1": "b", "response2": "c", "overall_preference": 0}, "tie"),
        ({"context": [U("a")], "response1": "b", "response2": "c", "overall_preference": None}, "bad_field"),
        ({"prompt": "a", "chosen": "b", "rejected": "b"}, "identical_pair"),
        ({"chosen": [U("a"), A("b")], "rejected": [U("a"), A("b", id=1)]}, "identical_pair"),
        ({"chosen": [U("a"), A("b")], "rejected": [U("x"), A("c")]}, "different_prompts"),
        ({"chosen": [S("s"), U("a"), A("b")], "rejected": [U("a"), A("c")]}, "different_prompts"),
        (
            {"chosen": [U("a"), A("b"), U("c"), A("d")], "rejected": [U("a"), A("x"), U("c"), A("e")]},
            "different_prompts",
        ),
        ({"chosen": [U("a"), A("b"), U("c"), A("d")], "rejected": [U("a"), A("b")]}, "different_prompts"),
        ({"prompt": [U("3+3?")], **WHOLE}, "different_prompts"),
        ({"chosen": [U("a"), A("b")], "rejected": [U("a")]}, "no_answer"),
        ({"prompt": "a", "chosen": "Human: a\n\nAssistant: b", "rejected": "Human: a"}, "no_answer"),
        ({"prompt": "a", "chosen": [A("b")], "rejected": []}, "no_answer"),
        ({"prompt": "a", "chosen": "b", "rejected": None}, "empty_answer"),
        ({"prompt": "a", "chosen": " ", "rejected": "b"}, "empty_answer"),
        ({"prompt": "a", "chosen": True, "rejected": False}, "bad_field"),
        ({"prompt": "a", "chosen": ["b"], "rejected": ["c"]}, "bad_message"),
        ({"prompt": "a", "chosen": "b", "rejected": "\ud800"}, "bad_field"),
        (STRINGS, "no_prompt"),
        ({"prompt": "a", **STRINGS, "images": ["a.png"]}, "multimodal"),
        ({"prompt": "a", "chosen": "b"}, "unknown_shape"),
        (7, "unknown_shape"),
    ],
)
def test_a_bad_pair_is_rejected_and_its_neighbours_stay(bpe, row, reason):
    pairs = Encoded("preference", [WHOLE, row, WHOLE], bpe)
    assert (pairs.rejected, pairs.texts) == ({2: reason}, [[ASKED, f"4{END}", f"5{END}"]] * 2)


@pytest.mark.parametrize("rows", [[], [STRINGS]])
def test_a_shard_without_examples_has_its_columns(bpe, rows):
    assert Encoded("preference", rows, bpe).shard.columns.type.names == ["prompt_length", "chosen_length"]


@pytest.mark.parametrize(
    ("rejected", "keys"),
    [
        ("four", {"replace": {"four": "4"}}),
        ("<think>Hm.</think>4", {"reasoning": "drop"}),
        (" 4\n", {"template": trl_template("llama3")}),  # it trims
    ],
)
def test_answers_that_become_alike_are_rejected(bpe, rejected, keys):
    row = {"prompt": "2+2?", "chosen": "4", "rejected": rejected}
    assert Encoded("preference", [row], bpe).rejected == {}
    assert Encoded("preference", [row], bpe, **keys).rejected == {1: "identical_pair"}


def test_rules_act_on_the_prompt_and_on_both_answers(bpe):
    rows = [
        {"prompt": [S("Old."), U("NAME?")], "chosen": "NAME!", "rejected": "Not NAME."},
        {"prompt": "a", "chosen": "b", "rejected": "Sorry."},
    ]
    keys = {"replace": {"NAME": "Ada"}, "system": "New.", "drop_matching": {"assistant": "^Sorry"}}
    pairs = Encoded("preference", rows, bpe, keep_columns=["chosen"], **keys)
    assert pairs.texts == [[turns(("system", "New."), ("user", "Ada?")), f"Ada!{END}", f"Not Ada.{END}"]]
    assert (pairs.rejected, pairs.shard.kept_columns.to_pylist()) == ({2: "filtered"}, [{"chosen": '"NAME!"'}])
    assert Encoded("preference", rows[:1], bpe, system=None).texts[0][0] == turns(("user", "NAME?"))


def test_calls_that_both_conversations_make_are_prompt_and_any_others_are_answer(bpe):
    start = [U("Tea?"), A("", tool_calls=[call("brew", {"cups": 2})]), T("Brewed.")]
    rows = [
        {"chosen": [*start, A("Here.")], "rejected": [*start, A("No.")], "tools": [tool("brew")]},
        {"chosen": [*start, A("Here.")], "rejected": [start[0], A("No.")], "tools": [tool("brew")]},
    ]
    shared, own = Encoded("preference", rows, bpe).texts
    assert ("Brewed." in shared[0], shared[1:]) == (True, [f"Here.{END}", f"No.{END}"])
    assert (own[0].endswith(turns(("user", "Tea?"))), own[2]) == (True, f"No.{END}")
    assert own[0] + own[1] == shared[0] + shared[1]


@pytest.mark.parametrize(
    ("row", "notes"),
    [
        ({"prompt": "2+2?", **STRINGS, "id": 7, "note": ""}, [("unused_column", "id")]),
        ({"prompt": "2+2?", "chosen": [A("4")], "rejected": [A("5", why="Off by one.")]}, [("unused_field", "why")]),
        ({"prompt": [U("2+2?", mood="calm")], **STRINGS}, [("unused_field", "mood")]),
        ({"prompt": [U("2+2?"), A("It is")], **STRINGS}, [("prompt_answered", "earlier_answer")]),
        ({"prompt": "2+2?", "chosen": "2+2? 4", "rejected": "2+2? 5"}, [("prompt_repeated", "repeated_prompt")]),
        ({"prompt": "3+3?", **WHOLE}, [("prompt_apart", "prompt"), ("unused_column", "prompt")]),
        (
            {"question": "Who?", "context": "Ada.", **STRINGS},
            [("prompt_apart", "context"), ("unused_column", "context")],
        ),
        ({"prompt": "2+2?", "chosen": [A("4")], "rejected": [A("5", weight=0)]}, [("flags_unheeded", "flags")]),
        (
            {**WHOLE, "score_chosen": 7.0, "score_rejected": 7},
            [("equal_scores", "score_chosen"), ("unused_column", "score_chosen"), ("unused_column", "score_rejected")],
        ),
    ],
)
def test_what_a_pair_leaves_unused_is_named_until_the_source_excuses_it(bpe, row, notes):
    assert Encoded("preference", [row], bpe).notes == notes
    excused = Encoded("preference", [row], bpe, ignore_fields=[notes[0][1]]).notes
    assert {topic for topic, _ in excused} <= {"unused_column"}


@pytest.mark.parametrize(
    ("chosen", "rejected", "topics"),
    [("7", "7.0", ["equal_scores"]), (2, 8.5, ["lower_score"]), ("10", "9", []), (None, None, []), ("", "", [])],
)
def test_scores_that_dont_favour_the_chosen_side_warn(bpe, chosen, rejected, topics):
    notes = Encoded("preference", [{**WHOLE, "chosen-rating": chosen, "rejected-rating": rejected}], bpe).notes
    assert [topic for topic, _ in notes if topic != "unused_column"] == topics


@pytest.mark.parametrize(
    ("keys", "subjects"),
    [
        ({"prompt_template": "Think. {{ prompt }}"}, ["prompt_template"]),
        ({"prompt_template": "Think. {{ prompt }}", "ignore_fields": ["prompt_template"]}, []),
        ({"prompt": "reworded"}, ["reworded"]),
        ({"prompt": "prompt"}, []),
    ],
)
def test_a_named_prompt_that_whole_sides_dont_have_warns(bpe, keys, subjects):
    pairs = Encoded("preference", [{"prompt": "2+2?", "reworded": "Two and two?", **WHOLE}], bpe, **keys)
    assert pairs.texts[0][0] == ASKED
    assert [subject for topic, subject in pairs.notes if topic == "prompt_unused"] == subjects


def test_only_the_answers_are_trained_and_no_segment_crosses_a_part(bpe):
    pairs = Encoded("preference", [{"prompt": [*HISTORY, U("2+2?")], **STRINGS}], bpe)
    segments, (prompt, chosen, rejected) = pairs.shard.segments[0], pairs.ids[1]
    assert segments["trained"].repeat(segments["length"]).tolist() == [False] * len(prompt) + [True] * 4
    assert {len(prompt), len(prompt + chosen), len(prompt + chosen + rejected)} <= set(segments["length"].cumsum())


def test_a_special_token_that_an_answer_spells_stays_text(bpe):
    [(_, chosen, _)] = Encoded("preference", [{"prompt": "a", "chosen": f"b{END}", "rejected": "c"}], bpe).ids.values()
    assert chosen.count(4) == 1  # the id of END


def test_an_answer_that_brings_its_own_end_token_warns(bpe):
    rows = [
        {"prompt": "a", "chosen": "b", "rejected": rejected} for rejected in (f"c{END}", f"c{END}\n", f"{END}c", "c!!")
    ]
    notes = [Encoded("preference", [row], bpe, special_tokens_in_text="parse").notes for row in rows]
    assert notes == [[("doubled_end", "end_token")]] * 2 + [[], []]


def test_where_the_answers_start_does_not_depend_on_the_rows_before(bpe):
    template = (
        "{% for m in messages %}<|im_start|>{{ m.role }}\n{{ '>' if m.role == 'assistant' }}{{ m.content }}<|im_end|>"
        "{% endfor %}{{ '<|im_start|>assistant\n' ~ ('>' if quote else '') if add_generation_prompt }}"
    )
    rows = [{"prompt": "a", **STRINGS, "chat_template_kwargs": {"quote": quote}} for quote in (True, False)]
    assert [chosen for _, chosen, _ in Encoded("preference", rows, bpe, template).texts] == [f"4{END}", f">4{END}"]


def test_bare_strings_are_cut_before_a_token_that_straddles_the_boundary(mistral):
    rows = [
        {"prompt": "The sky is bl", "chosen": "ue.", "rejected": "ack."},
        {"chosen": "The sky is blue.", "rejected": "The sky is black."},
    ]
    pairs = Encoded("preference", rows, mistral, as_chat=False)
    assert pairs.texts == [["The sky is", "blue.</s>", "black.</s>"]] * 2


def test_an_answer_that_is_json_stays_text(bpe):
    answer = json.dumps([U("a")])
    row = {"prompt": "2+2?", "chosen": answer, "rejected": "No."}
    assert Encoded("preference", [row], bpe).texts == [[ASKED, answer + END, f"No.{END}"]]


def test_a_template_that_writes_the_prompt_by_its_answer_gives_no_pair(bpe):
    template = (
        "{{ 'Long. ' if messages[-1].content | length > 99 }}"
        "{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content }}<|im_end|>{% endfor %}"
    )
    row = {"prompt": "2+2?", "chosen": "4", "rejected": "5" * 100}
    assert Encoded("preference", [row], bpe, template).rejected == {1: "different_prompts"}
