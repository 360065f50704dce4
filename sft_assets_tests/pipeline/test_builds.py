"""Each build's own folder, how it comes to be seen, and where else a root's folders may be."""

import errno
import json
import os
import resource
import shutil
from pathlib import Path

import pytest

from sft_assets import build, open_dataset
from sft_assets.checks.verify import verify
from sft_assets.core.errors import UserError
from sft_assets.pipeline.clean import clean
from sft_assets.store import atomic, fingerprint, seals
from sft_assets.views import console
from sft_assets.views.build_summary import show_dataset
from sft_assets_tests.support.chats import numbered_chats
from sft_assets_tests.support.workspace import contents

RELEASE = Path(__file__).parents[1] / "fixtures/release_0_1"


@pytest.fixture
def space(space):
    space.source("s", numbered_chats(20))
    space.dataset["shuffle"] = True
    return space


def newest(space):
    return space.root / "builds/d" / space.manifest["fingerprints"]["build"]


def builds(space):
    return set(space.root.glob("builds/d/*/"))


def test_a_builds_path_changes_with_its_bytes_and_keeps_them(space):
    first, before = newest(space.build()), contents(space.published)
    second = newest(space.build(seed=1))
    assert (contents(first), contents(second)) == (before, contents(space.published))
    assert (second / "megatron/train.bin").samefile(space.published / "megatron/train.bin")
    cache = space.write(first / "megatron/train/cache/index.npy", "Megatron's")
    assert (newest(space.build(seed=42)), contents(space.published), cache.exists()) == (first, before, True)
    shutil.rmtree(space.root)
    assert newest(space.build()) == first


def test_clean_keeps_the_published_build_and_the_one_before_it_whatever_their_times(space):
    folders = [newest(space.build(seed=seed)) for seed in (1, 2, 3, 1)]
    os.utime(folders[2], (0, 0))
    with console.out.capture() as printed:
        show_dataset("d", space.store)
    assert printed.get().splitlines()[-3:] == [
        f"train from: {folders[0]}/  (megatron, report.html)",
        f"also at: {space.published}/, until the next build replaces it",
        "3 builds are on disk; `sft-assets clean` keeps the last 2",
    ]
    mine = space.write("out/builds/d/notes/manifest.json", "{}").parent
    sizes = [len(data) for data in contents(folders[1]).values()]
    assert clean(space.selection(), space.store) == (len(sizes), sum(sizes))
    assert builds(space) == {folders[2], folders[0], mine}
    assert not space.pending()


def test_clean_removes_the_builds_of_a_dataset_that_is_gone_from_the_recipe_and_the_root(space):
    space.build().recipe["datasets"] = {"e": space.dataset}
    clean(space.selection(), space.store)
    assert len(builds(space)) == 1
    shutil.rmtree(space.published)
    clean(space.selection(), space.store)
    assert not builds(space)


def test_what_the_release_published_is_kept_as_the_build_before(tmp_path):
    project = shutil.copytree(RELEASE, tmp_path / "old")
    (project / "recipe.yaml").write_text((project / "recipe.yaml").read_text().partition("  packed:")[0])
    build(project)
    history = json.loads((project / "root/builds/chat/history.json").read_text())["builds"]
    assert (history[0], len(history)) == ("769c0c310ddc", 2)
    assert contents(project / "root/builds/chat/769c0c310ddc") == contents(RELEASE / "root/datasets/chat")


def test_a_source_that_covers_the_root_skips_the_builds(space):
    space.recipe["sources"]["s"]["path"] = "."
    space.build(outputs=["jsonl"])
    assert not space.pending()


def test_every_file_and_folder_is_synced_before_it_can_be_seen_and_its_name_after(space, monkeypatch):
    space.build()
    synced = {}  # by inode, which dataset was published then
    before = space.manifest

    def note(descriptor):
        synced.setdefault(os.fstat(descriptor).st_ino, []).append((space.manifest != before, len(builds(space))))

    monkeypatch.setattr(os, "fsync", note)
    folder = newest(space.build(seed=1))
    assert all((False, 1) in synced[path.stat().st_ino] for path in (folder, *folder.rglob("*")))
    assert all((False, 2) in synced[path.stat().st_ino] for path in (space.published, *space.published.rglob("*")))
    assert (False, 2) in synced[folder.parent.stat().st_ino]
    assert (True, 2) in synced[space.published.parent.stat().st_ino]


def test_a_copied_root_is_hashed_once_and_after_that_nothing_large_is_read(space, monkeypatch):
    space.build()
    shutil.copytree(space.root.rename(space.folder / "first"), space.root, copy_function=shutil.copyfile)
    hashed = []
    for module in (fingerprint, seals):
        monkeypatch.setattr(module, "checksum", lambda path, real=module.checksum: hashed.append(path) or real(path))
    space.build()
    assert len(hashed) == len(set(hashed))
    assert {".arrow", ".bin", ".npy"} <= {path.suffix for path in hashed}
    hashed.clear()
    space.build()
    small = {"report.html", "README.md", "recipe.yaml", "inputs.json"}
    assert {path.name for path in hashed if path.parent.name != "tokenizer"} == small


@pytest.fixture(params=["the same mount", "another mount"])
def elsewhere(request, space, monkeypatch):
    """A folder outside the root. On another mount, no file is renamed or linked across its edge."""
    folder = space.folder / "elsewhere"
    (folder / "data").mkdir(parents=True)

    def within_a_mount(real):
        def call(*paths):
            if len({Path(os.path.realpath(path)).is_relative_to(folder) for path in paths}) > 1:
                raise OSError(errno.EXDEV, "Invalid cross-device link")
            return real(*paths)

        return call

    if request.param == "another mount":
        for module, name in ((os, "rename"), (os, "link"), (atomic, "_exchange")):
            monkeypatch.setattr(module, name, within_a_mount(getattr(module, name)))
    return folder


@pytest.mark.parametrize("name", ["datasets", "datasets/d", "builds", "store"])
def test_a_link_is_followed(space, elsewhere, name):
    link = space.root / name
    link.parent.mkdir(parents=True)
    link.symlink_to(elsewhere / "data")
    first = space.build().ids()
    assert space.build(seed=1).ids() != first
    assert (link.is_symlink(), verify(space.published).problems, bool(space.pending())) == (True, [], False)
    assert any(elsewhere.rglob("train.bin"))
    assert not list(space.folder.rglob("*.draft"))


@pytest.mark.parametrize(
    ("target", "message"),
    [
        ("../../nowhere", "which doesn't exist"),
        ("d", "Too many levels of symbolic links"),
        ("../../recipe.yaml", "is a file"),
        ("other", "is a link into .*datasets/other"),
        ("../builds/other", "is a link into .*builds"),
    ],
)
def test_a_link_that_cannot_be_followed_is_refused_before_the_work(space, target, message):
    space.recipe["datasets"] = {"other": space.dataset}
    space.build().recipe["datasets"] = {"d": space.dataset}
    space.published.symlink_to(target)
    with pytest.raises(UserError, match=message):
        space.build()
    assert not space.store.root.work("d").exists()


@pytest.mark.parametrize("name", ["out", "out/store"])
def test_a_root_behind_a_link_to_nothing_is_named(space, name):
    (link := space.folder / name).parent.mkdir(exist_ok=True)
    link.symlink_to(space.folder / "unmounted")
    with pytest.raises(UserError, match=f"{name} is a link to .*unmounted, which doesn't exist"):
        space.build()


def test_what_a_user_put_in_a_datasets_folder_outlasts_a_build_and_clean(space, caplog):
    space.build(outputs=["megatron", "jsonl", "messages"])  # those that are dropped were ours, and are not set aside
    added = {"NOTES.txt": b"notes", "checkpoints/1/model.pt": b"weights", ".git/HEAD": b"ref"}
    for name, content in {**added, "megatron/train/cache/index.npy": b"of the old data"}.items():
        space.write(space.published / name, content)
    for seed in (1, 2, 3):
        space.build(outputs=["megatron"], seed=seed)
    clean(space.selection(), space.store)
    (aside,) = space.root.glob("builds/d/set-aside-*")
    assert (contents(aside), contents(space.published)) == (added, contents(newest(space)))
    assert f"NOTES.txt is no part of the dataset, whose folder is being replaced. It is now in {aside}." in caplog.text


def test_an_old_folder_that_cannot_be_removed_is_left_for_clean(space, monkeypatch, caplog):
    def busy(path, *, real=os.unlink, **where):
        if str(path).endswith("train.bin"):  # as NFS keeps a file that is open
            raise OSError(errno.EBUSY, "Device or resource busy")
        real(path, **where)

    with monkeypatch.context() as patch:
        patch.setattr(atomic, "_exchange", lambda *paths: False)
        patch.setattr(os, "unlink", busy)
        for seed in (1, 2, 3):
            space.build(seed=seed)
        assert not space.pending()
        clean(space.selection(), space.store)
        assert "can't be removed" in caplog.text
    clean(space.selection(), space.store)
    assert [path.name for path in space.published.parent.iterdir()] == ["d"]
    assert len(list(space.root.rglob("train.bin"))) == 4  # stored, published, and in two builds


def test_many_shards_are_built_and_read_with_few_descriptors(text_space):
    text_space.source("s", [{"text": "a b"}] * 60)
    limits = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (len(os.listdir("/dev/fd")) + 50, limits[1]))  # noqa: PTH208
    try:
        text_space.build(outputs={"olmo": {"shards": 60}, "parquet": {"shards": 60}})
        counts = [len(list(open_dataset(text_space.published / format))) for format in ("olmo", "parquet")]
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, limits)
    assert counts == [60, 60]
