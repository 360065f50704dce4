"""Past a limit, input is refused in words; and docs/reference/limits.md gives each limit as the code has it."""

import gzip
import json
import os
import re
import socket
from importlib import import_module
from pathlib import Path
from typing import get_args

import pytest

from sft_assets import build, open_dataset
from sft_assets.core.errors import UserError
from sft_assets_tests.support.chats import A, U, chat
from sft_assets_tests.support.workspace import lines

# The start of each row of the table, with the constants that give its figures.
CONSTANTS = {
    "A recipe |": "recipe.yaml_file: MAX_BYTES MAX_DEPTH MAX_VALUES",
    "An archive,": "sources.stream: EXPANSION_GRACE MAX_EXPANSION SHARED_ROW_BYTES",
    "An archive's": "sources.stream: LINES_GRACE MAX_LINES_PER_BYTE",
    "Junk": "sources.units: MAX_JUNK_ROWS UNIT_BYTES",
    "Rejected rows": "sources.units: MAX_JUNK_ROWS UNIT_BYTES",
    "Blank": "sources.units: MAX_BLANK_LINES UNIT_BYTES",
    "The search for a JSON": "sources.stream: BLOCK_BYTES",
    "A row |": "sources.units: MAX_ROW_BYTES MAX_NESTING; core.segments: MAX_TURNS",
    "A row's": "chat.preparer: MAX_SPLIT_MESSAGES MAX_SPLIT_CHARACTERS",
    "A template's text": "core.paths: MAX_TEMPLATE_BYTES",
    "A template's work": "core.template_budget: MAX_TEMPLATE_STEPS",
    "A template's values": "core.template_budget: MAX_OUTPUT_CHARACTERS MAX_INTEGER_BITS",
    "Rows on which": "core.sandbox: MAX_SLOW_FAILURES ROWS_PER_SLOW_FAILURE",
    "A pattern": "rows.rules.patterns: _MOST_REPEATS SPARE_SECONDS",
    "What `replace`": "rows.rules.replace: _MOST_CHARACTERS_ADDED",
    "The search for a column": "kinds.look_ahead: MOST_BYTES",
    "A length": "recipe.section: Length",
    "Passes": "recipe.mix: MAX_EPOCHS",
    "`validation.rows`": "recipe.mix: MAX_VALIDATION_ROWS",
}
TEXTS = [{"text": "a b"}] * 100


def constants(names):
    for group in names.split("; "):
        module, _, own = group.partition(": ")
        for value in map(vars(import_module(f"sft_assets.{module}")).get, own.split()):
            yield get_args(value)[1].metadata[-1].le if get_args(value) else value


def test_the_table_has_the_figures_of_the_code():
    page = (Path(__file__).parents[1] / "docs/reference/limits.md").read_text()
    rows = [row for row in re.findall(r"^\| (.*)", page, re.MULTILINE) if re.search(r"\d", row)]
    assert len(rows) == len(CONSTANTS)
    for row, (start, names) in zip(rows, CONSTANTS.items(), strict=True):
        figures = re.findall(r"(\d+(?:,\d{3})*)( [KM]iB)?", row)
        stated = {int(number.replace(",", "")) << {"": 0, " KiB": 10, " MiB": 20}[unit] for number, unit in figures}
        assert row.startswith(start) and set(constants(names)) <= stated, row


def make_socket(path):
    with socket.socket(socket.AF_UNIX) as server:
        server.bind(path.name)  # a whole path may be too long for one


NO_FILES = {
    "is a named pipe": os.mkfifo,
    "is a socket": make_socket,
    "is a device": lambda path: path.symlink_to(os.devnull),
    "is a link to gone": lambda path: path.symlink_to("gone"),
    "is a link to x.json": lambda path: path.symlink_to("x.json"),
}


@pytest.mark.parametrize("complaint", NO_FILES)
def test_what_is_no_file_is_refused_wherever_a_file_is_read(text_space, toy, monkeypatch, complaint):
    space = text_space
    monkeypatch.chdir(space.write("data/good.jsonl", TEXTS).parent)
    NO_FILES[complaint](path := space.folder / "data/x.json")
    with pytest.raises(UserError, match=f"x.json {complaint}"):
        build(path)
    for source in ("data/x.json", "data", "data/*"):
        space.recipe["sources"] = {"s": {"path": source}}
        with pytest.raises(UserError, match=f"x.json {complaint}"):
            space.build()
    space.recipe["sources"] = {"s": {"path": "data/good.jsonl"}}
    for space.recipe["tokenizer"] in ({"name": str(toy), "chat_template": str(path)}, {"name": "./data"}):
        with pytest.raises(UserError, match=f"x.json {complaint}"):
            space.build()


def test_a_pipe_that_is_not_named_like_data_is_skipped_with_a_warning(text_space):
    os.mkfifo(text_space.write("data/good.jsonl", TEXTS).with_name("control"))
    text_space.recipe["sources"] = {"s": {"path": "data"}}
    assert len(text_space.build().ids()) == 100
    assert "control" in "".join(text_space.manifest["warnings"])


@pytest.mark.parametrize(
    ("file", "head", "line", "keys"),
    [
        ("x.jsonl.gz", lines(TEXTS), "x\n", {}),
        ("x.jsonl.gz", "", "\n", {}),
        ("x.jsonl.gz", lines([{"type": "user", "message": U("a")}]), "\n", {}),
        ("x.csv.gz", "text,n\na,1\n", ",\n", {}),
        ("x.tsv.gz", "text\tn\na\t1\n", "x\n", {}),
        ("x.txt.gz", "", "a\r", {"documents": "line"}),
        ("x.txt.gz", "", "\n", {"documents": "paragraph"}),
    ],
    ids=["junk", "blank", "log", "csv", "tsv", "lines", "paragraphs"],
)
def test_an_archive_of_millions_of_like_lines_is_refused_unparsed(text_space, file, head, line, keys):
    text_space.source("s", gzip.compress((head + line * 5_100_000).encode()), file, **keys)
    with pytest.raises(UserError, match=f"{file} unpacks to over 5,000,000 lines, and over 25 for each"):
        text_space.build()


def test_only_a_crowded_archive_meets_the_limit_on_lines(text_space, monkeypatch):
    monkeypatch.setattr("sft_assets.sources.stream.LINES_GRACE", 10)
    monkeypatch.setattr("sft_assets.sources.stream.BLOCK_BYTES", 4000)
    text_space.source("s", gzip.compress(lines({"text": "a", "n": n} for n in range(500)).encode()), "x.jsonl.gz")
    assert len(text_space.build().ids()) == 500
    text_space.source("s", gzip.compress(b'[{"text": "a"}' + b"," * 50_000 + b"]"), "x.json.gz")
    with pytest.raises(UserError, match="unpacks to over 10 rows"):
        text_space.build()


@pytest.mark.parametrize(
    ("file", "content", "keys"),
    [
        ("x.jsonl", lambda junk: lines(TEXTS) + "x\n" * junk, {}),
        ("x.jsonl", lambda junk: lines(TEXTS) + "{}\n" * junk, {}),
        ("x.json", lambda junk: json.dumps(TEXTS + [1] * junk), {}),
        ("x.csv", lambda junk: "text,n\n" + "a,1\n" * 100 + "x\n" * junk, {}),
        ("x.txt", lambda junk: b"a\n" * 100 + b"\xff\n" * junk, {"documents": "line"}),
    ],
    ids=["jsonl", "empty", "json", "csv", "text"],
)
def test_junk_is_listed_up_to_its_limit_and_then_refused(text_space, monkeypatch, file, content, keys):
    monkeypatch.setattr("sft_assets.sources.units.MAX_JUNK_ROWS", 50)
    text_space.allow_rejects()
    text_space.source("s", content(50), file, **keys)
    assert len(text_space.build().rejected) == 50
    text_space.source("s", content(51), file, **keys)
    with pytest.raises(UserError, match=f"{file} has over 50 rows of junk"):
        text_space.build()


@pytest.mark.parametrize("checks", [{"ignore": ["no_answer"]}, {"max_rejected": 0.99}])
def test_a_file_of_mostly_useless_rows_is_read_no_further_unless_the_checks_allow_them(space, monkeypatch, checks):
    monkeypatch.setattr("sft_assets.sources.units.MAX_JUNK_ROWS", 50)
    space.source("s", [chat(U("a"), A("b"))] * 3 + [chat(U("a"))] * 51)
    with pytest.raises(UserError, match=r"s.jsonl, row 4: no_answer: .* Over 50 rows near it .* `checks.ignore`"):
        space.build()
    assert not space.shards()
    space.recipe["checks"] = checks
    assert len(space.build().rejected) == 51


def test_many_rejected_rows_among_more_good_ones_are_left_to_the_check(space, monkeypatch):
    monkeypatch.setattr("sft_assets.sources.units.MAX_JUNK_ROWS", 50)
    space.source("s", [chat(U("a"), A("b")), chat(U("a"))] * 51)
    with pytest.raises(UserError, match="reject_rate failed: 51 of 102 rows"):
        space.build()


@pytest.mark.parametrize(("split_turns", "shards"), [(False, 1), (True, 16)])
def test_rows_that_are_split_are_taken_in_smaller_units(space, monkeypatch, split_turns, shards):
    rows = [chat(U("a"), A("b"), U("c"), A("d"))] * 32
    monkeypatch.setattr("sft_assets.sources.units.UNIT_BYTES", len(lines(rows)))
    space.source("s", rows, split_turns=split_turns)
    assert len(space.build().shards()) == shards
    assert space.rows() == [("s", row) for row in range(1, 33) for _ in range(1 + split_turns)]


def test_a_file_of_little_but_blank_lines_is_refused(text_space, monkeypatch):
    monkeypatch.setattr("sft_assets.sources.units.MAX_BLANK_LINES", 50)
    text_space.source("s", lines(TEXTS) + " \n" * 51)
    with pytest.raises(UserError, match="has over 50 blank lines"):
        text_space.build()


def test_five_thousand_turns_are_not_split_and_the_next_row_is(space):
    space.source("s", [chat(*[U("a"), A("b")] * 2500), chat(*[U("a"), A("b")] * 2)], split_turns=True)
    space.allow_rejects()
    assert (space.build().rejected, space.rows()) == ([(1, "too_large")], [("s", 2), ("s", 2)])
    assert "6,252,500 messages; the limit is 1,000,000" in space.ledger[0]["detail"]


def test_a_row_is_not_split_into_too_much_text(space, monkeypatch):
    monkeypatch.setattr("sft_assets.chat.batch_encoder.MAX_SPLIT_CHARACTERS", 2500)
    space.source("s", [chat(U("a" * 1000), *[A("b" * 20), U("c")] * turns) for turns in (3, 2)], split_turns=True)
    space.allow_rejects()
    assert (space.build().rejected, space.rows()) == ([(1, "too_large")], [("s", 2), ("s", 2)])


def test_the_examples_of_a_batch_are_the_same_when_it_is_aligned_in_groups(space, monkeypatch):
    monkeypatch.setattr("sft_assets.chat.aligner._ALIGNED_AT_ONCE", 100)
    space.source("s", [chat(U("a"), A("b"), U("<|im_end|>"), A("c")), chat(U("d"), A("e"))] * 2, split_turns=True)
    assert space.build().texts(trained_only=True) == ["b<|im_end|>", "c<|im_end|>", "e<|im_end|>"] * 2
    assert space.rows() == [("s", row) for row in (1, 1, 2, 3, 3, 4)]


@pytest.mark.parametrize("path", ["data", "data/**", "data/**/*.jsonl", "data/**/a/x.jsonl", "d*/**/**/x.jsonl"])
def test_links_that_lead_back_neither_hang_nor_repeat_a_file(text_space, path):
    folder = text_space.write("data/a/x.jsonl", TEXTS[:1]).parent
    text_space.write("data/.hidden/a/x.jsonl", TEXTS)
    for name in ("up", "again"):
        (folder / name).symlink_to(folder if name == "again" else "..")
    text_space.recipe["sources"] = {"s": {"path": path}}
    assert len(text_space.build().ids()) == 1


@pytest.mark.parametrize("name", ["x.idx", "x.parquet"])
def test_a_pipe_among_another_tools_files_is_refused(tmp_path, name):
    os.mkfifo(tmp_path / name)
    with pytest.raises(UserError, match=f"{name} is a named pipe"):
        open_dataset(tmp_path)


def test_a_pipe_is_no_transform(text_space):
    os.mkfifo(text_space.folder / "hooks.py")
    text_space.source("s", TEXTS, transform="hooks.py:clean")
    with pytest.raises(UserError, match=r"hooks\.py is a named pipe"):
        text_space.build()
