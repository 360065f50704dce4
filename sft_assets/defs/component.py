"""`RecipeComponent`: `build_definitions` for a project's `defs.yaml`."""

import os
import re
import shutil
from pathlib import Path

import dagster as dg
from pydantic import BaseModel, Field

from sft_assets.core.errors import UserError
from sft_assets.defs.graph import build_definitions
from sft_assets.defs.names import Names
from sft_assets.recipe.load import load_recipe

_EXAMPLE = Path(__file__).parents[1] / "example"


class ScaffoldOptions(BaseModel):
    recipe: str | None = Field(None, description="A recipe that you have. Without it, the example is written.")
    key_prefix: str | None = Field(None, description="What each asset key begins with. By default, the folder's name.")


class RecipeScaffolder(dg.Scaffolder[ScaffoldOptions]):
    @classmethod
    def get_scaffold_params(cls) -> type[ScaffoldOptions]:
        return ScaffoldOptions

    def scaffold(self, request: dg.ScaffoldRequest[ScaffoldOptions]) -> None:
        options = request.params
        folder = request.target_path.parent if request.append else request.target_path
        try:
            prefix = Names.under(options.key_prefix or re.sub(r"[^A-Za-z0-9_-]", "_", folder.name)).prefix
            recipe = _existing(options.recipe) if options.recipe else _write_example(folder)
        except UserError as error:
            if not any(folder.iterdir()):  # dg has made it, and would refuse a second try
                folder.rmdir()
            raise SystemExit(str(error)) from None
        dg.scaffold_component(request, {"recipe": os.path.relpath(recipe, folder), "key_prefix": "/".join(prefix)})


def _existing(recipe: str) -> Path:
    load_recipe(recipe)
    return Path(recipe).absolute()


def _write_example(folder: Path) -> Path:
    for name in ("recipe.yaml", "data"):
        if (folder / name).exists():
            raise UserError(f"{folder / name} exists, so the example is not written. Name a recipe with --recipe.")
    shutil.copytree(_EXAMPLE / "data", folder / "data")
    return Path(shutil.copyfile(_EXAMPLE / "recipe.yaml", folder / "recipe.yaml"))


@dg.scaffold_with(RecipeScaffolder)
class RecipeComponent(dg.Component, dg.Model, dg.Resolvable):
    """Turns the sources of an sft-assets recipe into checked training files.

    It defines an asset for each step, with their checks, a job, and a schedule that builds what has changed.
    """

    recipe: str = Field(
        description="The recipe's file, relative to the folder of defs.yaml.",
        examples=["recipe.yaml", "{{ context.project_root }}/recipes/sft.yaml"],
    )
    key_prefix: str | list[str] | None = Field(
        default=None,
        description="What each asset key begins with. Each recipe of a project needs its own.",
        examples=["sft", "team/sft"],
    )
    deps: dict[str, str | list[str]] | None = Field(
        default=None,
        description="For a source or a benchmark, the keys of your own assets that write its files.",
        examples=[{"support": "crm/tickets_export"}],
    )

    def build_defs(self, context: dg.ComponentLoadContext) -> dg.Definitions:
        return build_definitions(context.path / self.recipe, key_prefix=self.key_prefix, deps=self.deps)
