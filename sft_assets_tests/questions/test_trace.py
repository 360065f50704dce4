"""Every row that is read has one fate, and `trace` tells it."""

import json
import shutil
from collections import Counter, defaultdict
from dataclasses import asdict
from pathlib import Path

import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from sft_assets.checks.row_fates import check_row_table
from sft_assets.checks.verify import verify
from sft_assets.cli.trace import run_trace
from sft_assets.core.errors import Damaged, UserError
from sft_assets.published.manifest import read_manifest
from sft_assets.published.row_table import ROW_TABLE, RowFate
from sft_assets.questions.published_folder import open_published
from sft_assets.questions.trace import parse_origin, trace
from sft_assets_tests.support.answers import answer
from sft_assets_tests.support.chats import A, U, chat
from sft_assets_tests.support.documents import document, documents
from sft_assets_tests.support.workspace import Workspace, lines

RELEASE = Path(__file__).parents[1] / "fixtures/release_0_1/root/datasets"

LINES = st.lists(
    st.one_of(
        st.builds(lambda number, length: json.dumps(document(number, length)), st.integers(0, 3), st.integers(5, 14)),
        st.sampled_from(["", "{broken", '{"text": ""}', '{"text": "e"}']),
    ),
    max_size=25,
)
LENGTHS = st.sampled_from(
    [
        {},
        {"chunk": 64},
        {"chunk": 64, "wrap": False},
        {"max_length": 12, "overlong": "drop"},
        {"max_length": 12, "overlong": "split"},
        {"max_length": 24, "pack": True},
    ]
)
DRAWS = st.sampled_from(
    [
        {},
        {"sample": {"a": 20}},
        {"repeat": {"a": 0.5, "b": 2.5}},
        {"sample": {"b": 20}, "shares": {"a": 1, "b": 4}, "total_tokens": 500},
    ]
)
OTHERS = st.fixed_dictionaries(
    {
        "dedup": st.booleans(),
        "shuffle": st.booleans(),
        "epochs": st.integers(1, 2),
        "validation": st.sampled_from([0, {"share": 0.3}]),
    }
)


def traced(folder, origin):
    with open_published(folder) as dataset:
        return trace(dataset, *parse_origin(dataset, origin))


@settings(max_examples=10)
@given(st.tuples(LINES, LINES, LINES), LENGTHS, DRAWS, OTHERS)
@example([["", "{broken"]] * 3, {"chunk": 64}, {"sample": {"a": 20}, "repeat": {"b": 0.5}}, {"validation": 0.3})
def test_every_row_has_one_fate_and_the_fates_add_up(tmp_path_factory, toy, odd_lines, lengths, draws, others):
    space = Workspace(tmp_path_factory.mktemp("fates"), {"name": str(toy)})
    files = {}
    for number, (source, name) in enumerate([("a", "1.jsonl"), ("a", "2.jsonl"), ("b", "1.jsonl")]):
        files[source, name] = [*lines(documents(30, 14, first=30 * number)).splitlines(), *odd_lines[number]]
        space.write(f"{source}/{name}", "\n".join(files[source, name]) + "\n")
        space.recipe["sources"][source] = {"path": source, "where": "text != 'e'"}
    space.allow_rejects()
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("sft_assets.sources.units.UNIT_BYTES", 1000)
        patch.setattr("sft_assets.mixing.job.BLOCK_ROWS", 50)
        manifest = space.build(**lengths, **draws, **others).manifest

    holders = defaultdict(list)
    for split in manifest["splits"]:
        for index, one in enumerate(space.open(split=split)):
            for origin in {(own.source, own.file, own.row) for own in one.origins}:
                holders[origin].append({"split": split, "index": index})
    ledger = {(drop["source"], drop["file"], drop["row"]): (drop["reason"], drop["detail"]) for drop in space.ledger}
    rows, unused_tokens = defaultdict(Counter), defaultdict(Counter)
    with open_published(space.published) as dataset:
        for (source, name), own in files.items():
            for row, line in enumerate([*own, ""], 1):
                origin = parse_origin(dataset, f"{source}:{name}:{row}")
                if not line:
                    with pytest.raises(UserError, match="has no row"):
                        trace(dataset, *origin)
                    continue
                found = trace(dataset, *origin)
                assert list(map(asdict, found.examples)) == holders[source, name, row]
                assert (found.fate == "written") == bool(found.examples)
                assert ledger.get((source, name, row)) == (
                    (found.reason, found.detail) if found.fate == "rejected" else None
                )
                rows[source][found.reason if found.fate == "rejected" else found.fate] += 1
                if found.fate == "unused":
                    unused_tokens[source][found.reason] += len(json.loads(line)["text"].split()) + 1

    for source, account in manifest["sources"].items():
        assert rows[source] == Counter(written=account["written"], unused=account["unused"], **account["rejected"])
        assert rows[source].total() == account["read"]
        said = Counter(manifest["tokens"][source]["unused"])
        # A tail also has the end of a written row, and under `wrap: false` its rows are as they were cut.
        assert unused_tokens[source].pop("tail", 0) <= said.pop("tail", 0)
        assert unused_tokens[source] == said
    assert verify(space.published).problems == []


def test_each_fate_has_its_exact_reason(text_space):
    rows = ["a a a", "a a a", "b b b b", "e", "c c c c c", "d"]
    text_space.source("s", [{"text": text} for text in rows], drop_matching={"text": "^e"})
    folder = text_space.build(dedup=True, chunk=6).published
    found = [run_trace(folder, f"s:{row}") for row in range(1, 7)]
    assert [(own["fate"], own["reason"], [place.index for place in own["examples"]]) for own in found] == [
        ("written", None, [0]),
        ("rejected", "duplicate", []),
        ("written", None, [0, 1]),
        ("rejected", "filtered", []),
        ("written", None, [1]),
        ("unused", "tail", []),
    ]
    assert (found[1]["match"], found[1]["id"]) == ("s:s.jsonl:1", found[0]["id"])
    assert "drop_matching" in found[3]["detail"]


def test_a_row_that_is_written_in_part_says_so(space):
    long = "and so on " * 40
    space.source("turns", [chat(U("Hi"), A("Hello"), U(long), A("No"))], split_turns=True)
    space.source("whole", [chat(U("Hi"), A("Hello"), U(long), A("No")), chat(U("Yes?"), A("Yes"))])
    folder = space.build(max_length=40, overlong="turns", outputs=["messages"]).published
    assert "cut to max_length 40" in traced(folder, "whole:1").detail
    assert traced(folder, "whole:2").detail is None
    assert "several examples" in traced(folder, "turns:1").detail


@pytest.fixture(scope="module")
def pairs(tmp_path_factory, bpe):
    space = Workspace(tmp_path_factory.mktemp("pairs"), {"name": str(bpe), "chat_template": "chatml"})
    rows = [{"prompt": f"{n}?", "chosen": "Yes", "rejected": "No" if n else "Yes"} for n in range(3)]
    space.write("data/x/a:1.jsonl", rows)
    space.write("data/y/b.jsonl", [{"prompt": "b?", "chosen": "Yes", "rejected": "No"}])
    space.recipe["sources"]["p"] = {"path": "data/*/*.jsonl"}
    space.build(outputs=["parquet"], repeat={"p": 2})
    return shutil.copytree(space.published, space.folder / "copy")


def test_the_command_prints_one_document(pairs):
    found = answer("trace", pairs, "p:x/a:1.jsonl:3")
    assert (found["fate"], found["reason"]) == ("written", None)
    assert found["examples"] == [{"split": "train", "index": 1}, {"split": "train", "index": 4}]


def test_a_file_goes_by_the_end_of_its_name(pairs):
    assert traced(pairs, "p:a:1.jsonl:1").reason == "identical_pair"


@pytest.mark.parametrize(
    ("origin", "message"),
    [
        ("p", "is not SOURCE:ROW"),
        ("p:b.jsonl:0", "with a row from 1"),
        ("q:1", "has no source `q`"),
        ("p:1", "has 2 such files. Name one, as in `p:x/a:1.jsonl:ROW`"),
        ("p:y/c.jsonl:1", "Did you mean `y/b.jsonl`"),
        ("p:b.jsonl:2", "The last that was read is 1"),
    ],
)
def test_a_row_that_is_not_there_is_an_error(pairs, origin, message):
    with pytest.raises(UserError, match=message):
        traced(pairs, origin)


@pytest.mark.parametrize(
    ("field", "values", "message"),
    [
        ("fate", [RowFate.rejected, RowFate.tail], "has 2 written rows of `p`; the manifest says 3"),
        ("fate", [RowFate.train, RowFate.rejected], "gives another fate to a row that is in the train split"),
        ("fate", [RowFate.rejected, RowFate.val], "gives another fate"),
        ("fate", [RowFate.rejected, 99], "a fate that there is not"),
        ("row", [1, 1], "has a row twice"),
    ],
)
def test_verify_compares_the_table_with_the_rest(pairs, field, values, message):
    rows = np.load(pairs / ROW_TABLE)
    rows[field][:2] = values
    with pytest.raises(Damaged, match=message):
        check_row_table(rows, read_manifest(pairs), pairs)


def test_a_dataset_of_the_release_answers_what_it_can():
    expected = json.loads((RELEASE.parents[1] / "examples.json").read_text())
    *_, source, file, row = expected["packed/train"][0]["origins"][0]
    found = traced(RELEASE / "packed", f"{source}:{file}:{row}")
    assert (found.fate, asdict(found.examples[0]), found.lacks) == ("written", {"split": "train", "index": 0}, [])

    for name in ("chat", "text"):
        accounts, fates = read_manifest(RELEASE / name).sources, Counter()
        with open_published(RELEASE / name) as dataset:
            for file, (source, _) in enumerate(dataset.files):
                for row in range(1, accounts[source].read + 1):
                    found = trace(dataset, file, row)
                    fates[found.fate] += 1
                    assert bool(found.lacks) == (found.fate == "unused")
        assert fates["written"] == sum(own.written for own in accounts.values())
        assert fates["unused"] == sum(own.unused for own in accounts.values())


def test_it_says_that_wrap_false_cut_a_row(text_space):
    text_space.source("s", [document(0, 5), document(1, 30), document(2, 5), document(3, 30)])
    text_space.build(chunk=10, wrap=False)
    details = [run_trace(text_space.published, f"s:{row}")["detail"] for row in (1, 2)]
    assert details == [None, "it reaches the end of a chunk, and `wrap: false` leaves out any rest of it"]
