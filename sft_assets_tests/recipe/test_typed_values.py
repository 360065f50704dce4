"""Values that YAML reads as something other than what was typed."""

import pytest

from sft_assets.core.errors import UserError
from sft_assets.recipe.load import load_recipe

RECIPE = (
    "tokenizer: {name: m}\ndatasets: {d: {sources: s, outputs: jsonl, seed: 0x10, validation: 0.10}}\nsources:\n  s:\n"
)


def load(folder, *keys):
    (folder / "recipe.yaml").write_text(RECIPE + "".join(f"    {key}\n" for key in keys))
    return load_recipe(folder)


def test_a_number_is_text_as_it_was_typed_where_a_key_takes_text(tmp_path):
    keys = ["hub: a/b", "revision: 0123456", "subsets: [00, 2023_06]", "replace: {007: 1.10, 5: 12:30}"]
    source = load(tmp_path, *keys).sources["s"]
    assert (source.revision, source.subsets) == ("0123456", ("00", "2023_06"))
    assert source.replace == {"007": "1.10", "5": "12:30"}


def test_elsewhere_it_is_an_ordinary_number(tmp_path):
    recipe = load(tmp_path, "path: x", "template_args: {a: [0.70]}", "keep_columns: {b: 1_000, c: 0.50}")
    source, dataset = recipe.sources["s"], recipe.datasets["d"]
    values = [*source.template_args["a"], *source.keep_columns.values(), dataset.seed, dataset.validation]
    assert list(map(str, values)) == ["0.7", "1000", "0.5", "16", "0.1"]


def test_a_tab_may_be_spelled_without_quotes(tmp_path):
    assert load(tmp_path, "path: x", r"delimiter: \t").sources["s"].delimiter == "\t"


@pytest.mark.parametrize("key", ["path: *.jsonl", "path: no", "path: 2024-01-02"])
def test_text_that_yaml_reads_as_something_else_asks_for_quotes(tmp_path, key):
    with pytest.raises(UserError, match="quotes"):
        load(tmp_path, key)
