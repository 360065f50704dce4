"""What the machine refuses gets a line with the cause and the fix, and the next build goes on."""

import errno
import gc
import os
import shutil
import sqlite3
import sys
from contextlib import closing
from types import SimpleNamespace

import pytest

from sft_assets.cli import build as commands
from sft_assets.cli.main import main
from sft_assets.core.errors import UserError
from sft_assets.defs.history import open_history
from sft_assets_tests.support.workspace import build_command


def refusal(code):
    return OSError(code, os.strerror(code), "/some/file")


def refusing(error):
    def refuse(*arguments, **options):
        raise error

    return refuse


@pytest.fixture
def space(text_space):
    text_space.source("s", [{"text": "a b"}])
    return text_space


@pytest.mark.parametrize(
    ("place", "error", "message"),
    [
        ("pipeline.run.select_all", refusal(errno.EACCES), "Can't use /some/file: Permission denied. Check its owner"),
        ("store.root.FileLock", refusal(errno.EROFS), "Read-only file system. Choose a place"),
        ("store.root.FileLock", refusal(errno.EDQUOT), "no room left for /some/file"),
        ("shards.shard.TokenShard.save", refusal(errno.EIO), "Input/output error. Check the disk"),
        ("formats.megatron.write_at", MemoryError(), "not enough memory"),
        ("stages.publish.seal_folder", RuntimeError("can't start new thread"), "no more processes or threads"),
        ("formats.parquet_shards.pq.read_metadata", refusal(errno.EMFILE), "Too many open files. Raise the limit"),
    ],
)
def test_a_refusal_is_explained_and_not_remembered(space, monkeypatch, place, error, message):
    with monkeypatch.context() as patch, pytest.raises(UserError, match=message):
        patch.setattr(f"sft_assets.{place}", refusing(error))
        space.build(outputs=["megatron", "parquet"])
    assert space.build().ids() == [[10, 11, 2]]


def test_a_step_of_the_command_calls_only_our_own_faults_ours(space, monkeypatch):
    messages = []
    for error in (refusal(errno.EIO), KeyError("a bug")):
        monkeypatch.setattr("sft_assets.defs.source_assets.freeze", refusing(error))
        with pytest.raises(UserError) as raised:
            build_command(space.save())
        messages.append(str(raised.value).splitlines()[0])
    assert messages == [
        "Can't use /some/file: Input/output error. Check the disk or its mount, and try again.",
        "tokenizer crashed. This is a fault of sft-assets:",
    ]


@pytest.mark.parametrize(
    ("error", "status", "printed"),
    [(BrokenPipeError(), 141, ""), (MemoryError(), 1, "Error: There is not enough memory")],
)
def test_any_command_ends_with_a_line_or_quietly(monkeypatch, capsys, error, status, printed):
    monkeypatch.setattr("sft_assets.cli.verify.verify", refusing(error))
    monkeypatch.setattr(sys, "argv", ["sft-assets", "verify", "x"])
    monkeypatch.setattr(gc, "set_threshold", lambda count: None)
    with pytest.raises(SystemExit) as stopped:
        main()
    assert (stopped.value.code, capsys.readouterr().err.partition(". ")[0]) == (status, printed)


def test_a_damaged_history_is_named_and_the_fix_works(space, monkeypatch):
    database = space.write("out/dagster/history/runs.db", "Not a database. " * 10)
    with pytest.raises(UserError) as raised:
        build_command(space.save())
    home = space.root / "dagster"
    assert str(raised.value) == f"{database} is damaged: file is not a database. Delete {home}, which holds no data."
    with monkeypatch.context() as patch, pytest.raises(UserError, match=f"^There is no room left for {home}"):
        patch.setattr(shutil, "disk_usage", lambda path: SimpleNamespace(free=0))
        build_command(space.save())
    shutil.rmtree(home)
    build_command(space.save())


def test_clean_removes_the_old_runs_that_no_asset_needs(space, monkeypatch, capsys):
    for seed in (1, 2, 3):
        space.dataset["seed"] = seed
        build_command(space.save())
    with open_history(space.root / "dagster") as instance:
        newest, _, first = [run.run_id for run in instance.get_runs()]
    monkeypatch.setattr(commands, "KEPT_RUNS", 1)
    commands.run_clean(space.save(), dry_run=True)
    commands.run_clean(space.save(), dry_run=False)
    assert [line for line in capsys.readouterr().out.splitlines() if "history" in line] == [
        "Would remove 1 of the history's runs.",
        "Removed 1 of the history's runs.",
    ]
    # The first run is the last that made the tokens.
    assert {path.stem for path in space.root.glob("dagster/history/runs/*.db")} == {"index", first, newest}
    with closing(sqlite3.connect(space.root / "dagster/history/runs.db")) as database:
        assert {run_id for (run_id,) in database.execute("SELECT run_id FROM runs")} == {first, newest}
