"""Dagster's entry point. `SFT_ASSETS_RECIPE` names the recipe; by default it is the bundled example."""

import os
from pathlib import Path

import dagster as dg

from sft_assets import build_definitions
from sft_assets.defs.run_log import keep_runs_off_the_terminal
from sft_assets.recipe.load import load_recipe

if os.environ.get("SFT_ASSETS_UI"):  # which `sft-assets ui` sets
    keep_runs_off_the_terminal()

recipe = os.environ.get("SFT_ASSETS_RECIPE") or load_recipe(Path(__file__).with_name("example")).model_copy(
    update={"root": str(Path.cwd() / "out")}
)

defs = dg.Definitions.merge(build_definitions(recipe), dg.Definitions(executor=dg.in_process_executor))
