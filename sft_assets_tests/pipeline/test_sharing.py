"""Two recipes on one root."""

import copy
import shutil

import pytest
import yaml

from sft_assets import build, open_dataset
from sft_assets.core.errors import UserError
from sft_assets.pipeline.clean import clean
from sft_assets.pipeline.location import store_for
from sft_assets.pipeline.pins import Pins
from sft_assets.pipeline.stage_values import load_output, load_plan, load_tokens
from sft_assets.recipe.load import load_recipe
from sft_assets.recipe.selection import select_all
from sft_assets.stages.publish import publish
from sft_assets.stages.tokenize import tokenize
from sft_assets.workers.workers import Workers
from sft_assets_tests.support.workspace import call_cli, contents


@pytest.fixture
def space(text_space):
    text_space.source("s", [{"text": "a b"}])
    text_space.write("t.jsonl", [{"text": "c d"}])
    return text_space.build()


def other_recipe(space, dataset="e", **keys):
    """Returns a second recipe, whose source has the first's key and another file."""
    recipe = copy.deepcopy(space.recipe) | {"sources": {"s": {"path": "t.jsonl"}}, "datasets": {dataset: space.dataset}}
    return space.write("other.yaml", yaml.safe_dump(recipe | keys))


def clean_with(path):
    recipe = load_recipe(path)
    return clean(select_all(recipe), store_for(recipe))


def ids(folder):
    return [example.input_ids.tolist() for example in open_dataset(folder)]


@pytest.mark.parametrize("eos", [2, 14], ids=["one tokenizer", "two"])
def test_each_gets_its_own_data_under_one_source_key_and_clean_keeps_the_others_shards(space, eos):
    tokenizer = space.recipe["tokenizer"] | ({"eos_token": "e"} if eos == 14 else {})
    recipes = [other_recipe(space, tokenizer=tokenizer), space.save()]
    build(recipes[0])
    shards = space.shards()
    for recipe in recipes:
        assert [clean_with(own) for own in recipes] == [(0, 0), (0, 0)]
        build(recipe)
        assert (space.ids(), ids(space.root / "datasets/e")) == ([[10, 11, 2]], [[12, 13, eos]])
    assert (space.shards(), len(shards)) == (shards, 2)


def test_clean_keeps_the_shards_of_the_others_build_that_stopped_short(space, monkeypatch):
    monkeypatch.setattr("sft_assets.pipeline.run.save_indexes", None)
    with pytest.raises(TypeError):
        build(other_recipe(space))
    clean_with(space.save())
    assert len(space.shards()) == 2


def test_the_shards_of_a_deleted_recipe_go_once_its_dataset_has(space):
    build(other := other_recipe(space))
    other.unlink()
    clean_with(space.build().save())
    assert len(space.shards()) == 2
    shutil.rmtree(space.root / "datasets/e")
    clean_with(space.save())
    assert (len(space.shards()), space.store.root.work("e").exists()) == (1, False)


def test_clean_removes_what_a_failed_build_left(space, monkeypatch):
    kept = set(space.store.root.work("d").iterdir())
    monkeypatch.setattr("sft_assets.pipeline.run.publish", None)
    with pytest.raises(TypeError):
        space.build(seed=1)
    space.write("out/store/v1/work/d/0a.steps/order.npy", "")
    clean_with(space.save())
    assert set(space.store.root.work("d").iterdir()) == kept


def test_one_cannot_replace_the_others_dataset_until_the_hint_is_followed(space, caplog):
    other, shards = other_recipe(space, "d"), space.shards()
    for text in (space.save().read_text(), "a recipe: [half edited"):
        space.write("recipe.yaml", text)
        with pytest.raises(UserError, match=f"was published by {space.folder}/recipe.yaml.*take `d` out of that"):
            build(other)
    assert (space.ids(), space.shards()) == ([[10, 11, 2]], shards)
    space.recipe["datasets"] = {"f": space.dataset}
    space.save()
    build(other)
    assert space.ids() == [[12, 13, 2]]
    assert caplog.messages == [f"d was published by {space.folder}/recipe.yaml, and now belongs to this recipe."]


def test_a_dataset_that_both_make_alike_is_no_conflict(space):
    build(shutil.copy(space.save(), space.folder / "other.yaml"))
    assert len(space.build(outputs=["jsonl"]).ids()) == 1


def test_a_renamed_recipe_is_not_locked_out(space):
    space.dataset["outputs"] = ["jsonl"]
    build(space.save().rename(space.folder / "new.yaml"))
    assert space.manifest["formats"] == ["jsonl"]


@pytest.mark.parametrize("transfer", [shutil.copytree, shutil.move])
def test_a_copied_or_moved_project_is_not_locked_out_and_still_guarded(space, tmp_path_factory, caplog, transfer):
    other_recipe(space, "d")
    space.dataset["outputs"] = ["jsonl"]
    space.save()
    transfer(space.folder, new := tmp_path_factory.mktemp("new") / "project")
    with pytest.raises(UserError, match=f"was published by {new}/recipe.yaml"):
        build(new / "other.yaml")
    build(new)
    assert (open_dataset(new / "out/datasets/d").format, caplog.messages) == ("jsonl", [])


def test_a_dry_run_explains_a_tokenizer_that_the_other_replaced(space):
    other = other_recipe(space, tokenizer=space.recipe["tokenizer"] | {"add_special_tokens": ["<new>"]})
    alone = space.write("alone.yaml", yaml.safe_dump(space.recipe | {"root": "elsewhere"}))
    build(other)
    said = [call_cli("build", recipe, "--dry-run").stderr for recipe in (space.save(), other, alone)]
    assert ["Another recipe builds on this root" in own for own in said] == [True, False, False]


def test_a_tokenizer_that_the_other_swaps_in_between_two_steps_is_not_used(space):
    """A run from the UI lets go of the lock between loading a step's inputs and running it."""
    (space.published / "report.html").unlink()
    selection, store, workers = space.selection(), space.store, Workers.of("local", 1)
    target, before = selection.targets["d"], contents(space.published)
    tokens = load_tokens(target, selection.tokenizer, store, Pins(store))
    output = load_output(target, load_plan(target, tokens, store, Pins(store)), "megatron")
    build(other_recipe(space, tokenizer=space.recipe["tokenizer"] | {"add_special_tokens": ["<new>"]}))
    with pytest.raises(UserError, match="replaced by another build"):
        publish(
            target, [output], Pins(store).of(target.partitions.values()), Pins(store).benchmarks({}), store, workers
        )
    with pytest.raises(UserError, match="replaced by another build"):
        tokenize(Pins(store).of(selection.partitions.values()), tokens.tokenizer, store, workers)
    assert contents(space.published) == before
