"""Prints the recipe's JSON Schema, for editors."""

import json

from sft_assets.recipe.model import Recipe

if __name__ == "__main__":
    print(json.dumps(Recipe.model_json_schema(), indent=1))
