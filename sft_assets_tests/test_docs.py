"""The docs stay true."""

import json
import re
import runpy
from pathlib import Path

import jsonschema
import pytest
import yaml

from sft_assets import build
from sft_assets.cli.init import write_example
from sft_assets.recipe.model import Recipe
from sft_assets_tests.support.tokenizers import EXAMPLE

REPOSITORY = Path(__file__).parents[1]
PAGES = [REPOSITORY / "README.md", *sorted(REPOSITORY.glob("docs/*.md"))]
SCHEMA = json.loads((REPOSITORY / "docs/recipe.schema.json").read_text())


def snippets(language):
    pages = [page for page in PAGES if page.name != "dagster.md"]  # a whole project, which defs/test_page.py runs
    return [code for page in pages for code in re.findall(rf"```{language}\n(.*?)```", page.read_text(), re.DOTALL)]


def test_the_schema_is_current():
    assert Recipe.model_json_schema() == SCHEMA, "run `make docs`"


def test_the_recipe_page_has_every_key_and_no_other():
    page = (REPOSITORY / "docs/recipe.md").read_text()
    keys = {key for section in (SCHEMA, *SCHEMA["$defs"].values()) for key in section.get("properties", ())}
    assert keys <= set(re.findall(r"`(\w+)`", page))
    assert {key for cell in re.findall(r"^\| (`[^|]*)", page, re.MULTILINE) for key in re.findall(r"\w+", cell)} <= keys


def test_every_recipe_shown_or_shipped_is_valid_for_us_and_for_an_editor():
    the_rest = {"tokenizer": {"name": "gpt2"}, "datasets": {"d": {"sources": ["*"], "outputs": ["jsonl"]}}}
    shown = [the_rest | yaml.safe_load(text) for text in snippets("yaml")]
    for recipe in [*shown, *(yaml.safe_load(path.read_text()) for path in EXAMPLE.glob("*.yaml"))]:
        Recipe.model_validate(recipe)
        jsonschema.validate(recipe, SCHEMA)
    with pytest.raises(jsonschema.ValidationError):
        jsonschema.validate(recipe | {"worker": 2}, SCHEMA)


def test_every_python_snippet_runs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_example(Path("demo"))
    build("demo")
    names = {}
    for code in snippets("python"):
        (tmp_path / "snippet.py").write_text(code)
        names |= runpy.run_path("snippet.py")
    assert names["input_ids"].shape == (4, 512)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        path = page.parent / target if target else page
        assert path.exists(), target
        if anchor:
            assert anchor in [
                re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-")
                for heading in re.findall(r"^#+ (.*)", path.read_text().replace("`", ""), re.MULTILINE)
            ]
