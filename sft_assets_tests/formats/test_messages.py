"""The output `messages`: what its lines hold, and that they give the same tokens as a source."""

import json

import datasets
import pytest

from sft_assets.checks.verify import verify
from sft_assets.core.errors import UserError
from sft_assets.formats import messages
from sft_assets.mixing.row_columns import RowLines
from sft_assets_tests.support.chats import A, S, T, U, call, chat, numbered_chats, tool
from sft_assets_tests.support.dialect_rows import DIALECT_ROWS
from sft_assets_tests.support.workspace import Workspace, contents

BOTH = ["parquet", "messages"]
# It writes all that a conversation can hold, and shows the order of a call's keys.
TELLING = (
    "{{ tools | tojson if tools }}{{ mood }}{% for m in messages %}<|im_start|>{{ m.role }}{{ m.name }}\n"
    "{% if m.reasoning_content %}<think>{{ m.reasoning_content }}</think>{% endif %}{{ m.content or '' }}"
    "{% for c in m.tool_calls or [] %}{{ c | tojson }}{% endfor %}<|im_end|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
)
CALLING = [U("Brew."), A("", tool_calls=[call("brew", {"cups": 2})]), T("Brewed.", tool_call_id="call00001")]


def rows_of(space, split="train"):
    with (space.published / "messages" / f"{split}.jsonl").open("rb") as file:
        return [json.loads(line) for line in file]


def said(space):
    return [{key: value for key, value in row.items() if key not in messages.ORIGIN} for row in rows_of(space)]


def tokens(space):
    return [(own.input_ids.tolist(), own.loss_mask.tolist(), own.parts, own.label) for own in space.open()]


def read_back(space, source=(), **dataset):
    again = Workspace(space.folder / "again", space.recipe["tokenizer"])
    again.source("s", (space.published / "messages" / "train.jsonl").read_bytes(), **dict(source))
    return again.build(outputs=["parquet"], **dataset)


def output_warnings(space):
    return [own["message"] for own in space.manifest["warning_details"] if own["topic"] == "output"]


@pytest.fixture
def telling(space):
    space.recipe["tokenizer"]["chat_template"] = str(space.write("telling.jinja", TELLING))
    return space


@pytest.mark.usefixtures("both_entry_points")
def test_a_line_is_the_edited_row_with_its_origin_and_kept_columns(space):
    rows = [
        {"instruction": "Hi, NAME", "output": "Héllo\u2028", "score": 1.0},
        {"instruction": "Left out", "output": "Yes", "score": 0},
        {"conversations": [{"from": "human", "value": "A?"}, {"from": "gpt", "value": "B."}], "score": 2},
    ]
    space.source("s", rows, where="score > 0", replace={"NAME": "Ann"}, system="Be kind.", keep_columns=["score"])
    space.build(outputs=["messages"], pack=True, epochs=2)
    origin = {"source": "s", "file": "s.jsonl"}
    first = chat(S("Be kind."), U("Hi, Ann"), A("Héllo\u2028"), **origin, row=1, score=1.0)
    assert rows_of(space) == [first, chat(S("Be kind."), U("A?"), A("B."), **origin, row=3, score=2)] * 2
    assert type(rows_of(space)[0]["score"]) is float
    assert verify(space.published).passed[1] == "messages/train: 4 rows"
    with pytest.raises(UserError, match=r"has no tokens.*load_dataset"):
        space.open()


@pytest.mark.parametrize("template", [None, "freqformer"], ids=["jinja", "freqformer"])
def test_every_dialect_reads_back_as_the_same_ids_and_masks(telling, template):
    if template:
        telling.recipe["tokenizer"]["chat_template"] = template
    telling.allow_rejects()
    telling.source("s", [row for rows in DIALECT_ROWS.values() for row in rows], kind="chat")
    telling.build(outputs=BOTH)
    assert len(tokens(telling)) > 0.8 * len(DIALECT_ROWS)
    assert tokens(read_back(telling)) == tokens(telling)
    assert not [warning for warning in output_warnings(telling) if "read back" in warning]


TWO_ANSWERS = chat(U("a"), A("b", reasoning_content="r"), U("c"), A("d"))
THOUGHT = {"reasoning_content": "r"}


@pytest.mark.parametrize(
    ("source", "dataset", "expected"),
    [
        (
            {"split_turns": True},
            {},
            [chat(U("a"), A("b", **THOUGHT)), chat(U("a"), A("b", **THOUGHT, weight=0), U("c"), A("d"))],
        ),
        ({"reasoning": "drop"}, {"train_turns": "last"}, [chat(U("a"), A("b", weight=0), U("c"), A("d"))]),
        ({"template_args": {"mood": "calm"}}, {}, [TWO_ANSWERS | {"chat_template_kwargs": {"mood": "calm"}}]),
    ],
)
def test_keys_that_change_a_conversation_are_written_into_it(telling, source, dataset, expected):
    telling.source("s", [TWO_ANSWERS], **source)
    assert said(telling.build(outputs=BOTH, **dataset)) == expected
    assert tokens(read_back(telling)) == tokens(telling)


PAIR = {"prompt": CALLING, "chosen": [A("Done.")], "rejected": [A("No.", **THOUGHT)], "tools": [tool("brew")]}
PLAIN_PAIR = {"prompt": [U("Q")], "chosen": [A("Y")], "rejected": [A("N")]}
BARE_PAIR = {"prompt": "Q", "chosen": " Y", "rejected": " N"}


@pytest.mark.parametrize(
    ("keys", "rows", "expected"),
    [
        ({}, [PAIR, {"chosen": [U("Q"), A("Y")], "rejected": [U("Q"), A("N")]}], [PAIR, PLAIN_PAIR]),
        ({"as_chat": False}, [BARE_PAIR], [BARE_PAIR]),
        (
            {"kind": "unpaired"},
            [chat(*CALLING, A("Done."), label=0), {"prompt": "Q", "completion": "Y", "label": True}],
            [
                {"prompt": CALLING, "completion": [A("Done.")], "label": False},
                {"prompt": [U("Q")], "completion": [A("Y")], "label": True},
            ],
        ),
        (
            {"kind": "prompts"},
            [{"question": "Q"}, chat(*CALLING, A("Done."))],
            [{"prompt": [U("Q")]}, {"prompt": CALLING}],
        ),
        ({}, [{"input": "Q", "output": " Y"}], [{"prompt": "Q", "completion": " Y"}]),
    ],
    ids=["pairs", "bare pairs", "votes", "prompts", "completions"],
)
def test_each_kind_has_its_own_keys_and_reads_back(telling, keys, rows, expected):
    telling.source("s", rows, **keys)
    assert said(telling.build(outputs=BOTH)) == expected
    assert tokens(read_back(telling, keys)) == tokens(telling)
    assert not [warning for warning in output_warnings(telling) if "read back" in warning]


@pytest.mark.parametrize("cut", [{"chunk": 2}, {"max_length": 2, "overlong": "split"}])
def test_a_document_is_one_line_however_it_is_cut(text_space, cut):
    text_space.source("s", [{"q": "a b c d e", "a": ""}, {"q": "b", "a": "c c c"}], columns=["q", "a"])
    text_space.build(outputs=BOTH, **cut)
    assert [(row["text"], row["row"]) for row in rows_of(text_space)] == [("a b c d e", 1), ("b", 2), ("c c c", 2)]
    assert verify(text_space.published).problems == []


def test_what_a_line_cannot_say_is_a_warning(space):
    parts = [{"type": "text", "text": "Given. ", "weight": 0}, {"type": "text", "text": "Mine."}]
    long = chat(U("Q"), A("Y"), U("And?"), A("More. " * 50))
    space.source(
        "s",
        [chat(U("Q"), A(parts), note=None), long | {"note": "Other."}, chat(S("Own."), U("Q"), A("Y"), note="Other.")],
    )
    space.recipe["sources"]["s"]["keep_columns"] = {"system": "{{ note | default(none) }}"}
    space.build(outputs=BOTH, max_length=64, train_on=["assistant"])
    assert said(space)[1]["messages"] == long["messages"]
    partly, changed, cut, train_on = output_warnings(space)
    assert "1 example trains only a part" in partly and partly.endswith("s, s.jsonl, row 1.")
    assert "2 examples would be read back as something else" in changed and changed.endswith("row 2.")
    assert "1 example is longer than `max_length`" in cut
    assert "`train_on`" in train_on


@pytest.mark.usefixtures("small_units")
def test_lines_follow_the_plan_and_are_the_same_on_any_workers(space, monkeypatch):
    monkeypatch.setattr("sft_assets.checks.message_lines.SPAN_BYTES", 1000)
    rows = numbered_chats(120)
    space.source("a", rows[:80] + rows[:5])
    space.source("b", [{"text": f"Note {n}."} for n in range(40)])
    space.build(
        outputs=BOTH, shuffle=True, pack=True, max_length=96, dedup=True, validation={"rows": 20}, sample={"b": 9}
    )
    for split in ("train", "val"):
        lines = rows_of(space, split)
        assert [(line["source"], line["row"]) for line in lines] == space.rows(split=split)
        for line in lines:
            wanted = rows[line["row"] - 1] if line["source"] == "a" else {"text": f"Note {line['row'] - 1}."}
            assert wanted.items() <= line.items()
    written = contents(space.published / "messages")
    space.recipe |= {"workers": 2, "root": "other"}
    assert contents(space.build().folder / "other/datasets/d/messages") == written


def test_load_dataset_takes_keys_that_come_late(telling, tmp_path):
    last = chat(*CALLING, A("Done."), tools=[tool("brew")], meta={"tags": [["x"]], "n": 1.5, "any": 1, "none": {}})
    telling.source("a", [row | {"meta": None} for row in numbered_chats(30)] + [last], keep_columns=["meta"])
    telling.source("b", [{"text": "Tea.", "meta": {"n": 2, "any": "x"}}], keep_columns=["meta"])
    folder = telling.build(outputs=["messages"]).published / "messages"
    loaded = datasets.load_dataset(str(folder), split="train", chunksize=1000, cache_dir=str(tmp_path / "cache"))
    assert loaded[30] == last | {"text": None, "source": "a", "file": "a.jsonl", "row": 31}
    assert (loaded[31]["text"], loaded[31]["meta"]["any"]) == ("Tea.", "x")


def test_the_parts_of_a_transform_keep_their_own_text(space):
    space.write("hooks.py", "def three(row):\n    return [{'text': own} for own in (row['text'], '', 'same')]\n")
    space.allow_rejects()
    space.source("s", [{"text": "a"}, {"text": "b"}], transform="hooks.py:three")
    space.build(outputs=["messages"], dedup=True)
    assert [(row["text"], row["row"]) for row in rows_of(space)] == [("a", 1), ("same", 1), ("b", 2)]


def test_a_row_that_reads_differently_the_second_time_stops_the_build(space):
    space.write("hooks.py", "import uuid\ndef odd(row):\n    return {'text': uuid.uuid4().hex}\n")
    space.source("s", [{"text": "a"}], transform="hooks.py:odd")
    with pytest.raises(UserError, match=r"s\.jsonl, row 1, is not what it was when it was tokenized"):
        space.build(outputs=["messages"])


def test_a_field_that_is_no_json_is_named(space):
    space.write("hooks.py", "def mark(row):\n    row['messages'][0]['note'] = chr(0xD800)\n    return row\n")
    space.source("s", numbered_chats(1), transform="hooks.py:mark")
    with pytest.raises(UserError, match=r"s\.jsonl, row 1, can't be written as JSON"):
        space.build(outputs=["messages"])


def test_ids_have_no_text_to_write(text_space):
    text_space.source("s", [{"input_ids": [10, 11]}])
    with pytest.raises(UserError, match="`messages` can't hold `s`, whose rows are ids"):
        text_space.build(outputs=BOTH)


@pytest.mark.parametrize(
    ("spoil", "complaint"),
    [
        (lambda lines: [line.replace(b"It is 1", b"It is 7") for line in lines], "other bytes than"),
        (lambda lines: lines[::-1], "line 1 is not the row that the index has there"),
        (lambda lines: lines[:-1], "ends after 2 lines"),
        (lambda lines: [*lines[:2], lines[2][:-9]], "line 3 is no row"),
    ],
)
def test_wrong_lines_are_not_published(space, monkeypatch, spoil, complaint):
    honest = RowLines.of
    monkeypatch.setattr(RowLines, "of", lambda *arguments: spoil(list(map(bytes, honest(*arguments)))))
    space.source("s", numbered_chats(3))
    with pytest.raises(UserError, match=complaint):
        space.build(outputs=["messages"])
    assert not space.published.exists()


def test_verify_compares_the_lines_with_the_index(space, monkeypatch):
    space.source("s", numbered_chats(3))
    path = space.build(outputs=["messages"]).published / "messages" / "train.jsonl"
    path.write_bytes(path.read_bytes().replace(b'"row":2', b'"row":3'))
    assert "train.jsonl has changed" in verify(space.published).problems[0]
    monkeypatch.setattr("sft_assets.checks.verify._changed_files", lambda *arguments: [])
    assert verify(space.published).problems == [f"{path}: line 2 is not the row that the index has there."]
