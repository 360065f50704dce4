"""`RecipeComponent` as `dg` finds and scaffolds it."""

import tomllib
from pathlib import Path

import pytest
import yaml
from dagster.components.core.package_entry import discover_package_objects
from dagster.components.testing import create_defs_folder_sandbox

from sft_assets import RecipeComponent


@pytest.fixture
def sandbox():
    with create_defs_folder_sandbox() as sandbox:
        yield sandbox


def asset_keys(sandbox, folder):
    with sandbox.load_component_and_build_defs(folder) as (_, definitions):
        return {key.to_user_string() for key in definitions.resolve_asset_graph().get_all_asset_keys()}


def test_dg_finds_it_in_the_module_that_the_package_registers():
    package = tomllib.loads((Path(__file__).parents[2] / "pyproject.toml").read_text())["project"]
    found = discover_package_objects(list(package["entry-points"]["dagster_dg_cli.registry_modules"].values()))
    assert {key.to_typename(): own for key, own in found.items()} == {"sft_assets.RecipeComponent": RecipeComponent}


def test_a_bare_scaffold_is_the_example_under_the_folders_name(sandbox):
    folder = sandbox.scaffold_component(RecipeComponent, "demo")
    assert {"demo/raw", "demo/pretrain/published"} < asset_keys(sandbox, folder)


def test_a_scaffold_points_to_a_recipe_named_from_the_working_folder(sandbox, text_space, monkeypatch):
    text_space.source("s", [{"text": "a"}])
    monkeypatch.chdir(text_space.save().parent)
    options = {"recipe": "recipe.yaml", "key_prefix": "team/sft"}
    folder = sandbox.scaffold_component(RecipeComponent, "own", scaffold_params=options)
    assert not Path(yaml.safe_load((folder / "defs.yaml").read_text())["attributes"]["recipe"]).is_absolute()
    assert "team/sft/d/published" in asset_keys(sandbox, folder)


def test_a_scaffold_of_a_missing_recipe_says_so_and_leaves_no_folder(sandbox):
    with pytest.raises(SystemExit, match=r"absent\.yaml: there is no such recipe"):
        sandbox.scaffold_component(RecipeComponent, "own", scaffold_params={"recipe": "absent.yaml"})
    assert not (sandbox.defs_folder_path / "own").exists()
