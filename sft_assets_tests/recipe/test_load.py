import pytest

from sft_assets.core.errors import UserError
from sft_assets.recipe.load import load_recipe
from sft_assets.recipe.selection import select_all
from sft_assets_tests.support.tokenizers import EXAMPLE

GOOD = """\
tokenizer: {name: some/model}
sources:
  chat: {path: data/chat.jsonl}
datasets:
  sft: {sources: [chat], outputs: [freqsft], max_length: 64}
"""


def load(folder, text, encoding="utf-8"):
    (folder / "recipe.yaml").write_bytes(text.encode(encoding))
    return load_recipe(folder / "recipe.yaml")


def test_relative_paths_start_at_the_recipe(tmp_path):
    recipe = load(tmp_path, GOOD)
    assert (recipe.root, recipe.sources["chat"].path) == (f"{tmp_path}/out", f"{tmp_path}/data/chat.jsonl")
    assert recipe.tokenizer.name == "some/model"


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_recipe_saved_on_windows_is_the_same(tmp_path, encoding):
    assert load(tmp_path, GOOD.replace("\n", "\r\n"), encoding) == load(tmp_path, GOOD)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("max_length", "max_lenght", "datasets.sft: unknown key `max_lenght`. Did you mean `max_length`?"),
        ("max_length", "limit", "datasets.sft: unknown key `limit`. It belongs under `sources.<name>`."),
        ("path", "repeat", "unknown key `repeat`. It belongs under `datasets.<name>`."),
        ("path", "repeats", "unknown key `repeats`. Did you mean `repeat`? It belongs under `datasets.<name>`."),
        ("max_length", "workers", "unknown key `workers`. It belongs at the top level."),
        ("max_length", "share", "It belongs under `datasets.<name>.validation`. Or did you mean `shares`?"),
        ("max_length", "os", "Did you mean `bos` or `eos`?"),
        ("path", "zzz", "Choose from: as_chat, checks, column, columns, "),
        ("path", "zzz", ", tools_format, transform, where."),
        ("[freqsft]", "[parquett]", "datasets.sft.outputs: unknown key `parquett`. Did you mean `parquet`?"),
        ("[freqsft]", "[]", "datasets.sft.outputs: name at least one format"),
        ("64", "-1", "datasets.sft.max_length: Input should be greater than 0 (got -1)"),
        ("64", "4294967296", "max_length: Input should be less than or equal to"),
        ("64", "yes", "datasets.sft.max_length: expected a number"),
        ("tokenizer: {name: some/model}", "", "tokenizer: this key is required"),
        ("path: data/chat.jsonl", "column: text", "sources.chat: a source needs either `path` or `hub`"),
        ("path: data", "revision: v1, path: data", "`revision` is for `hub` sources"),
        ("  chat:", "  ../up:", "`../up` can't be a name"),
        ("  chat:", "  chat: {path: x}\n  chat:", "line 4: not valid YAML: `chat` is given twice"),
        ("64", "2026-13-45", "'2026-13-45' can't be read (month must be in 1..12)"),
        ("64", "&loop [*loop]", "has an alias inside its anchor"),
        ("64", "[" * 60 + "]" * 60, "is nested over 50 levels deep"),
        pytest.param("64", "[" * 2000, "is nested over 50 levels deep", id="deeper than Python goes"),
        pytest.param("64", "64 " + "#" * 2**20, "is over 1 MiB", id="too large"),
        pytest.param(
            "64",
            f"[&a0 [x], {', '.join(f'&a{n + 1} [' + f'*a{n},' * 10 + ']' for n in range(9))}]",
            "it has over 1,000,000 values",
            id="nine levels of aliases",
        ),
        ("chat.jsonl", 'x, where: task in ["a"]', "any of `, : ? [ ] { }` needs quotes. Or is the bracket on line 3"),
        ("chat.jsonl", "x, text_template: {{ a }}", "A text that starts with `{{` needs quotes."),
        ("chat.jsonl", r'x, drop_matching: {any: "\d"}', "Put a text that has a backslash in single quotes."),
        ("chat.jsonl", r'x, drop_matching: {any: "a|\bb"}', "Put the pattern in single quotes."),
        ("{path: data/chat.jsonl}", "\n    system: Rule: be kind", "A text that has `: `"),
        ("  chat:", "\tchat:", "line 3: not valid YAML"),
        ("max_length: 64", "shares: {chat: 1}", "`shares` and `total_tokens` go together"),
        ("[chat]", "[chats]", "datasets.sft.sources: no source matches `chats`. Did you mean `chat`?"),
        ("chat.jsonl", "x, subsets: [../../up]", "can't name a partition"),
        ("{path: data/chat.jsonl}", '{hub: a/b, subsets: "*"}', "Name remote subsets one by one"),
        ("max_length: 64", "repeat: {cht: 2}", "datasets.sft.repeat: no source matches `cht`"),
    ],
)
def test_a_mistake_is_named_with_its_place(tmp_path, old, new, message):
    with pytest.raises(UserError) as error:
        select_all(load(tmp_path, GOOD.replace(old, new)))
    assert message in str(error.value)


def test_a_source_changes_only_the_checks_that_it_names(tmp_path):
    text = GOOD.replace("chat.jsonl", "chat.jsonl, checks: {mask_ratio: {max: 0.5}}")
    recipe = load(tmp_path, text + "checks: {max_rejected: 0.2, mask_ratio: {min: 0.1}}")
    checks = recipe.checks.overridden_by(recipe.sources["chat"].checks)
    assert checks.model_dump() == {"mask_ratio": {"min": 0.1, "max": 0.5}, "max_rejected": 0.2, "ignore": ()}


def test_partitions_keep_the_recipes_order():
    assert list(select_all(load_recipe(EXAMPLE)).partitions) == [
        *("plain", "reasoning", "tools", "support", "redpajama_v1/arxiv", "redpajama_v1/wikipedia"),
        *("refinedweb", "starcoderdata/python", "starcoderdata/rust"),
    ]


def test_the_real_recipes_load():
    assert len(select_all(load_recipe(EXAMPLE / "amber.yaml")).targets["amber"].partitions) == 98
    targets = select_all(load_recipe(EXAMPLE / "dolci.yaml")).targets
    assert {name: list(target.partitions) for name, target in targets.items()} == {"dolci": ["think", "tools"]}
