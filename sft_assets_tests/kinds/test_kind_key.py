"""What a source is read as, with `kind` and without; and each kind through a whole build."""

import pytest

from sft_assets.cli.preview import show_preview
from sft_assets.core.errors import UserError
from sft_assets.stages.pin import pin
from sft_assets_tests.support.chats import A, U, chat
from sft_assets_tests.support.pair_rows import ASKED, END, SHAPES, STRINGS, WHOLE
from sft_assets_tests.support.workspace import parquet

pytestmark = pytest.mark.usefixtures("chatml_eos")

ULTRAFEEDBACK, _ = SHAPES["UltraFeedback"]
PAIR = {"prompt": "2+2?", **STRINGS}
STORY = " ".join(f"word{number}" for number in range(60))


def pinned(space, row, **keys):
    space.source("s", [row], **keys)
    space.dataset["outputs"] = ["parquet"]
    return pin(space.selection().partitions["s"], space.store)


def test_pairs_are_detected_unless_they_hold_a_finished_conversation(space):
    kinds = {name: pinned(space, row).raw.shape.kind for name, (row, _) in SHAPES.items()}
    assert {name for name, kind in kinds.items() if kind != "preference"} == {
        "UltraFeedback",
        "a conversation beside strings",
    }


@pytest.mark.parametrize(
    ("row", "keys"),
    [
        (ULTRAFEEDBACK, {}),
        (WHOLE, {"column": "chosen"}),
        (PAIR, {"prompt": "prompt", "completion": "chosen", "as_chat": True}),
    ],
)
def test_pairs_that_are_read_as_chat_warn_until_kind_settles_it(space, row, keys):
    space.source("s", parquet([row]), "s.parquet", **keys)
    assert (space.build().texts(), space.warnings) == ([f"{ASKED}4{END}\n"], [("pairs_as_chat",)])
    space.recipe["sources"]["s"]["kind"] = "chat"
    assert (space.build().texts(), space.warnings) == ([f"{ASKED}4{END}\n"], [])
    assert pinned(space, row, kind="preference").raw.shape.kind == "preference"


def test_votes_without_a_kind_are_chat_and_warn_until_kind_settles_it(space):
    space.source("s", [chat(U("2+2?"), A("4"), label=True), chat(U("2+2?"), A("5"), label=False)])
    assert space.build().rejected == [(2, "marked_bad")]
    assert "`kind: unpaired`" in space.manifest["warning_details"][0]["message"]
    space.recipe["sources"]["s"]["kind"] = "chat"
    assert (space.build().rejected, space.warnings) == ([(2, "marked_bad")], [])


def test_pairs_beside_token_ids_warn_that_only_the_ids_are_read(space):
    space.source("s", [PAIR | {"input_ids": [5, 6]}])
    assert space.build().warnings == [("pairs_as_ids",)]
    space.recipe["sources"]["s"]["kind"] = "text"
    assert space.build().warnings == []


def test_documents_beside_responses_stay_text(space):
    row = {"text": "a", "response1": "b", "response2": "c", "overall_preference": 1}
    assert pinned(space, row).raw.shape.kind == "text"


def test_kind_decides_between_text_and_chat(space):
    row = chat(U("a"), A("b"), text="c")
    assert [pinned(space, row, **keys).raw.shape.kind for keys in ({}, {"kind": "text"})] == ["chat", "text"]
    space.source("s", [{"text": "a"}, {"text": "b"}, chat(U("a"), A("b"))], kind="chat")
    assert pin(space.selection().partitions["s"], space.store).raw.shape.kind == "chat"


def test_as_chat_false_is_a_setting_of_pairs_and_naming_their_kind_is_none(space):
    detected, named, bare = (pinned(space, PAIR, **keys) for keys in ({}, {"kind": "preference"}, {"as_chat": False}))
    assert detected.spec.reading == named.spec.reading != bare.spec.reading


@pytest.mark.parametrize(
    ("row", "keys", "message"),
    [
        (PAIR, {"kind": "prompts", "prompt": "prompt", "completion": "chosen"}, "Remove `completion`"),
        (PAIR, {"prompt": "prompt"}, "stands alone only with `kind: prompts` or `kind: preference`"),
        (PAIR, {"kind": "preference", "split_turns": True}, "Remove `split_turns`"),
        (PAIR, {"split_turns": True}, "which `split_turns` can't split"),
        (PAIR, {"kind": "unpaired", "label": None}, "needs a label"),
        (PAIR, {"kind": "chat", "dialect": "text"}, "makes text"),
        (PAIR, {"kind": "preference", "column": "chosen"}, "names one side"),
        (PAIR, {"kind": "text"}, "Set `column` to the text"),
        ({"text": "a"}, {"kind": "preference"}, "has no pairs among the columns text"),
        ({"text": "a"}, {"kind": "prompts"}, "Name its column with `prompt`"),
        ({"text": "a"}, {"kind": "chat"}, "Set `column` to the messages"),
        (chat(U("a"), A("b")), {"kind": "unpaired"}, "has no column `label`"),
        ({"input_ids": [1]}, {"kind": "chat"}, "which is text"),
    ],
)
def test_a_kind_that_fits_neither_the_keys_nor_the_rows_is_refused(space, row, keys, message):
    with pytest.raises(UserError, match=message):
        pinned(space, row, **keys)


def test_keys_that_can_have_no_effect_warn(space):
    keys = {"kind": "prompts", "label": "chosen", "checks": {"mask_ratio": {"min": 0.5}}}
    assert [own.note.subject for own in pinned(space, PAIR, **keys).raw.shape.findings] == ["label", "mask_ratio"]


def test_preview_shows_the_parts_of_each_kind(space, capsys):
    space.source("pairs", [PAIR])
    space.source("votes", [chat(U("2+2?"), A("5"), label=False)], kind="unpaired")
    space.source("asked", [{"question": "2+2?"}], kind="prompts")
    space.recipe["datasets"] = {key: {"sources": key, "outputs": "parquet"} for key in space.recipe["sources"]}
    show_preview(space.save(), [], 1)
    titles = [line.partition(":")[0] for line in capsys.readouterr().out.splitlines() if line.endswith(" tokens")]
    assert titles[:6] == ["prompt", "chosen", "rejected", "prompt", "completion, label false (bad)", "prompt"]


@pytest.mark.parametrize(
    ("kind", "rows", "dropped"),
    [
        (
            "preference",
            [
                {"prompt": STORY, **STRINGS},
                {"prompt": f"{STORY} Well?", **STRINGS},
                {"prompt": "Recite.", "chosen": "No.", "rejected": STORY.replace("word", "item")},
                PAIR,
                PAIR,
            ],
            ["near_duplicate", "contaminated", "near_duplicate"],
        ),
        (
            "unpaired",
            [chat(U(STORY), A(answer), label=label) for answer, label in (("4", 1), ("4", 0), ("5", 0), ("4", 1))],
            ["near_duplicate", "near_duplicate"],
        ),
        (
            "prompts",
            [{"prompt": text} for text in (STORY, f"{STORY} Well?", STORY.replace("word", "item"), "2+2?")],
            ["near_duplicate", "contaminated"],
        ),
    ],
)
def test_each_kind_is_curated(space, kind, rows, dropped):
    space.source("s", rows, kind=kind)
    space.recipe["checks"] = {"mask_ratio": {"min": 0}}
    space.write("quiz.jsonl", [{"question": STORY.replace("word", "item")}])
    space.recipe["benchmarks"] = {"quiz": {"path": "quiz.jsonl", "column": "question"}}
    space.build(outputs="parquet", dedup="near", decontaminate=["quiz"])
    assert sorted(reason for _, reason in space.rejected) == sorted(dropped)
