"""Validation rows and samples go by what a row says, and so hold still."""

from collections import Counter

import pytest

from sft_assets.core.errors import UserError
from sft_assets_tests.support.chats import A, U, chat, numbered_chats
from sft_assets_tests.support.documents import document, documents
from sft_assets_tests.support.tokenizers import trl_template

CHATS = numbered_chats(200)
DRAWS = [{"validation": {"share": 0.2}}, {"validation": {"rows": 40}, "sample": {"s": 80}}, {"repeat": {"s": 0.33}}]


def sides(space, rows=CHATS):
    """Returns the side of each written row, by its question."""
    return {
        rows[row - 1]["messages"][0]["content"]: split
        for split in space.manifest["splits"]
        for _, row in space.rows(split=split)
    }


def by_source(rows):
    return Counter(source for source, _ in rows)


@pytest.mark.parametrize("draw", DRAWS, ids=str)
def test_another_tokenizer_template_or_order_moves_no_row(space, mistral, draw):
    space.source("s", CHATS)
    before = sides(space.build(**draw))
    space.recipe["tokenizer"]["chat_template"] = str(space.write("qwen3.jinja", trl_template("qwen3")))
    assert sides(space.build()) == before
    space.recipe["tokenizer"] = {
        "name": str(mistral),
        "chat_template": "chatml",
        "add_special_tokens": ["<|im_start|>", "<|im_end|>"],
    }
    space.source("s", CHATS[::-1])
    assert sides(space.build(), CHATS[::-1]) == before


@pytest.mark.parametrize("draw", DRAWS, ids=str)
def test_a_lower_max_length_only_takes_away_the_rows_that_are_too_long(space, draw):
    space.source("s", CHATS)
    before = sides(space.build(**draw))
    after = sides(space.build(max_length=40))
    assert 10 < len(after) < len(before)
    assert after.items() < before.items()


@pytest.mark.parametrize("draw", DRAWS, ids=str)
def test_deleting_a_line_moves_at_most_the_rows_at_the_margins(space, draw):
    space.source("s", CHATS)
    before = sides(space.build(**draw))
    space.source("s", CHATS[1:])
    assert len(sides(space.build(), CHATS[1:]).items() - before.items()) <= 2


def test_the_seed_moves_the_sample_and_not_the_validation_rows(space):
    space.source("s", CHATS)
    held_out, sample = space.build(validation={"rows": 20}, sample={"s": 50}).rows(split="val"), space.rows()
    assert space.build(seed=1).rows(split="val") == held_out
    assert len(space.rows()) == len(sample) == 50
    assert len(set(space.rows()) & set(sample)) < 30


def test_a_sample_comes_before_repeat_and_caps_the_sources_of_its_entry_together(text_space):
    for number, key in enumerate(("a1", "a2", "b")):
        text_space.source(key, documents(100, first=100 * number))
    rows = Counter(text_space.build(sample={"a*": 50, "b": "1k"}, repeat={"a*": 2}).rows())
    assert Counter((source[0], times) for (source, _), times in rows.items()) == {("a", 2): 50, ("b", 1): 100}


def test_copies_of_one_row_are_sampled_one_by_one(text_space):
    text_space.source("s", documents(1) * 100)
    assert len(text_space.build(sample={"s": 30}).rows()) == 30


@pytest.mark.parametrize("validation", [0.3, {"share": 0.3}, {"rows": 20}], ids=str)
def test_the_examples_of_one_row_stay_on_one_side(space, validation):
    space.source("s", [chat(*row["messages"], U("More?"), A("No.")) for row in CHATS[:60]], split_turns=True)
    held_out = Counter(space.build(validation=validation).rows(split="val"))
    assert set(held_out.values()) == {2}
    assert not held_out.keys() & set(space.rows())


def test_prompts_on_both_sides_are_counted_and_by_prompt_there_are_none(space):
    space.source("s", [chat(U(f"{number % 50}?"), A(f"{number}")) for number in range(150)])
    space.source("t", [chat(U(f"{number}?"), A("Another answer")) for number in range(50)])

    def shared():
        trained = {(row - 1) % 50 for _, row in space.rows()}
        return sum((row - 1) % 50 in trained for _, row in space.rows(split="val"))

    assert space.build(validation={"share": 0.2}).manifest["shared_prompts"] == shared() > 20
    for size in ({"share": 0.2}, {"rows": 30}):
        assert space.build(validation={**size, "by": "prompt"}).manifest["shared_prompts"] == shared() == 0
        assert len(space.rows(split="val")) >= 20


def test_a_split_by_column_keeps_its_values_together(text_space):
    rows = [row | {"site": number % 20 or None} for number, row in enumerate(documents(400))]
    text_space.source("s", rows, keep_columns=["site"])
    held_out = Counter(
        (row - 1) % 20 for _, row in text_space.build(validation={"share": 0.4, "by": "site"}).rows(split="val")
    )
    assert 0 < held_out.pop(0) < 20  # rows with no value each go their own way
    assert set(held_out.values()) == {20}


@pytest.mark.parametrize(
    ("mix", "expected"),
    [
        ({}, {"x": 30, "y": 30}),
        ({"repeat": {"x": 0.2}}, {"x": 10, "y": 50}),
        ({"sample": {"x": 150}}, {"x": 20, "y": 40}),
        ({"shares": {"x": 3, "y": 1}, "total_tokens": "max"}, {"x": 45, "y": 15}),
    ],
    ids=str,
)
def test_a_number_of_validation_rows_follows_the_mix(text_space, mix, expected):
    text_space.source("x", documents(300))
    text_space.source("y", documents(300, first=300))
    assert by_source(text_space.build(validation={"rows": 60}, **mix).rows(split="val")) == expected


def test_validation_takes_at_most_half_of_a_small_source(text_space):
    text_space.source("x", documents(300))
    text_space.source("y", documents(10, first=300))
    assert by_source(text_space.build(validation={"rows": 60}, repeat={"y": 30}).rows(split="val")) == {"x": 55, "y": 5}


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"validation": {"by": "prompt"}}, "validation: give either `share` or `rows`"),
        ({"validation": {"share": 1}}, "validation.share: Input should be less than 1"),
        ({"validation": {"rows": "2M"}}, "at most 1,000,000. Give a `share`"),
        ({"validation": {"rows": 10}}, "`validation` took all the rows"),
        ({"validation": {"rows": 10}, "chunk": 7}, "`validation` took all the rows"),
        ({"validation": {"rows": 1, "by": "site"}}, "`s` doesn't keep a column `site`. Name it in .*keep_columns"),
        ({"sample": {"z": 1}}, "sample: no source matches `z`"),
        ({"sample": {"s": "1.5"}}, "sample.s: Input should be a valid integer"),
        ({"shares": {"s": 1}, "total_tokens": "1.2 billion"}, "total_tokens: expected a whole number, such as"),
        ({"repeat": {"s": 101}, "epochs": 100}, "would repeat 10,100 times; the limit is 10,000"),
    ],
    ids=str,
)
def test_mistakes_are_named(text_space, settings, message):
    text_space.source("s", documents(10))
    with pytest.raises(UserError, match=message):
        text_space.build(**settings)


def test_a_sample_of_rows_that_are_all_too_long_is_named(text_space):
    text_space.source("s", [document(0, 5), *(document(number, 20) for number in range(1, 300))])
    with pytest.raises(UserError, match="The rows that `sample` drew are too long"):
        text_space.build(sample={"s": 2}, max_length=10, overlong="drop")


def test_fewer_validation_rows_than_were_asked_for_is_a_warning(text_space):
    text_space.source("s", [document(number, 30 if number % 2 else 5) for number in range(40)])
    assert text_space.build(validation={"rows": 16}).warnings == []
    held_out = [row for _, row in text_space.rows(split="val")]
    fitting = sum(row % 2 for row in held_out)
    [warning] = text_space.build(max_length=10, overlong="drop").manifest["warnings"]
    assert warning.startswith(f"d: `validation` asks for 16 rows, and has {fitting}.")
