"""How many tokens a dataset has, and what became of the others."""

import pytest

from sft_assets.core.errors import UserError
from sft_assets.recipe.dataset import DatasetSpec
from sft_assets_tests.support.chats import numbered_chats
from sft_assets_tests.support.documents import document, documents, ids_of


@pytest.mark.parametrize(
    ("size", "tokens"),
    [
        ("400k", 400_000),
        ("1.2B", 1_200_000_000),
        ("1e9", 10**9),
        ("1.5T", 15 * 10**11),
        ("3 m", 3 * 10**6),
        (2e3, 2000),
    ],
)
def test_sizes(size, tokens):
    assert DatasetSpec(sources="s", outputs="jsonl", shares={"s": 1}, total_tokens=size).total_tokens == tokens


def test_the_most_tokens_that_need_no_repeating(text_space):
    text_space.source("x", [document(number, 9) for number in range(300)])
    text_space.source("y", [document(number, 9) for number in range(300, 340)])
    text_space.build(shares={"x": 3, "y": 1}, total_tokens="max")
    assert {key: own["tokens"] for key, own in text_space.manifest["mix"].items()} == {"x": 1200, "y": 400}
    assert len(set(text_space.rows())) == 160


def test_a_split_document_goes_on_in_the_next_example(text_space):
    text_space.source("s", [{"text": "a b c d e"}, {"text": "a"}, {"text": "b c"}])
    assert text_space.build(max_length=3, overlong="split", bos=True).ids() == [
        *([1, 10, 11], [12, 13, 14], [2]),
        [1, 10, 2],
        *([1, 11, 12], [2]),
    ]
    assert text_space.manifest["sources"]["s"] == {"read": 3, "written": 3, "unused": 0, "rejected": {}}


def test_conversations_are_not_split(space):
    space.source("s", numbered_chats(3))
    with pytest.raises(UserError, match="`split` is for text"):
        space.build(overlong="split")


def test_tokens_that_max_length_cuts_are_counted(text_space):
    text_space.source("s", [document(0, 999)])
    assert text_space.build(max_length=10).manifest["mix"]["s"]["dropped_tokens"] == 990


def test_each_token_has_its_reason(text_space):
    text_space.source("s", [document(number, 9) for number in (0, 0, *range(1, 20))])
    text_space.build(dedup=True, sample={"s": 10}, repeat={"s": 0.5}, epochs=2, max_length=8)
    assert text_space.manifest["tokens"]["s"] == {
        "read": 210,
        "repeated": 40,
        "written": 80,
        "cut": {"max_length": 10},
        "left_out": {"duplicate": 10},
        "unused": {"sample": 100, "repeat": 50},
    }


@pytest.mark.parametrize(
    "length",
    [
        {"max_length": 12},
        {"max_length": 12, "overlong": "drop"},
        {"max_length": 12, "overlong": "split", "pack": True},
        {"chunk": 90},
        {"chunk": 90, "wrap": False},
    ],
    ids=str,
)
@pytest.mark.parametrize(
    "mix", [{"shares": {"x": 1, "y": 2}, "total_tokens": 3000, "epochs": 2}, {"sample": {"x": 90}}], ids=str
)
def test_the_accounts_are_those_of_the_files(text_space, small_blocks, length, mix):
    sources = {"x": documents(200) + documents(20), "y": documents(60, first=200)}
    for key, rows in sources.items():
        text_space.source(key, rows)
    text_space.build(shuffle=True, dedup=True, validation={"share": 0.2}, **length, **mix)
    origins = [origin for split in ("train", "val") for one in text_space.open(split=split) for origin in one.origins]
    for key, rows in sources.items():
        tokens, own = text_space.manifest["tokens"][key], [origin for origin in origins if origin.source == key]
        assert tokens["read"] == sum(len(ids_of(row)) for row in rows)
        assert tokens["written"] == sum(origin.stop - origin.start for origin in own)
        others = sum(sum(tokens[fate].values()) for fate in ("cut", "left_out", "unused"))
        assert tokens["read"] + tokens["repeated"] == tokens["written"] + others
        assert text_space.manifest["sources"][key]["written"] == len({origin.row for origin in own})


def test_chunks_in_megatron_are_warned_of(text_space):
    text_space.source("s", documents(10))
    (warning,) = text_space.build(chunk=8).manifest["warnings"]
    assert "would splice unrelated chunks" in warning
    assert text_space.build(outputs=["jsonl"]).manifest["warnings"] == []
