import hashlib
import json
import shutil

import pytest
import xxhash
import yaml

from sft_assets import build
from sft_assets.pipeline.pending import DatasetWork
from sft_assets_tests.support.chats import numbered_chats
from sft_assets_tests.support.workspace import contents

HOOK = "def clean(row):\n    return row\n"


def resolved(space):
    return yaml.safe_load((space.published / "recipe.yaml").read_text("utf-8"))


def assert_rebuilds_the_same(space, monkeypatch):
    monkeypatch.chdir(space.folder)
    before = contents(space.published)
    assert build(space.published / "recipe.yaml") == {"d": str(space.folder / "rebuilt/datasets/d")}
    assert contents(space.folder / "rebuilt/datasets/d") == contents(space.published) == before


def test_it_holds_what_one_dataset_needs_and_builds_the_same_bytes(space, monkeypatch):
    space.write("hooks.py", HOOK)
    odd = {"Answer": "a\x85b\u2028: #c", "no": "1e3"}
    data = space.source("s", numbered_chats(9), transform="hooks.py:clean", replace=odd, system=None)
    for subset in "abc":
        space.write(f"texts/{subset}/1.jsonl", [{"text": f"Document {subset}."}])
    space.write("quiz.jsonl", [{"text": "How many legs have three cats and two hens?"}])
    space.source("other", numbered_chats(1))
    space.recipe["sources"]["texts"] = {"path": "texts", "subsets": "*"}
    space.recipe |= {"benchmarks": {"quiz": {"path": "quiz.jsonl"}}, "tokenizers": {"t": space.recipe["tokenizer"]}}
    space.dataset |= {"sources": ["texts/c", "s", "*/a"], "tokenizer": "t", "shuffle": True, "validation": {"rows": 1}}
    space.build(dedup="near", decontaminate="quiz", repeat={"texts/*": 2}, outputs=["parquet", "messages"])

    assert list(resolved(space)["sources"]) == ["texts", "s"]
    assert resolved(space)["sources"]["texts"] == {"path": "texts", "subsets": ["c", "a"]}
    digest = xxhash.xxh3_128_hexdigest(data.read_bytes())
    source = json.loads((space.published / "inputs.json").read_text("utf-8"))["sources"]["s"]
    assert source["files"] == [{"name": "s.jsonl", "size": data.stat().st_size, "digest": digest}]
    assert source["transform"] == f"{hashlib.sha256(HOOK.encode()).hexdigest()}:clean"
    assert f"# {digest}  sources.s: 's.jsonl'\n" in (space.published / "recipe.yaml").read_text("utf-8")
    assert_rebuilds_the_same(space, monkeypatch)


def test_a_key_that_is_set_to_its_default_stays_set(space, monkeypatch):
    space.source("s", [{"prompt": "Two and two:", "chosen": " four", "rejected": " five"}], as_chat=False)
    assert resolved(space.build(outputs=["parquet"]))["sources"]["s"] == {"path": "s.jsonl", "as_chat": False}
    assert_rebuilds_the_same(space, monkeypatch)


def test_a_moved_source_is_published_again_and_a_moved_project_is_not(space):
    space.source("s", numbered_chats(2), file="old/s.jsonl")
    space.build()
    (space.folder / "old").rename(space.folder / "new")
    space.recipe["sources"]["s"]["path"] = "new/s.jsonl"
    assert space.pending().datasets == {"d": DatasetWork(["published"], "its resolved recipe changed")}
    assert resolved(space.build())["sources"]["s"]["path"] == "new/s.jsonl"
    before = contents(space.published)
    copy = shutil.copytree(space.folder, space.folder.with_name(f"{space.folder.name}-copy"))
    build(copy)
    assert contents(copy / "out/datasets/d") == before


def test_a_tokenizer_in_the_project_is_published_by_its_path_as_written(space):
    shutil.copytree(space.recipe["tokenizer"]["name"], space.folder / "tok")
    space.recipe["tokenizer"] = space.recipe["tokenizer"] | {"name": "./tok"}
    space.source("s", numbered_chats(2))
    assert space.build().manifest["tokenizer"]["name"] == "./tok"
    assert not space.pending()
    copy = space.folder.with_name(f"{space.folder.name}-copy")
    build(shutil.copytree(space.folder, copy, ignore=shutil.ignore_patterns("out")))
    assert contents(copy / "out/datasets/d") == contents(space.published)


def test_a_new_version_of_the_mix_is_not_blamed_on_the_sources(space, monkeypatch):
    space.source("s", numbered_chats(2))
    space.source("t", numbered_chats(3))
    space.build(sources=["s"])
    with monkeypatch.context() as patch:
        patch.setattr("sft_assets.stages.mix.VERSION", 99)
        assert space.pending().datasets["d"].why == "another version of sft-assets built it"
    space.build(sources=["s", "t"]).dataset["sources"] = ["t"]
    assert space.pending().datasets["d"].why == "its sources changed"


@pytest.mark.parametrize("name", ["README.md", "recipe.yaml"])
def test_an_edited_card_or_recipe_is_set_aside_and_not_lost(space, name):
    space.source("s", numbered_chats(2))
    ours = contents(space.build().published)
    (space.published / name).write_text("Mine.")
    assert contents(space.build().published) == ours
    assert [contents(aside) for aside in space.root.glob("builds/d/set-aside-*")] == [{name: b"Mine."}]
