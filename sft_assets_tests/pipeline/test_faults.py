import errno
import os
import shutil
import signal
import subprocess
import sys

import psutil
import pytest

from sft_assets.core.errors import UserError
from sft_assets.store import atomic
from sft_assets_tests.support.chats import numbered_chats
from sft_assets_tests.support.damage import copy_with_links
from sft_assets_tests.support.workspace import contents, wait_for

SMALL_BUILD = "sft_assets_tests.support.small_build"


def roots_before_each_step(space, monkeypatch):
    """Builds, and returns a copy of the root from just before each change of a name: what a kill there would leave."""
    copies, is_copying = [], False

    def after_copying(function):
        def step(*arguments, **options):
            nonlocal is_copying
            if not is_copying:
                is_copying = True
                copies.append(space.folder / f"killed-{len(copies)}")
                copy_with_links(space.root, copies[-1])
                is_copying = False
            return function(*arguments, **options)

        return step

    with monkeypatch.context() as patch:
        for owner, name in [(os, "rename"), (os, "replace"), (os, "link"), (shutil, "rmtree"), (atomic, "_exchange")]:
            patch.setattr(owner, name, after_copying(getattr(owner, name)))
        space.build()
    return copies


def test_a_kill_at_any_step_leaves_the_old_dataset_or_the_new(space, small_units, monkeypatch):
    monkeypatch.setattr(os, "fsync", lambda descriptor: None)  # a kill loses nothing that was written
    space.source("s", numbered_chats(30))
    new = contents(space.build().root / "datasets")
    shutil.rmtree(space.root)
    space.source("s", numbered_chats(5))
    old = contents(space.build().root / "datasets")
    space.source("s", numbered_chats(30))
    killed = roots_before_each_step(space, monkeypatch)

    published = [contents(root / "datasets") for root in killed]
    swap = published.index(new)
    assert swap > 20 and published == [old] * swap + [new] * (len(killed) - swap)
    for root in killed:
        shutil.rmtree(space.root)
        root.rename(space.root)
        assert contents(space.build().root / "datasets") == new, root.name


def start_build(space):
    command = [sys.executable, "-m", SMALL_BUILD, "build", space.save()]
    return subprocess.Popen(
        command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, start_new_session=True
    )


@pytest.mark.parametrize(
    ("fault", "status", "message"),
    [("kill", -9, ""), ("ctrl-c", 130, "Stopped"), ("dead worker", 1, "A worker process died")],
)
def test_a_build_that_is_cut_short_leaves_no_worker_and_resumes(space, small_units, fault, status, message):
    space.source("s", numbered_chats(5000))
    space.recipe["workers"] = 2
    build = start_build(space)
    wait_for(lambda: len(space.shards()) > 5)
    children = psutil.Process(build.pid).children(recursive=True)
    if fault == "kill":
        build.kill()
    elif fault == "ctrl-c":
        os.killpg(build.pid, signal.SIGINT)
    else:
        next(child for child in children if "LokyProcess" in " ".join(child.cmdline())).kill()
    output = build.communicate(timeout=120)[0]
    assert (build.returncode, message in output, "Traceback" in output) == (status, True, False), output
    wait_for(lambda: not any(child.is_running() and child.status() != psutil.STATUS_ZOMBIE for child in children))
    assert not space.published.exists()

    space.recipe["workers"] = 1
    finished = {path: time for path, time in space.shards().items() if path.with_suffix(".json").exists()}
    resumed = contents(space.build().published)
    assert finished.items() < space.shards().items()
    shutil.rmtree(space.root)
    assert contents(space.build().published) == resumed


def test_two_builds_at_once_take_turns(space):
    space.source("s", numbered_chats(500))
    with space.store.root.locked():
        builds = [start_build(space), start_build(space)]
        assert all("Waiting for it" in build.stdout.readline() for build in builds)
    outputs = [build.communicate(timeout=120)[0] for build in builds]
    assert [build.returncode for build in builds] == [0, 0], outputs
    assert sorted("tokenizing" in output for output in outputs) == [False, True]
    assert len(space.ids()) == 500


@pytest.mark.parametrize(
    "place", ["shards.shard.TokenShard.save", "formats.megatron.write_at", "stages.publish.save_record"]
)
@pytest.mark.usefixtures("both_entry_points")
def test_a_full_disk_is_named_and_harms_nothing(space, monkeypatch, place):
    def full(*arguments):
        raise OSError(errno.ENOSPC, "No space left on device")

    space.source("s", numbered_chats(3))
    before = contents(space.build().published)
    space.source("s", numbered_chats(4))
    with monkeypatch.context() as patch, pytest.raises(UserError, match="no room left"):
        patch.setattr(f"sft_assets.{place}", full)
        space.build()
    assert contents(space.published) == before
    assert not list(space.root.glob("store/*/scratch/*"))
    assert len(space.build().ids()) == 4


@pytest.mark.usefixtures("both_entry_points")
def test_publishing_works_where_folders_cannot_be_swapped_or_files_linked(space, monkeypatch):
    def refuse(*arguments):
        raise OSError(errno.EPERM, "Operation not permitted")

    monkeypatch.setattr("sft_assets.store.atomic._exchange", lambda *paths: False)
    monkeypatch.setattr(os, "link", refuse)
    for count in (3, 4):
        space.source("s", numbered_chats(count))
        assert len(space.build().ids()) == count
    assert [path.name for path in space.published.parent.iterdir()] == ["d"]
