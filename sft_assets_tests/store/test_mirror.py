"""A root and a source on S3, against moto's server on loopback."""

import json
import shutil

import pytest
import s3fs
import xxhash

from sft_assets import open_dataset
from sft_assets.core.errors import UserError
from sft_assets_tests.support.chats import numbered_chats
from sft_assets_tests.support.workspace import lines


def committed_examples(system, home):
    """Follows the manifest as a reader would, and checks every file that it names."""
    manifest = json.loads(system.cat(f"{home}/manifest.json"))
    folder = home if manifest["folder"] == "." else f"{home}/{manifest['folder']}"
    for name, entry in manifest["files"].items():
        assert xxhash.xxh3_128_hexdigest(system.cat(f"{folder}/{name}")) == entry["xxh128"]
    return manifest["splits"]["train"]["examples"]


def test_a_new_machine_reuses_the_tokens_in_the_store(space, s3, monkeypatch):
    system, bucket = s3
    system.pipe(f"{bucket}/data/part 1.jsonl", lines(numbered_chats(5)).encode())
    space.recipe |= {"root": f"s3://{bucket}/run", "sources": {"s": {"path": f"s3://{bucket}/data/*.jsonl"}}}
    space.build()
    shutil.rmtree(space.folder / "work")
    monkeypatch.setattr("sft_assets.stages.tokenize.tokenize_units", None)
    space.build(outputs=["freqsft"], max_length=64)
    system.get(f"{bucket}/run/datasets/d", str(space.folder / "copy"), recursive=True)
    assert [example.origins[0].row for example in open_dataset(space.folder / "copy")] == [1, 2, 3, 4, 5]
    assert not (space.folder / "copy" / "megatron").exists()
    assert system.exists(f"{bucket}/run/tokenizer/tokenizer.json")


@pytest.mark.parametrize(("failing", "examples"), [("put_file", 5), ("cp_file", 6)])
def test_the_manifest_names_a_whole_dataset_wherever_publishing_stops(space, s3, monkeypatch, failing, examples):
    system, bucket = s3
    home = f"{bucket}/run/datasets/d"
    space.recipe["root"] = f"s3://{bucket}/run"
    space.source("s", numbered_chats(5))
    space.build()
    space.source("s", numbered_chats(6))
    shared = s3fs.S3FileSystem()

    def drop_connection(source, target, real=getattr(shared, failing)):  # noqa: B008
        if "train.mask.bin" in target:
            raise ConnectionError("reset")
        real(source, target)

    with monkeypatch.context() as patch, pytest.raises(UserError, match="reset"):
        patch.setattr(shared, failing, drop_connection)
        space.build()
    assert committed_examples(system, home) == examples
    space.build()
    assert committed_examples(system, home) == 6
    assert not system.glob(f"{home}/staging*/**")


@pytest.mark.parametrize("name", ["stray", "index/files.json", "manifest.json"])
def test_a_build_with_nothing_else_to_do_mends_the_store(space, s3, name):
    system, bucket = s3
    home = f"{bucket}/run/datasets/d"
    space.recipe["root"] = f"s3://{bucket}/run"
    space.source("s", numbered_chats(5))
    space.build()
    system.pipe(f"{home}/{name}", b"{}")
    space.build()
    assert (committed_examples(system, home), system.exists(f"{home}/stray")) == (5, False)


def test_a_missing_bucket_is_named(space, s3):
    space.recipe["root"] = "s3://no-such-bucket/run"
    space.source("s", numbered_chats(1))
    with pytest.raises(UserError, match="root: can't use s3://no-such-bucket/run"):
        space.build()
