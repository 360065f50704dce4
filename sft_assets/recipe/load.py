"""Read a recipe file, and say where it is wrong."""

import os
from pathlib import Path
from typing import Any

import yaml
from pydantic import ValidationError

from sft_assets.core.errors import UserError
from sft_assets.core.paths import stat_of_file
from sft_assets.core.urls import fail_without_secrets
from sft_assets.published.inputs import INPUTS
from sft_assets.recipe.model import Recipe
from sft_assets.recipe.section import explain

RecipeLike = Recipe | str | os.PathLike[str]

MAX_BYTES = 1 << 20
MAX_VALUES = 1_000_000  # with each alias written out
MAX_DEPTH = 50


class _Loader(yaml.SafeLoader):
    """Refuses a repeated key, where plain YAML keeps the last and loses a source, and aliases that have no end."""

    def construct_document(self, node: yaml.Node) -> Any:
        level, values = [node], 1
        for _ in range(MAX_DEPTH):
            values += sum(len(own.value) for own in level if not isinstance(own, yaml.ScalarNode))
            if values > MAX_VALUES:
                raise yaml.YAMLError(f"with its aliases written out, it has over {MAX_VALUES:,} values")
            level = [child for own in level for child in _children(own)]
        if level:
            raise RecursionError
        return super().construct_document(node)

    def construct_object(self, node: yaml.Node, deep: bool = False) -> Any:
        try:
            return super().construct_object(node, deep)
        except (ValueError, LookupError, AttributeError, TypeError) as error:  # from 2026-13-45, or `!!bool x`
            problem = f"{node.value!r:.40} can't be read ({error!s:.80}); if it is text, put it in quotes"
            raise yaml.MarkedYAMLError(problem=problem, problem_mark=node.start_mark) from None

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        seen = set()
        for key, _ in node.value if isinstance(node, yaml.MappingNode) else ():
            if isinstance(key, yaml.ScalarNode):
                if key.value in seen:
                    raise yaml.MarkedYAMLError(problem=f"`{key.value}` is given twice", problem_mark=key.start_mark)
                seen.add(key.value)
        return super().construct_mapping(node, deep)


def _children(node: yaml.Node) -> list[yaml.Node]:
    if isinstance(node, yaml.MappingNode):
        return [child for pair in node.value for child in pair]
    return node.value if isinstance(node, yaml.SequenceNode) else []


def load_recipe(recipe: RecipeLike) -> Recipe:
    if isinstance(recipe, Recipe):
        return recipe
    path = Path(recipe)
    try:
        if path.is_dir():
            path /= "recipe.yaml"
        if stat_of_file(path).st_size > MAX_BYTES:
            raise UserError(f"{path} is over 1 MiB, the limit for a recipe. If it is data, name it in one.")
        data = yaml.load(path.read_bytes(), _Loader)
    except FileNotFoundError:
        raise UserError(f"{path}: there is no such recipe. `sft-assets init DIR` writes one.") from None
    except yaml.MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        fail_without_secrets(f"{path}{line}: not valid YAML: {error.problem}.")
    except RecursionError:
        raise UserError(f"{path} is nested over {MAX_DEPTH} levels deep, or has an alias inside its anchor.") from None
    except (OSError, ValueError, OverflowError, yaml.YAMLError) as error:
        raise UserError(f"{path} can't be read as YAML: {error}") from None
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
