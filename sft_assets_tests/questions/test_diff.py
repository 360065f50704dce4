"""`diff` counts each row once, by its id, and names what caused the change."""

import shutil
from collections import Counter
from pathlib import Path

import dagster as dg
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from sft_assets import build
from sft_assets.cli.diff import run_diff
from sft_assets.core.errors import UserError
from sft_assets.core.splitmix import splitmix
from sft_assets.defs.history import open_history
from sft_assets.published.manifest import read_manifest
from sft_assets.published.row_table import ROW, ROW_TABLE
from sft_assets.questions import row_pairing
from sft_assets.questions.row_pairing import Table, pair_rows
from sft_assets.stages.changes import changes_of
from sft_assets.store.root import Root
from sft_assets_tests.support.answers import answer
from sft_assets_tests.support.chats import numbered_chats
from sft_assets_tests.support.documents import documents
from sft_assets_tests.support.tokenizers import CHATML
from sft_assets_tests.support.workspace import build_command, parquet

RELEASE = Path(__file__).parents[1] / "fixtures/release_0_1"
# id, content, file, fate
ROWS = st.lists(st.tuples(st.integers(1, 6), st.integers(0, 1), st.integers(0, 1), st.integers(0, 3)), max_size=20)


def changed(found):
    return {name: count for name, count in found["counts"].items() if count}


def since_before(space):
    return run_diff(space.published, None)


@given(ROWS, ROWS, ROWS)
def test_rows_pair_off_as_multisets_do(shared, olds, news):
    def table(rows):
        records = np.array([(id, content, 1, file, fate, 0, 0) for id, content, file, fate in rows], ROW)
        records["id"] = splitmix(records["id"])
        return Table(records, np.arange(2))

    def in_both(key):
        counts = (Counter(key(*row) for row in shared + own if row[3] <= 1) for own in (olds, news))
        return (next(counts) & next(counts)).total()

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(row_pairing, "BUCKET_ROWS", 16)
        counts = pair_rows(table(shared + olds), table(shared + news), sources=2).counts
    same, added, removed, retokenized, moved = counts.sum(axis=0)
    assert same == in_both(lambda id, content, file, fate: (id, content, fate))
    assert same + retokenized == in_both(lambda id, content, file, fate: (id, fate))
    assert same + retokenized + moved == in_both(lambda id, content, file, fate: id)
    assert [same + retokenized + moved + own for own in (removed, added)] == [
        sum(row[3] <= 1 for row in shared + own) for own in (olds, news)
    ]


def test_edited_rows_a_new_filter_and_a_moved_file(text_space):
    space, rows = text_space, documents(12, longest=5)
    space.source("s", rows[:10])
    space.source("t", [{"text": "e e"}])
    space.build()
    with pytest.raises(UserError, match="No build before"):
        since_before(space)
    assert changes_of(read_manifest(space.published), space.store.root) is None

    space.source("s", [*rows[10:], *rows[1:10]])
    found = since_before(space.build())
    assert (changed(found), found["causes"]) == (
        {"same": 10, "added": 2, "removed": 1},
        ["sources.s: s.jsonl was edited"],
    )
    assert (found["sources"]["s"].tokens.old, found["sources"]["s"].tokens.new) == (60, 66)
    assert found["sources"]["t"].counts == {"same": 1, "added": 0, "removed": 0, "retokenized": 0, "moved": 0}
    assert [(own.change, own.row, own.text) for own in found["samples"]] == [
        ("added", 1, "a a a c a </s>"),
        ("added", 2, "a a a c b </s>"),
        ("removed", 1, "a a a a a </s>"),
    ]
    assert changes_of(read_manifest(space.published), space.store.root) == (
        f"since build {found['old']['build']}: rows 2 added, 1 removed, 10 the same; train tokens +6 (+9.5%); "
        "sources.s: s.jsonl was edited"
    )

    space.source("s", parquet([*rows[1:]]), file="other/rows.parquet")
    space.source("t", [{"text": "e e"}], file="u.jsonl")
    found = since_before(space.build())
    assert changed(found) == {"same": 12}
    assert "sources.t: t.jsonl was moved to u.jsonl" in found["causes"]

    space.recipe["sources"]["s"]["where"] = "text != 'a a a a b'"
    found = since_before(space.build(eos=False))
    assert changed(found) == {"removed": 1, "retokenized": 11}
    assert found["causes"] == [
        "`eos` changed: true → false",
        "`sources.s.where` changed: not set → \"text != 'a a a a b'\"",
    ]
    assert found["samples"][0].detail[0].startswith("row 1 of that file is now rejected, filtered: ")


def test_a_new_template_a_new_split_and_a_new_packing(space):
    space.source("s", numbered_chats(30))
    first = shutil.copytree(space.build().published, space.folder / "first")

    found = since_before(space.build(pack=True, shuffle=True, max_length=512, repeat={"s": 2}, outputs=["messages"]))
    assert changed(found) == {"same": 30}

    found = since_before(space.build(validation={"rows": 4}))
    assert changed(found) == {"same": 26, "moved": 4}
    assert {(own.detail[0], own.text[:5]) for own in found["samples"]} == {("train → val", "chat ")}

    space.recipe["tokenizer"]["chat_template"] = str(space.write("new.jinja", "Mind you. " + CHATML))
    space.build(validation=0, outputs=["parquet"])
    found = answer("diff", first, space.published)
    assert found["counts"] == {"same": 0, "added": 0, "removed": 0, "retokenized": 30, "moved": 0}
    assert "the chat template changed" in found["causes"]
    assert found["samples"][0]["detail"][2].startswith("new: Mind you.")

    space.recipe["tokenizer"]["eos_token"] = "<s>"
    assert since_before(space.build())["causes"] == [
        "the special tokens changed",
        '`tokenizer.eos_token` changed: not set → "<s>"',
    ]


def test_a_datasets_name_is_not_taken_for_its_folder():
    with pytest.raises(UserError, match=r"sft doesn't exist\. Name a dataset's folder"):
        run_diff(Path("sft"), None)


def test_any_of_the_rows_that_a_transform_makes_counts(text_space):
    text_space.write("hooks.py", "def both(row):\n    return [{'text': row['one']}, {'text': row['other']}]\n")
    text_space.source("s", [{"one": "a", "other": "b"}, {"one": "c", "other": "d"}], transform="hooks.py:both")
    text_space.build()
    text_space.write("hooks.py", "def both(row):\n    return [{'text': row['one']}, {'text': 'b'}]\n")
    found = since_before(text_space.build())
    assert changed(found) == {"same": 1, "added": 1, "removed": 1}
    assert found["causes"] == ["the code of `sources.s.transform` changed"]


def test_a_damaged_earlier_build_fails_no_rebuild(text_space):
    text_space.source("s", documents(3))
    name = text_space.build().manifest["fingerprints"]["build"]
    (text_space.root / "builds/d" / name / ROW_TABLE).unlink()
    text_space.build(eos=False)
    assert "not compared" in changes_of(read_manifest(text_space.published), text_space.store.root)


def test_a_dataset_of_the_release_is_compared_by_its_tokens(tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(RELEASE, tmp_path / "old"))
    build("recipe.yaml")
    written = sum(own.written for own in read_manifest(RELEASE / "root/datasets/chat").sources.values())
    found = run_diff(Path("root/datasets/chat"), None)
    assert (changed(found), [cause[:15] for cause in found["causes"]]) == ({"same": written}, ["another release"])
    assert "is from an earlier release" in found["lacks"][0]
    chunked = run_diff(Path("root/datasets/text"), None)
    assert (chunked["counts"], "can't be compared" in chunked["lacks"][1]) == (None, True)

    root = Root(Path("root"))
    ordered, shuffled = (changes_of(read_manifest(root.published(name)), root) for name in ("text", "packed"))
    assert ordered.endswith(": the same bytes in every output; another release of sft-assets built it")
    assert "same bytes" not in shuffled
    assert shuffled.endswith("which draws and shuffles rows in its own way")


def test_a_rebuild_says_what_changed_in_the_terminal_and_in_the_ui(text_space, capsys):
    text_space.source("s", documents(3))
    text_space.build().entry_point = build_command
    text_space.build(eos=False)
    line = "rows 3 retokenized, 0 the same; train tokens -3"
    assert line in capsys.readouterr().out
    with open_history(text_space.root / "dagster") as history:
        event = history.get_latest_materialization_event(dg.AssetKey(["d", "published"]))
    assert line in " ".join(event.asset_materialization.metadata["changes"].value.split())
    text_space.build()
    assert "since build" not in capsys.readouterr().out
