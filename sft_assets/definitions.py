"""Dagster's entry point. `SFT_ASSETS_RECIPE` names the recipe; by default it is the bundled example."""

import os
from pathlib import Path

import dagster as dg

from sft_assets import build_definitions
from sft_assets.recipe.load import load_recipe

if path := os.environ.get("SFT_ASSETS_RECIPE"):
    recipe = load_recipe(path)
else:
    recipe = load_recipe(Path(__file__).with_name("example")).model_copy(update={"root": str(Path.cwd() / "out")})

defs = dg.Definitions.merge(build_definitions(recipe), dg.Definitions(executor=dg.in_process_executor))
