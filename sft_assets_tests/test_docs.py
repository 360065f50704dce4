"""The docs stay true: each page is followed as support/manual.py says, and the reference is held to the code.

defs/test_page.py runs the project of the two pages on Dagster. test_limits.py and test_reasons.py hold those two tables.
"""

import re
import shutil
from pathlib import Path

import datasets
import jsonschema
import pytest
import torch
import yaml
from transformers import LlamaConfig, LlamaForCausalLM

from sft_assets.recipe.model import Recipe
from sft_assets_tests.support.manual import REPOSITORY, SCHEMA, Reader
from sft_assets_tests.support.tokenizers import CHATML, EXAMPLE

PAGES = ["README.md", *sorted(path.relative_to(REPOSITORY).as_posix() for path in REPOSITORY.glob("docs/**/*.md"))]


@pytest.fixture(scope="module")
def model(tmp_path_factory, bpe):
    folder = shutil.copytree(bpe, tmp_path_factory.mktemp("manual") / "model")
    (folder / "chat_template.jinja").write_text(CHATML)
    sizes = {"hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 1, "num_attention_heads": 1}
    LlamaForCausalLM(LlamaConfig(vocab_size=1000, **sizes)).save_pretrained(folder)
    return folder


@pytest.fixture
def reader(model, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(datasets.config, "HF_DATASETS_CACHE", tmp_path / "cache")
    threads = torch.get_num_threads()
    torch.set_num_threads(1)  # on so small a model, further threads only spin
    yield Reader(model)
    torch.set_num_threads(threads)


@pytest.mark.parametrize(
    ("guide", "result"),
    [("sft", "runs/sft/checkpoint-2"), ("preference", "runs/dpo/checkpoint-2"), ("pretraining", "cache")],
)
def test_a_guide_goes_from_raw_files_to_its_trainer(reader, guide, result):
    reader.follow(f"docs/{guide}.md")
    assert any(Path(result).iterdir())


def test_the_schema_is_current():
    assert Recipe.model_json_schema() == SCHEMA, "run `make docs`"


def test_an_editor_accepts_the_shipped_recipes_and_no_misspelt_key():
    for path in EXAMPLE.glob("*.yaml"):
        jsonschema.validate(recipe := yaml.safe_load(path.read_text()), SCHEMA)
    with pytest.raises(jsonschema.ValidationError):
        jsonschema.validate(recipe | {"worker": 2}, SCHEMA)


def test_the_recipe_page_has_every_key_and_no_other():
    page = (REPOSITORY / "docs/reference/recipe.md").read_text()
    keys = {key for section in (SCHEMA, *SCHEMA["$defs"].values()) for key in section.get("properties", ())}
    assert keys <= set(re.findall(r"`(\w+)`", page))
    assert {key for cell in re.findall(r"^\| (`[^|]*)", page, re.MULTILINE) for key in re.findall(r"\w+", cell)} <= keys


def prose(path):
    return re.sub(r"^```.*?^```", "", path.read_text(), flags=re.DOTALL | re.MULTILINE)


def anchors(path):
    headings = re.findall(r"^#+ (.*)", prose(path), re.MULTILINE)
    return [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]


@pytest.mark.parametrize("page", PAGES)
def test_links_lead_somewhere(page):
    page = REPOSITORY / page
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", prose(page)):
        path = page.parent / target if target else page
        assert path.exists(), target
        assert not anchor or anchors(path).count(anchor) == 1, f"{target}#{anchor}"
