"""The docs stay true: each page is followed as support/manual.py says, and the reference is held to the code.

defs/test_page.py runs the project of the Dagster guide. test_limits.py and test_reasons.py hold those two tables.
"""

import re
import shutil
from pathlib import Path

import datasets
import jsonschema
import pyarrow.parquet as pq
import pytest
import torch
import typer
import yaml
from transformers import LlamaConfig, LlamaForCausalLM

from sft_assets import build, open_dataset
from sft_assets.cli.init import write_example
from sft_assets.cli.main import app
from sft_assets.defs.launch import Outcome
from sft_assets.formats import OUTPUTS
from sft_assets.recipe.model import Recipe
from sft_assets.rows.dialects import DIALECTS
from sft_assets_tests.support.chats import A, U, chat, numbered_chats
from sft_assets_tests.support.manual import MODELS, REPOSITORY, SCHEMA, Reader, blocks_of
from sft_assets_tests.support.tokenizers import CHATML, EXAMPLE
from sft_assets_tests.support.workspace import lines

PAGES = ["README.md", *sorted(path.relative_to(REPOSITORY).as_posix() for path in REPOSITORY.glob("docs/**/*.md"))]
GUIDES = {
    "docs/sft.md": "runs/sft/checkpoint-2",
    "docs/preference.md": "runs/dpo/checkpoint-2",
    "docs/pretraining.md": "cache",
}
OTHER_PAGES = [page for page in PAGES if blocks_of(page) and page not in ("README.md", "docs/dagster.md", *GUIDES)]
QUESTION = "A farm has 1,200 hens, and each lays five eggs a week. How many eggs is that?"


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
    monkeypatch.setattr(datasets.config, "HF_DATASETS_CACHE", tmp_path / "datasets")
    # `sft-assets build` runs the stages as `build()` does. Dagster would take seconds for each.
    monkeypatch.setattr("sft_assets.cli.build._materialize", lambda recipe, *_: Outcome(list(build(recipe)), []))
    threads = torch.get_num_threads()
    torch.set_num_threads(1)  # on so small a model, further threads only spin
    yield Reader(model)
    torch.set_num_threads(threads)


@pytest.fixture
def gsm8k(hub):
    card = "---\nconfigs: [{config_name: main, data_dir: main}]\n---\n"
    rows = lines([{"question": QUESTION, "answer": "Five times 1,200.\n#### 6,000"}])
    more = lines({"question": f"What is {n} + 1?", "answer": f"#### {n + 1}"} for n in range(520))
    hub.push("openai/gsm8k", {"README.md": card, "main/test.jsonl": rows, "main/train.jsonl": rows + more})


@pytest.fixture(scope="module")
def demo(model, tmp_path_factory):
    write_example(folder := tmp_path_factory.mktemp("demo"))
    recipe = folder / "recipe.yaml"
    recipe.write_text(MODELS.sub(str(model), recipe.read_text()))
    build(recipe)
    return folder


def test_the_readmes_recipe_builds(reader, hub, gsm8k):
    hub.push(
        "allenai/tulu-3-sft-mixture", {"data/train.jsonl": lines([*numbered_chats(1020), chat(U(QUESTION), A("6"))])}
    )
    tickets = [("Where is it?", "On its way.", 5), ("When?", "Some day.", 1), ("Why?", "I'm sorry, but no.", 4)]
    Path("data/support").mkdir(parents=True)
    Path("data/support/may.jsonl").write_text(lines(chat(U(q), A(a), rating=rating) for q, a, rating in tickets))
    reader.follow("README.md")
    left_out = pq.read_table("out/datasets/sft/rejected.parquet").to_pylist()
    assert [(row["source"], row["row"], row["reason"]) for row in left_out] == [
        ("support", 2, "filtered"),
        ("support", 3, "filtered"),
        ("tulu", 1021, "contaminated"),
    ]


@pytest.mark.parametrize("guide", GUIDES)
def test_a_guide_goes_from_raw_files_to_its_trainer(reader, guide):
    reader.follow(guide)
    assert any(Path(GUIDES[guide]).iterdir())


def test_the_sft_guides_script_trains_on_packs_past_trls_default_length(reader, space):
    space.source("s", numbered_chats(120))
    space.recipe["tokenizer"] = {"name": reader.model}
    space.build(outputs=["parquet"], max_length=2048, pack=True, validation={"rows": 1})
    assert max(map(len, space.ids())) > 2000
    reader.do(block for block in blocks_of("docs/sft.md") if block[0] == "python")
    reader.run(f"python train_sft.py {space.published}")
    assert Path("runs/sft/checkpoint-2").is_dir()


def test_the_dagster_guides_command_for_the_ui_parses(reader):
    (block,) = [block for block in blocks_of("docs/dagster.md") if "sft-assets ui" in block[1]]
    reader.do([block])


@pytest.mark.parametrize("page", OTHER_PAGES)
def test_a_reference_page_can_be_followed_in_the_example(reader, demo, gsm8k, page):
    shutil.copytree(demo, ".", dirs_exist_ok=True)
    reader.follow(page)


def test_the_transform_of_the_reference_makes_a_row_of_each_reply(reader, space):
    reader.do(block for block in blocks_of("docs/reference/filters.md") if block[0] == "python")
    tickets = [{"status": status, "ticket": "Why?", "replies": [" So. ", "Thus."]} for status in ("open", "solved")]
    space.source("s", tickets, transform="hooks.py:clean")
    assert space.build().texts(trained_only=True) == ["So.<|im_end|>", "Thus.<|im_end|>"]


def test_the_shipped_dolci_recipe_builds(reader, hub):
    for name, rows in (("Think-SFT-7B", "reasoning"), ("Instruct-SFT-Tool-Use", "tools")):
        hub.push(f"allenai/Dolci-{name}", {"data/train.jsonl": (EXAMPLE / f"data/chat/{rows}.jsonl").read_text()})
    Path("dolci.yaml").write_text(MODELS.sub(reader.model, (EXAMPLE / "dolci.yaml").read_text()))
    (pack,) = open_dataset(build("dolci.yaml")["dolci"])
    assert len(pack.origins) == 8 + 6


def test_the_schema_is_current():
    assert Recipe.model_json_schema() == SCHEMA, "run `make docs`"


def test_an_editor_accepts_the_shipped_recipes_and_no_misspelt_key():
    for path in EXAMPLE.glob("*.yaml"):
        jsonschema.validate(recipe := yaml.safe_load(path.read_text()), SCHEMA)
    with pytest.raises(jsonschema.ValidationError):
        jsonschema.validate(recipe | {"worker": 2}, SCHEMA)


def table_rows(page, heading):
    """Returns the cells of each row of the tables under a heading of a reference page."""
    text = (REPOSITORY / f"docs/reference/{page}.md").read_text().partition(f"# {heading}\n")[2].partition("\n#")[0]
    return [row.split(" |")[:-1] for row in re.findall(r"^\|( \[?`.*)", text, re.MULTILINE)]


def quoted(cell):
    return re.findall(r"`([^`]+)`", cell)


SECTIONS = {
    "Top level": [SCHEMA],
    "`tokenizer`": ["TokenizerSpec"],
    "`sources`": ["SourceSpec"],
    "`checks`": ["Checks"],
    "`datasets`": ["DatasetSpec", "BridgeOptions", "NearDedup", "Decontamination", "Validation"],
}


def keys_under(heading):
    sections = [SCHEMA["$defs"][own] if isinstance(own, str) else own for own in SECTIONS[heading]]
    return {key: schema for section in sections for key, schema in section["properties"].items()}


@pytest.mark.parametrize("heading", SECTIONS)
def test_the_recipe_page_has_each_key_in_its_section_with_its_default(heading):
    keys, rows = keys_under(heading), table_rows("recipe", heading)
    assert sorted(key for row in rows for key in quoted(row[0])) == sorted(keys)
    for names, defaults, _meaning in (row for row in rows if len(row) == 3):
        simple = [keys[key].get("default") for key in quoted(names)]
        simple = [str(own).lower() for own in simple if isinstance(own, str | int | float)]
        assert not simple or simple == defaults.replace("`", "").strip().split(", "), names


def test_the_reference_lists_every_format_and_dialect():
    assert [quoted(row[0])[0] for row in table_rows("outputs", "Formats")] == list(OUTPUTS)
    assert {quoted(row[0])[0] for row in table_rows("dialects", "Shapes")} == {"dialect", "text", *DIALECTS}


def test_the_reference_lists_every_command_and_flag():
    listed = {quoted(row[0])[0].split()[0]: set(quoted(row[2])) for row in table_rows("commands", "Commands")}
    assert listed == {
        name: {flag for option in command.params for flag in option.opts if flag.startswith("--")} - {"--json"}
        for name, command in typer.main.get_command(app).commands.items()
    }


def test_the_files_that_the_architecture_names_exist():
    files = "\n".join(path.as_posix() for path in REPOSITORY.glob("sft_assets*/**/*.py"))
    named = re.findall(r"`([\w/]+(?:\.py|/))`", (REPOSITORY / "docs/architecture.md").read_text())
    assert {name for name in named if f"/{name}" not in files} == {"datasets/"}  # which is in a root


def test_the_pages_that_the_code_names_exist():
    files = [REPOSITORY / "Makefile", *REPOSITORY.glob("sft_assets/**/*.py"), *EXAMPLE.glob("*.yaml")]
    named = {page for path in files for page in re.findall(r"docs/[\w/]+\.md", path.read_text())}
    assert named and named <= set(PAGES)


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


def test_every_page_is_listed_in_the_readme():
    assert set(PAGES[1:]) == set(re.findall(r"\((docs/[\w/]+\.md)\)", prose(REPOSITORY / "README.md")))
