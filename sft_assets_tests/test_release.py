"""The two promises, held against what release 0.1.0 itself wrote: programs keep working, and stored data opens."""

import gzip
import json
import logging
import pickle
import shutil
from dataclasses import astuple
from pathlib import Path

import pyarrow.parquet as pq
import pytest
import yaml

from sft_assets import build, open_dataset
from sft_assets.recipe.model import Recipe
from sft_assets.shards.shard import TokenShard
from sft_assets.shards.stored import stored_index
from sft_assets.store.store import Store
from sft_assets_tests.support.surface import surface
from sft_assets_tests.support.workspace import call_cli, run_cli

RELEASE = Path(__file__).with_name("fixtures") / "release_0_1"
DATASETS = ("chat", "packed", "text")
FORMATS = ("freqsft", "megatron", "parquet", "jsonl", "olmo", "megatron_bridge")
SETTINGS = list(json.loads((RELEASE / "root/datasets/chat/manifest.json").read_text())["settings"])
EXAMPLES = json.loads((RELEASE / "examples.json").read_text())


def data_files(folder):
    """All but the files that name fingerprints. Compressed ones are unpacked, since their bytes are a library's."""

    def read(path):
        if path.name == "rejected.parquet":
            return pq.read_table(path, columns=["source", "file", "row", "reason", "detail"])
        if path.suffix == ".parquet":
            return pq.read_table(path)
        return gzip.decompress(path.read_bytes()) if path.suffix == ".gz" else path.read_bytes()

    left_out = (
        "manifest.json",
        "report.html",
        "sft_assets.json",
        "README.md",
        "recipe.yaml",
        "inputs.json",
        "rows.v1.npy",
    )
    files = (path for path in folder.rglob("*") if path.is_file() and path.name not in left_out)
    return {path.relative_to(folder).as_posix(): read(path) for path in files}


def figures(folder):
    manifest = json.loads((folder / "manifest.json").read_text())
    released = (
        "format_version",
        "dataset",
        "settings",
        "formats",
        "row_length",
        "masked",
        "packed",
        "splits",
        "sources",
        "mix",
    )
    # The release did not notice that ChatML's answers end in a token which is not this vocabulary's EOS.
    warnings = [warning for warning in manifest["warnings"] if "tokenizer.eos_token" not in warning]
    for source in manifest["mix"].values():
        source["notes"].pop("unheeded_end", None)
    # Nor did it count what `max_length` cuts, or warn of chunks for Megatron.
    for key, tokens in manifest.get("tokens", {}).items():
        manifest["mix"][key]["dropped_tokens"] -= tokens["cut"].get("max_length", 0)
    warnings = [warning for warning in warnings if "GPTDataset" not in warning]
    manifest["settings"] = {key: manifest["settings"][key] for key in SETTINGS}
    first_sentences = [warning.rstrip(".").partition(". ")[0] for warning in warnings]
    return {key: manifest[key] for key in released} | {"warnings": first_sentences}


def rows_of(folder, split):
    return {
        (origin.source, origin.row): [
            own[origin.start : origin.stop].tolist() for own in (one.input_ids, one.loss_mask)
        ]
        for one in open_dataset(folder, split=split)
        for origin in one.origins
    }


@pytest.fixture
def old(tmp_path, monkeypatch):
    """A copy of the release's recipe, data and root, as the working folder."""
    monkeypatch.chdir(shutil.copytree(RELEASE, tmp_path / "old"))
    return Path.cwd()


def test_every_released_name_argument_flag_recipe_key_and_asset_key_is_still_there():
    assert set((RELEASE / "surface.txt").read_text().splitlines()) - set(surface()) == set()


@pytest.mark.parametrize(
    "name", ["errors RowRejected", "errors UserError", "examples Example", "examples Origin", "segments Segment"]
)
def test_the_classes_that_a_pickle_of_the_release_names_are_found(name):
    module, class_name = name.split()
    assert pickle.loads(f"csft_assets.{module}\n{class_name}\n.".encode()).__name__ == class_name


@pytest.mark.parametrize("format", FORMATS)
@pytest.mark.parametrize("name", EXAMPLES)
def test_an_old_dataset_opens_whole(name, format):
    dataset, split = name.split("/")
    examples = open_dataset(RELEASE / "root/datasets" / dataset, split=split, format=format)
    for example, expected in zip(examples, EXAMPLES[name], strict=True):
        mask = expected["loss_mask"]
        if format == "megatron_bridge":  # it has no place for the mask of a sequence's first token
            starts = [origin[0] for origin in expected["origins"]] if dataset == "packed" else [0]
            mask = [bit * (position not in starts) for position, bit in enumerate(mask)]
        assert (example.input_ids.tolist(), example.loss_mask.tolist()) == (expected["input_ids"], mask)
        assert [list(astuple(segment)) for segment in example.segments] == expected["segments"]
        assert [list(astuple(origin)) for origin in example.origins] == expected["origins"]


@pytest.mark.parametrize("dataset", DATASETS)
def test_an_old_dataset_verifies_and_can_be_inspected(dataset):
    folder = RELEASE / "root/datasets" / dataset
    verified = call_cli("verify", folder)
    assert verified.returncode == 0, verified.stderr
    shown = json.loads(run_cli("inspect", folder, 0, "--json").stdout)
    assert shown["input_ids"] == EXAMPLES[f"{dataset}/train"][0]["input_ids"]


@pytest.mark.parametrize("root", ["the old root", "a new root"])
@pytest.mark.parametrize("entry_point", ["build()", "the command line"])
def test_the_old_recipe_gives_the_old_bytes(old, root, entry_point):
    if root == "a new root":
        shutil.rmtree("root")
    if entry_point == "build()":
        assert build("recipe.yaml") == {name: str(old / "root/datasets" / name) for name in DATASETS}
    else:
        result = call_cli("build", "recipe.yaml")
        assert result.returncode == 0, result.stderr
    for name in ("chat", "text"):
        new, released = old / "root/datasets" / name, RELEASE / "root/datasets" / name
        assert data_files(new) == data_files(released)
        assert figures(new) == figures(released)
    # `packed` is shuffled, and samples half a pass of `talk`, so it keeps its rows and sides but not their order.
    new, released = old / "root/datasets/packed", RELEASE / "root/datasets/packed"
    assert data_files(new).keys() == data_files(released).keys()
    assert figures(new)["sources"] == figures(released)["sources"]
    for split in ("train", "val"):
        assert rows_of(new, split) == rows_of(released, split)


def test_the_old_stores_shards_open():
    store = Store.at(str(RELEASE / "root"))
    ((_, reference),) = stored_index("tasks", store).shards()
    shard = TokenShard.open(store.root.shards / reference.name)
    examples = [example for split in ("train", "val") for example in EXAMPLES[f"chat/{split}"]]
    expected = {
        example["origins"][0][4]: example["input_ids"] for example in examples if "tasks" in example["origins"][0]
    }
    assert dict(zip(shard.rows.tolist(), (ids.tolist() for ids in shard.ids), strict=True)) == expected


def test_a_build_on_the_old_root_keeps_its_tokenizer_and_says_what_it_redoes_and_why(old, caplog, monkeypatch):
    monkeypatch.setattr("sft_assets.stages.freeze.load_tokenizer", None)
    caplog.set_level(logging.INFO, "sft_assets")
    recipe = Recipe.model_validate(yaml.safe_load(Path("recipe.yaml").read_text()))  # with its paths as they were
    build(recipe)
    assert [message for message in caplog.messages if "tokenizing" in message] == [
        f"{key}: tokenizing (an earlier release stored its tokens without row ids, and may have misread rows)"
        for key in ("talk", "tasks", "notes/tea", "notes/bread")
    ]
    caplog.clear()
    build(recipe)
    assert caplog.messages == []


def test_clean_frees_the_old_shards_and_nothing_else(old):
    released = set(Path("root/store").glob("*/shards/*"))
    build("recipe.yaml")
    assert call_cli("clean", "recipe.yaml").returncode == 0
    assert not any(folder.exists() for folder in released)
    assert call_cli("build", "recipe.yaml", "--dry-run").stdout == "Nothing to do: everything is up to date.\n"
