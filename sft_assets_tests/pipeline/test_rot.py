"""A bit changes on disk, and the file keeps its size and its time."""

import os
import shutil

import dagster as dg
import pytest

from sft_assets import build_definitions
from sft_assets.checks.verify import verify
from sft_assets.cli.build import run_build
from sft_assets_tests.support.chats import numbered_chats
from sft_assets_tests.support.workspace import build_command, contents

STORED = {
    "shard": "store/*/shards/*/*.arrow",
    "plan": "store/*/work/d/*/train.places.npy",
    "index": "datasets/d/index/train.segments.npy",
    "vocabulary": "tokenizer/tokenizer.json",
    "template": "tokenizer/chat_template.jinja",
    "output": "datasets/d/megatron/train.bin",
}


def flip(space, what):
    [path] = space.root.glob(STORED[what])
    stat, data = path.stat(), bytearray(path.read_bytes())
    data[len(data) * 3 // 4] ^= 1
    path.write_bytes(data)
    os.utime(path, ns=(stat.st_atime_ns, stat.st_mtime_ns))
    return path


@pytest.fixture
def built(space):
    space.source("s", numbered_chats(40))
    return space.build()


def built_anew(space):
    shutil.rmtree(space.root)
    return contents(space.build().published)


@pytest.mark.parametrize("what", STORED)
def test_the_build_that_would_use_a_rotten_file_restores_it_and_says_so(built, caplog, what):
    path = flip(built, what)
    published = contents(built.build(outputs=["megatron", "jsonl"]).published)
    assert any(message.endswith(f"{path.name} was damaged on disk, and is made again.") for message in caplog.messages)
    assert published == built_anew(built)


def test_a_new_mix_from_the_command_line_restores_a_rotten_shard(built):
    flip(built, "shard")
    built.dataset["shuffle"] = True
    build_command(built.save())
    assert contents(built.published) == built_anew(built)


@pytest.mark.parametrize("what", ["shard", "plan", "output"])
def test_a_run_from_the_ui_names_the_rotten_file_and_publishes_nothing(built, what):
    path = flip(built, what)
    built.dataset["outputs"] = ["megatron", "jsonl"]
    definitions = build_definitions(built.save())
    result = dg.materialize(
        definitions.assets, resources=definitions.resources, partition_key="s", raise_on_error=False
    )
    failure = result.get_step_failure_events()[0]
    assert f"{path.name} was damaged on disk" in failure.step_failure_data.user_failure_data.description
    assert built.manifest["formats"] == ["megatron"]
    assert contents(built.build().published) == built_anew(built)


@pytest.mark.parametrize("is_copy", [False, True])
def test_verify_names_the_remedy_and_it_works(built, is_copy):
    if is_copy:  # as `cp -p` leaves it, with no links
        shutil.copytree(built.root.rename(built.folder / "first"), built.root)
    expected = contents(built.published)
    flip(built, "output")
    assert contents(built.build().published) != expected  # a build with nothing to do reads nothing large
    assert "`sft-assets build --repair RECIPE` restores it" in verify(built.published).problems[-1]
    run_build(built.save(), [], [], dry_run=False, repair=True)
    assert contents(built.published) == expected


def test_verify_lets_megatron_keep_its_cache(built):
    built.write("out/datasets/d/megatron/train/cache/0a-GPTDataset-train-shuffle_index.npy", b"1")
    assert verify(built.published).problems == []
