import logging
import os
import shutil

import pytest

from sft_assets.core.errors import UserError
from sft_assets.formats import FORMATS
from sft_assets.pipeline.clean import clean
from sft_assets.sources.readers import read_units
from sft_assets.stages.unit_task import tokenize_units
from sft_assets_tests.support.chats import numbered_chats
from sft_assets_tests.support.tokenizers import CHATML
from sft_assets_tests.support.workspace import contents

pytestmark = pytest.mark.usefixtures("both_entry_points")


@pytest.fixture
def built(space, caplog):
    """Chat in two files, and text."""
    space.recipe["tokenizer"]["chat_template"] = str(space.write("t.jinja", CHATML))
    space.write("chat/1.jsonl", numbered_chats(5, "one"))
    space.write("chat/2.jsonl", numbered_chats(5, "two"))
    space.recipe["sources"]["chat"] = {"path": "chat"}
    space.source("text", [{"text": "Some words."}])
    space.build()
    caplog.set_level(logging.INFO, "sft_assets")
    return space


def new_shards(space):
    before = space.shards()
    return len(space.build().shards().items() - before.items())


def test_an_unchanged_build_reads_and_writes_nothing(built, caplog, monkeypatch):
    ours = (path for path in built.root.rglob("*") if not path.is_relative_to(built.root / "dagster"))
    times = {path: path.stat().st_mtime_ns for path in ours if path.is_file() and path.name != "lock"}
    monkeypatch.setattr("sft_assets.sources.local.checksum", None)
    monkeypatch.setattr("sft_assets.sources.files.DataFile.open", None)
    built.recipe["workers"] = 2
    built.build()
    assert {path: path.stat().st_mtime_ns for path in times} == times
    assert caplog.messages == []


def test_a_changed_template_rebuilds_chat_only(built, caplog):
    built.write("t.jinja", CHATML + " ")
    assert new_shards(built) == 2
    assert "chat: tokenizing (the chat template or its special tokens changed)" in caplog.messages


def test_an_edit_that_keeps_size_and_time_rebuilds_that_file(built, caplog):
    path = built.folder / "chat/2.jsonl"
    stat, before = path.stat(), built.ids()
    path.write_text(path.read_text().replace("two", "owt"))
    os.utime(path, ns=(stat.st_atime_ns, stat.st_mtime_ns))
    assert new_shards(built) == 1
    assert "chat: tokenizing (edited: 2.jsonl)" in caplog.messages
    assert [old == new for old, new in zip(before, built.ids(), strict=True)] == [True] * 5 + [False] * 5 + [True]


def test_a_touched_or_moved_file_costs_no_tokenizing_and_a_new_one_only_itself(built, caplog):
    (built.folder / "chat/1.jsonl").touch()
    (built.folder / "chat/2.jsonl").rename(built.folder / "chat/3.jsonl")
    assert new_shards(built) == 0
    assert built.open()[5].origins[0].file == "3.jsonl"
    built.write("chat/4.jsonl", numbered_chats(2))
    assert new_shards(built) == 1
    assert "chat: tokenizing (new: 4.jsonl)" in caplog.messages


def test_a_damaged_shard_is_noticed_and_rebuilt(built):
    expected, shard = contents(built.published), min(built.shards())
    shard.write_bytes(bytes(shard.stat().st_size))
    assert new_shards(built) == 1
    assert contents(built.published) == expected


def test_a_damaged_published_file_is_written_again(built):
    expected = contents(built.published)
    (built.published / "megatron/train.bin").write_bytes(b"")
    (built.published / "report.html").unlink()
    assert contents(built.build().published) == expected


def test_a_file_that_changes_while_it_is_read_leaves_no_shard(built, monkeypatch):
    def empty_it_first(file, *arguments):
        path.write_text("")
        return read_units(file, *arguments)

    path, before = built.write("chat/2.jsonl", numbered_chats(3)), built.shards()
    monkeypatch.setattr("sft_assets.stages.source_job.read_units", empty_it_first)
    with pytest.raises(UserError, match=r"^chat: .*changed while it was being read"):
        built.build()
    assert built.shards() == before


def test_all_the_stages_of_a_build_see_the_files_that_its_start_saw(built, monkeypatch):
    def then_add_a_file(tasks):
        built.write("chat/3.jsonl", numbered_chats(1))
        return tokenize_units(tasks)

    built.write("chat/2.jsonl", numbered_chats(3))
    monkeypatch.setattr("sft_assets.stages.tokenize.tokenize_units", then_add_a_file)
    assert built.build().manifest["sources"]["chat"]["read"] == 8
    assert built.pending().sources == {"chat": "new: 3.jsonl"}


def test_a_touched_file_is_hashed_once(built, monkeypatch):
    (built.folder / "chat/1.jsonl").touch()
    expected = contents(built.build().published)
    monkeypatch.setattr("sft_assets.sources.local.checksum", None)
    assert contents(built.build().published) == expected


def test_stricter_checks_fail_a_build_that_has_nothing_else_to_do(built):
    built.recipe["checks"] = {"mask_ratio": {"min": 0.9}}
    with pytest.raises(UserError, match="chat: mask_ratio failed"):
        built.build()


def test_clean_removes_only_what_the_recipe_no_longer_uses(built):
    built.write("chat/2.jsonl", numbered_chats(2))
    del built.recipe["sources"]["text"]
    expected = contents(built.build().published)
    assert clean(built.selection(), built.store, dry_run=True)[0] > 0
    assert len(built.shards()) == 4
    clean(built.selection(), built.store)
    assert len(built.shards()) == 2
    assert (new_shards(built), contents(built.published)) == (0, expected)


def test_the_bytes_do_not_depend_on_the_workers(space, small_units):
    space.source("s", numbered_chats(300))
    one = contents(
        space.build(outputs=list(FORMATS), max_length=128, pack=True, shuffle=True, validation=0.1).published
    )
    shutil.rmtree(space.root)
    space.recipe["workers"] = 3
    assert contents(space.build().published) == one


@pytest.mark.parametrize("name", ["out/datasets/d/mine.txt", "out/tokenizer/mine.txt"])
def test_a_folder_that_is_not_ours_is_never_replaced(space, name):
    space.source("s", numbered_chats(1))
    mine = space.write(name, "Keep me.")
    with pytest.raises(UserError, match="was not written by sft-assets"):
        space.build()
    assert mine.exists()


def test_an_input_inside_a_published_folder_is_refused(built):
    built.source("more", numbered_chats(1), "out/datasets/d/more.jsonl")
    with pytest.raises(UserError, match=r"sources\.more\.path is inside"):
        built.build()


def test_the_published_tokenizer_follows_the_recipe_though_the_tokens_do_not_change(built):
    built.build(sources=["text"]).write("t.jinja", CHATML + " ")
    assert (built.build().published / "tokenizer/chat_template.jinja").read_text() == CHATML + " "
