"""Where a recipe's results go."""

import os
from pathlib import Path

from sft_assets.core.errors import UserError
from sft_assets.recipe.model import Recipe
from sft_assets.recipe.tokenizer import section_of
from sft_assets.store.store import Store


def store_for(recipe: Recipe) -> Store:
    """Returns the store at the recipe's `root`. Refuses a recipe with an input in a folder that a build replaces."""
    store = Store.at(recipe.root, recipe.file)
    inputs = {f"sources.{key}.path": source.path for key, source in recipe.sources.items()}
    inputs |= {f"benchmarks.{name}.path": benchmark.path for name, benchmark in recipe.benchmarks.items()}
    for name, tokenizer in recipe.all_tokenizers.items():
        inputs[f"{section_of(name)}.name"] = tokenizer.name
        inputs[f"{section_of(name)}.chat_template"] = tokenizer.chat_template
    paths = {key: Path(os.path.realpath(path)) for key, path in inputs.items() if path and Path(path).is_absolute()}
    frozen = [store.for_tokenizer(name).root.tokenizer for name in recipe.all_tokenizers]
    for folder in (*frozen, *map(store.root.published, recipe.datasets)):
        replaced = os.path.realpath(folder)
        for key, path in paths.items():
            if path.is_relative_to(replaced):
                raise UserError(f"{key} is inside {folder}, which a build replaces. Move it, or change `root`.")
    return store
