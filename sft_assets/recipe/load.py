"""Read a recipe file, and say where it is wrong."""

import os
from pathlib import Path

from pydantic import ValidationError

from sft_assets.core.errors import UserError
from sft_assets.core.url_secrets import fail_without_secrets
from sft_assets.published.inputs import INPUTS
from sft_assets.recipe.model import Recipe
from sft_assets.recipe.section import explain
from sft_assets.recipe.yaml_file import read_yaml

RecipeLike = Recipe | str | os.PathLike[str]


def load_recipe(recipe: RecipeLike) -> Recipe:
    if isinstance(recipe, Recipe):
        return recipe
    path = Path(recipe)
    if os.path.isdir(path):  # noqa: PTH112, since `is_dir` can raise
        path /= "recipe.yaml"
    data = read_yaml(path)
    if not isinstance(data, dict):
        raise UserError(f"{path}: a recipe is a mapping with the keys `tokenizer`, `sources` and `datasets`.")
    try:
        loaded = Recipe.model_validate(data, context={"file": path.absolute()}).anchored_at(_start_of_paths(path))
    except ValidationError as error:
        fail_without_secrets(explain(error, str(path), Recipe))
    except RuntimeError:  # from `expanduser`
        raise UserError(f"{path}: a path starts with `~`, but there is no such home folder. Write it out.") from None
    except (OSError, ValueError) as error:
        fail_without_secrets(f"{path}: a path can't be used: {error!s:.200}")
    _refuse_nul_in_paths(loaded, path)
    return loaded


def _start_of_paths(path: Path) -> Path:
    """Returns the recipe's folder, or the current one for a recipe in a published dataset, where nothing may go."""
    is_published = all((path.parent / name).is_file() for name in (INPUTS, "manifest.json", "index/files.json"))
    return Path.cwd() if is_published else path.absolute().parent


def _refuse_nul_in_paths(recipe: Recipe, path: Path) -> None:
    specs = (*recipe.sources.values(), *recipe.benchmarks.values())
    paths = [recipe.root, *(path for own in recipe.all_tokenizers.values() for path in (own.name, own.chat_template))]
    paths += [getattr(spec, key, None) or "" for spec in specs for key in ("path", "transform")]
    if any("\0" in own for own in paths):
        raise UserError(f"{path}: a path has a NUL, which YAML makes of `\\0`. Write it with `/`, in single quotes.")
