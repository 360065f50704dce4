"""Datasets of pairs, votes and prompts: from their shards to their files, and as people are shown them."""

import json

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from sft_assets.checks.verify import verify
from sft_assets.cli.build import run_build
from sft_assets.cli.inspect import _as_json, run_inspect
from sft_assets.core.errors import UserError
from sft_assets.formats import parquet
from sft_assets_tests.support.chats import numbered_chats
from sft_assets_tests.views.test_report import ATTACK, Page


def pair(prompt, chosen, rejected):
    """As bare strings under the toy tokenizer, `wN` is the id N, a to e are 10 to 14, and an answer ends with 2."""
    return {"prompt": prompt, "chosen": f" {chosen}", "rejected": f" {rejected}"}


def vote(prompt, completion, label):
    return {"prompt": prompt, "completion": f" {completion}", "label": label}


def built(space, kind, rows, **settings):
    space.source("s", rows, kind=kind, as_chat=False)
    return space.build(outputs=["parquet"], **settings)


def stored(space, split="train_dataset"):
    return [tuple(row.values()) for row in pq.read_table(space.published / "parquet" / split).to_pylist()]


PAIRS = [
    pair("w4 w5", "a b c d e", "e"),
    pair("w6", "a", "b c d e a b"),
    pair("w4 w5", "a b c d", "a b c e"),
    pair("w4 w5 w6 w7 w8", "a", "b"),
    pair("w7", "a", "b"),
    pair("w4 w5", "a b c a a", "e"),
]


def test_a_pair_is_cut_side_by_side_and_every_token_is_counted(text_space):
    space = built(text_space, "preference", PAIRS, max_length=5, overlong="truncate", dedup=True)
    assert pq.read_table(space.published / "parquet/train_dataset").column_names == [
        "prompt_ids",
        "chosen_ids",
        "rejected_ids",
    ]
    assert stored(space) == [([4, 5], [10, 11, 12], [14, 2]), ([6], [10, 2], [11, 12, 13, 14]), ([7], [10, 2], [11, 2])]
    assert space.rejected == [(3, "identical_pair"), (4, "too_long"), (6, "duplicate")]
    manifest = space.manifest
    assert manifest["tokens"]["s"] == {
        "read": 56,
        "repeated": 0,
        "written": 19,
        "cut": {"max_length": 6},
        "left_out": {"identical_pair": 12, "too_long": 9, "duplicate": 10},
        "unused": {},
    }
    assert manifest["balance"]["s"] == {
        "examples": {"chosen_longer": 1, "same_length": 1, "rejected_longer": 1},
        "tokens": {"prompt": 4, "chosen": 7, "rejected": 8},
    }
    assert (manifest["format_version"], manifest["kind"], manifest["histograms"]["lengths"]) == (
        2,
        "preference",
        {"2": 1, "3": 2},
    )
    example = space.open()[0]
    assert (example.chosen_ids.tolist(), example.rejected_ids.tolist()) == ([10, 11, 12], [14, 2])
    assert (example.loss_mask.tolist(), example.origins[0].row) == ([0, 0, 1, 1, 1, 1, 1], 1)
    assert not hasattr(example, "completion_ids")
    assert verify(space.published).problems == []


def test_by_default_a_pair_is_whole_or_left_out(text_space):
    space = built(text_space, "preference", PAIRS[3:], max_length=7)
    assert stored(space) == [([4, 5, 6, 7, 8], [10, 2], [11, 2]), ([7], [10, 2], [11, 2])]
    assert [row["detail"] for row in space.ledger] == ["8 tokens: over max_length 7"]


def test_only_the_same_parts_in_the_same_order_are_a_copy(text_space):
    rows = [pair("a", "b c", "d"), pair("a", "d", "b c"), pair("a b", "c", "d"), pair("a", "b c", "d")]
    assert built(text_space, "preference", rows, dedup=True).rejected == [(4, "duplicate")]


def test_votes_keep_their_labels_and_a_copy_has_the_same_one(text_space):
    rows = [vote("a", "b", True), vote("a", "b", False), vote("a", "b", True), vote("c", "d e", False)]
    space = built(text_space, "unpaired", rows, dedup=True)
    assert stored(space) == [([10], [11, 2], True), ([10], [11, 2], False), ([12], [13, 14, 2], False)]
    assert [example.label for example in space.open()] == [True, False, False]
    assert space.manifest["balance"]["s"]["examples"] == {"good": 1, "bad": 2}
    assert ("one_label",) not in space.warnings
    assert ("one_label",) in built(space, "unpaired", rows[1::2]).warnings


def test_prompts_are_whole_and_train_nothing(text_space):
    space = built(text_space, "prompts", [{"prompt": "a b c"}, {"prompt": "a b"}], max_length=2)
    (example,) = space.open()
    assert (example.prompt_ids.tolist(), example.loss_mask.tolist()) == ([10, 11], [0, 0])
    assert (space.rejected, verify(space.published).problems) == ([(1, "too_long")], [])


def test_each_pair_stays_itself_through_shards_blocks_samples_and_epochs(text_space, small_blocks):
    numbers = [(4 + row % 6, 4 + row // 6 % 6, 4 + row // 36) for row in range(216)]
    rows = [pair(f"w{p} w{q}", f"w{r} a" + " b" * (p % 4), f"w{r} c" + " d" * (q % 3)) for p, q, r in numbers]
    text_space.source("t", rows[:100], kind="preference", as_chat=False)
    settings = {"validation": {"rows": 12, "by": "prompt"}, "sample": {"s": 50}, "repeat": {"t": 2}, "epochs": 2}
    space = built(text_space, "preference", rows[100:], shuffle=True, max_length=6, overlong="truncate", **settings)
    expected = [([p, q], [r, 10, *[11] * (p % 4), 2][:4], [r, 12, *[13] * (q % 3), 2][:4]) for p, q, r in numbers]
    for split, folder in (("train", "train_dataset"), ("val", "validation_dataset")):
        origins = space.rows(split=split)
        assert stored(space, folder) == [expected[row - 1 + 100 * (source == "s")] for source, row in origins]
    train, val = stored(space), stored(space, "validation_dataset")
    assert not {tuple(row[0]) for row in train} & {tuple(row[0]) for row in val}
    assert [source for source, _ in space.rows()].count("s") == 100
    longer = sum(own["examples"]["chosen_longer"] for own in space.manifest["balance"].values())
    assert longer == sum(len(chosen) > len(rejected) for _, chosen, rejected in train)


@pytest.mark.parametrize(
    ("kind", "rows", "spoil", "problem"),
    [
        ("unpaired", [vote("a", "b", True)], {"label": [False]}, "another label"),
        ("preference", [pair("a", "b", "c")], {"chosen_ids": [[11]], "rejected_ids": [[2, 12, 2]]}, "other bounds"),
        ("preference", [pair("a", "b", "c")], {"chosen_ids": [[12, 2]], "rejected_ids": [[11, 2]]}, "other ids"),
    ],
)
def test_a_writer_that_spoils_a_part_publishes_nothing(text_space, monkeypatch, kind, rows, spoil, problem):
    sound = parquet._part_columns
    monkeypatch.setattr(parquet, "_part_columns", lambda *arguments: sound(*arguments) | spoil)
    with pytest.raises(UserError, match=f"train example 0 has {problem}"):
        built(text_space, kind, rows)
    assert not text_space.published.exists()


def test_verify_finds_the_faults_of_another_tools_pairs(tmp_path, toy):
    sides = [([10, 2], [11, 2]), ([10, 2, 2], [11, 2]), ([10, 2], [1, 11, 2]), ([10, 2], [10, 2]), ([], [11, 2])]
    rows = [{"prompt_ids": [4], "chosen_ids": chosen, "rejected_ids": rejected} for chosen, rejected in sides]
    pq.write_table(pa.Table.from_pylist(rows), tmp_path / "pairs.parquet")
    assert [problem.partition(": 1 of 5 pairs have ")[2] for problem in verify(tmp_path, str(toy)).problems] == [
        "the stop token twice at the end of `chosen_ids`; the first is 1.",
        "a BOS at the start of `rejected_ids`; the first is 2.",
        "empty `chosen_ids`; the first is 4.",
        "the same ids on both sides; the first is 3.",
    ]


def test_inspect_and_the_report_show_a_pair_as_a_pair(space, capsys):
    rows = [pair("Q?", f"Yes {ATTACK}", "No"), pair("R?", "Quite so, yes", "No"), pair("S?", "A", "Not at all")]
    space.source("s", rows)
    space.build(outputs=["parquet"])
    run_inspect(space.published, "0-d", None, None, as_json=False)
    prompt = "<|im_start|>user\nQ?<|im_end|>\n<|im_start|>assistant\n"
    assert capsys.readouterr().out == f"prompt:\n{prompt}\nchosen:\n Yes {ATTACK}<|im_end|>\nrejected:\n No<|im_end|>\n"
    run_inspect(space.published, "0", None, None, as_json=False)
    shown = capsys.readouterr().out
    assert shown.index("Q?") < shown.index("\nchosen: ") < shown.index("Yes") < shown.index("\nrejected: ")
    document = json.loads(json.dumps(_as_json(0, space.open()[0], None)))
    assert tuple(document[f"{part['name']}_ids"] for part in document["parts"]) == stored(space)[0]

    page = Page((space.published / "report.html").read_text())
    assert "3training pairs" in page.text
    assert "66.7%chosen is longer" in page.text
    assert "padding at" not in page.text
    assert page.text.index("Chosen ·") < page.text.index(ATTACK) < page.text.index("Rejected ·")
    assert "script" not in page.tags


@pytest.mark.parametrize(
    ("kind", "settings", "message"),
    [
        (
            "preference",
            {"outputs": ["parquet", "megatron"]},
            "outputs: `megatron` can't hold `s`.* Choose from: parquet",
        ),
        ("prompts", {"outputs": ["llama_factory"]}, "outputs: `llama_factory` can't hold"),
        ("preference", {"pack": True}, "pack doesn't apply to the pairs of `s`"),
        ("unpaired", {"chunk": 8}, "chunk doesn't apply to the votes of `s`"),
        ("unpaired", {"train_on": "assistant"}, "train_on doesn't apply"),
        ("preference", {"train_turns": "last", "bos": True}, "bos doesn't apply.*\n.*train_turns doesn't apply"),
        ("preference", {"overlong": "split"}, "overlong: `split` is for text"),
        ("prompts", {"overlong": "truncate"}, "overlong: `truncate` would cut the generation prompt"),
        ("prompts", {"shares": {"s": 1}, "total_tokens": 9, "shares_count": "trained_tokens"}, "shares_count"),
    ],
)
def test_what_makes_no_sense_for_a_kind_is_refused_without_reading_a_file(space, kind, settings, message):
    space.recipe["sources"]["s"] = {"path": "missing.jsonl", "kind": kind}
    space.dataset |= {"outputs": ["parquet"], **settings}
    with pytest.raises(UserError, match=rf"datasets\.d\.{message}"):
        space.selection()


def test_detected_pairs_are_refused_before_any_work(space):
    space.source("pairs", [pair("a", "b", "c")])
    with pytest.raises(UserError, match="`megatron` can't hold `pairs`"):
        space.build()
    with pytest.raises(UserError, match="`megatron` can't hold `pairs`"):
        run_build(space.save(), [], [], dry_run=True)
    space.source("chats", numbered_chats(2))
    with pytest.raises(UserError, match="`pairs` is of the kind preference and `chats` of the kind chat"):
        space.build(outputs=["parquet"])
    assert not space.shards()


def test_the_collator_of_sequences_refuses_a_pair(text_space):
    loaders = pytest.importorskip("sft_assets.loaders")
    with pytest.raises(UserError, match="prompt_ids, chosen_ids, rejected_ids"):
        loaders.PackedCollator()(list(built(text_space, "preference", PAIRS[:1]).open()))
