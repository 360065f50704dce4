"""`keep_columns` in Parquet, and prompts as verl reads them."""

import json

import datasets
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from transformers import AutoTokenizer

from sft_assets.core.errors import UserError
from sft_assets.core.json_types import common_type, to_arrow, type_of
from sft_assets.formats.parquet import Writer
from sft_assets_tests.support.chats import A, T, U, call, chat, numbered_chats, tool
from sft_assets_tests.support.workspace import parquet


def table_of(space, split="train_dataset"):
    return pq.read_table(space.published / "parquet" / split)


@pytest.mark.parametrize(
    ("values", "arrow", "stored"),
    [
        ([1, None], pa.int64(), [1, None]),
        ([1, 0.5], pa.float64(), [1.0, 0.5]),
        ([2**60 + 1, 1], pa.int64(), [2**60 + 1, 1]),
        ([2**60 + 1, 0.5], pa.string(), ["1152921504606846977", "0.5"]),
        ([2**64], pa.string(), ["18446744073709551616"]),
        ([True, 1, "a"], pa.string(), ["true", "1", "a"]),
        ([[], ["a"]], pa.list_(pa.string()), [[], ["a"]]),
        ([{}, None], pa.string(), ["{}", None]),
        ([{"a": 1}, {"a": [1]}, {}], pa.struct({"a": pa.string()}), [{"a": "1"}, {"a": "[1]"}, {"a": None}]),
    ],
)
def test_one_type_holds_all_values_and_rounds_none(values, arrow, stored):
    array = to_arrow(values, common_type(map(type_of, values)))
    assert (array.type, array.to_pylist()) == (arrow, stored)


@pytest.mark.usefixtures("small_units")
def test_columns_keep_their_types_and_their_rows_across_shards_and_sources(space):
    def kept(n):
        return {"n": n, "score": float(n), "ok": n % 2 == 0, "tags": ["x"] * (n > 50), "meta": {"at": "2020-01-01"}}

    space.source("a", [row | kept(n) for n, row in enumerate(numbered_chats(60))], keep_columns=list(kept(0)))
    space.source("b", parquet([{"text": "Tea.", "n": 7}]), "b.parquet", keep_columns={"n": "{{ n + 1 }}"})
    space.build(outputs={"parquet": {"shards": 3}}, shuffle=True)
    table = table_of(space).drop_columns(["input_ids", "attention_mask", "labels"])
    types = [pa.int64(), pa.float64(), pa.bool_(), pa.list_(pa.string()), pa.struct({"at": pa.string()})]
    assert table.schema.types == types
    of_b = dict.fromkeys(kept(0)) | {"n": 8}
    assert table.to_pylist() == [kept(row - 1) if source == "a" else of_b for source, row in space.rows()]


def test_a_pack_has_a_value_for_each_row_and_mixed_values_are_a_warning(text_space):
    text_space.source("s", [{"text": "a", "id": 1}, {"text": "b", "id": "x"}], keep_columns="id")
    text_space.build(outputs=["parquet"], pack=True)
    assert table_of(text_space)["id"].to_pylist() == [["1", "x"]]
    assert "the values of `id` have no one type" in text_space.manifest["warnings"][0]


def test_a_value_is_on_one_side_however_its_file_stores_it(text_space):
    text_space.source("a", [{"text": "a " * n, "site": {"x": 1, "n": n}} for n in range(1, 30)], keep_columns="site")
    text_space.source(
        "b", [{"text": "b " * n, "site": {"n": n + 0.0, "x": 1}} for n in range(1, 30)], keep_columns="site"
    )
    text_space.build(validation={"share": 0.5, "by": "site"})
    held_out = text_space.rows(split="val")
    assert (
        [row for source, row in held_out if source == "a"] == [row for source, row in held_out if source == "b"] != []
    )


@pytest.mark.parametrize(
    ("keys", "output", "complaint"),
    [
        ({"keep_columns": ["source"]}, "messages", "`messages` has a column `source` of its own"),
        ({"keep_columns": ["text"]}, "messages", "`messages` has a column `text` of its own"),
        ({"keep_columns": {"labels": "{{ source }}"}}, "parquet", "`parquet` has a column `labels` of its own"),
        ({"keep_columns": {"origin": "source"}}, "parquet", r'Write "\{\{ source \}\}" for the column\'s value'),
        ({"keep_columns": {"a": {"b": "{{ sorce }}"}}}, "parquet", "Did you mean `source`"),
    ],
)
def test_mistakes_in_keep_columns_are_named(text_space, keys, output, complaint):
    text_space.source("s", [{"text": "a", "source": "web"}], **keys)
    with pytest.raises(UserError, match=complaint):
        text_space.build(outputs=[output])


def test_a_column_that_is_written_wrongly_is_not_published(text_space, monkeypatch):
    honest = Writer._table
    monkeypatch.setattr(Writer, "_table", lambda *arguments: honest(*arguments).set_column(3, "n", [[2, 1]]))
    text_space.source("s", [{"text": "a", "n": 1}, {"text": "b", "n": 2}], keep_columns="n")
    with pytest.raises(UserError, match="`n` is not as planned in train examples 0 to 1"):
        text_space.build(outputs=["parquet"])
    assert not text_space.published.exists()


def test_prompts_are_laid_out_as_verl_reads_them(space, tmp_path):
    truth = "{{ answer.split('#### ')[1] | replace(',', '') }}"
    kept = {
        "data_source": "sums",
        "reward_model": {"style": "rule", "ground_truth": truth},
        "extra_info": {"answer": None},
    }
    rows = [{"question": "999+1?", "answer": "Carry. #### 1,000"}, {"question": "1+1?", "answer": "No mark."}]
    space.allow_rejects()
    space.source("s", rows, kind="prompts", prompt="question", keep_columns=kept)
    shard = space.build(outputs=["parquet"]).published / "parquet/train_dataset/ds_00000.parquet"
    [row] = datasets.load_dataset("parquet", data_files=str(shard), cache_dir=str(tmp_path / "cache"))["train"]
    tokenizer = AutoTokenizer.from_pretrained(space.published / "tokenizer")
    assert row == {
        "prompt_ids": tokenizer.apply_chat_template(row["prompt"], add_generation_prompt=True, return_dict=False),
        "prompt": [U("999+1?")],
        "data_source": "sums",
        "reward_model": {"style": "rule", "ground_truth": "1000"},
        "extra_info": {"answer": "Carry. #### 1,000"},
    }
    assert [number for number, _ in space.rejected] == [2]


def test_a_prompts_tools_and_arguments_are_json_text(space):
    space.recipe["tokenizer"]["chat_template"] = "freqformer"
    calling = [U("Brew."), A("", tool_calls=[call("brew", {"cups": 2})]), T("Brewed.")]
    space.source("s", [chat(U("Tea?")), chat(*calling, tools=[tool("brew")])], kind="prompts")
    plain, with_tools = table_of(space.build(outputs=["parquet"])).to_pylist()
    assert (plain["tools"], json.loads(with_tools["tools"])) == (None, [tool("brew")])
    assert with_tools["prompt"][1]["tool_calls"] == [call("brew", '{"cups": 2}')]
    assert "which verl doesn't read from a row. The first is s, s.jsonl, row 2." in space.manifest["warnings"][-1]
