"""A short run of the fuzz, and each kind of fault that it has found."""

import io
import json
import shutil
import struct
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from sft_assets import open_dataset
from sft_assets.cli.inspect import run_inspect
from sft_assets.core.errors import Damaged, UserError
from sft_assets.recipe.load import load_recipe
from sft_assets_tests.fuzz import run
from sft_assets_tests.fuzz.targets import TARGETS

CASES = {"recipe": 120, "json": 400, "csv": 400, "other-sources": 200, "published": 100, "foreign": 100}


@pytest.mark.parametrize("target", TARGETS)
def test_a_spoiled_file_gives_a_result_or_our_error(target, tmp_path, bpe):
    outcome = run.fuzz(target, range(CASES[target]), tmp_path, bpe)
    assert not outcome.finds, "\n".join(outcome.finds.values())
    assert min(outcome.counts["read"], outcome.counts["refused"]) > CASES[target] / 20


def test_the_fuzz_notices_another_exception_and_a_hang(monkeypatch):
    monkeypatch.setattr(run, "CPU_SECONDS", 0.05)
    monkeypatch.setitem(
        TARGETS, "broken", lambda *_: lambda rng: [lambda: [][0], lambda: all(True for _ in iter(int, 1))]
    )
    assert [error for error, *_ in run.fuzz("broken", [0], None, None).finds] == [IndexError, run.Hang]


@pytest.mark.parametrize(
    "line",
    [
        "root: ~nobody-here/x",
        "root: !!bool x",
        "root: !!timestamp x",
        "root: !!map x",
        'root: "data\\001"',
        'root: "\\UFFFFFFFF"',
    ],
)
def test_a_recipe_that_yaml_or_pathlib_chokes_on_is_refused(tmp_path, line):
    recipe = {"tokenizer": {"name": "t"}, "sources": {"s": {"path": "p"}}}
    recipe["datasets"] = {"d": {"sources": ["s"], "outputs": ["jsonl"]}}
    path = tmp_path / "recipe.yaml"
    path.write_text("".join(f"{key}: {json.dumps(value)}\n" for key, value in recipe.items()))
    load_recipe(path)
    path.write_text(path.read_text() + line)
    with pytest.raises(UserError, match=r"recipe\.yaml"):
        load_recipe(path)


@pytest.mark.parametrize(
    ("old", "new"),
    [
        (struct.pack("<3i", 0, 3, 8), struct.pack("<3i", 0, 2**30, 8)),
        (b"\xff\xff\xff\xff\0\0\0\0", b"\xff" * 7 + b"\x7f"),
    ],
    ids=["an offset", "a message's size"],
)
def test_a_damaged_arrow_file_is_named_and_crashes_nothing(text_space, old, new):
    table = pa.table({"text": ["a b", "c d e"]})
    with pa.ipc.new_stream(sink := io.BytesIO(), table.schema) as writer:
        writer.write_table(table)
    text_space.source("s", sink.getvalue().replace(old, new), "x.arrow")
    with pytest.raises(UserError, match=r"x\.arrow is damaged"):
        text_space.build()


@pytest.mark.parametrize(
    "line",
    [
        '{"token_ids": [1, 2], "loss_mask": [1]}',
        '{"token_ids": [1, 2], "loss_mask": [1, 256]}',
        '{"token_ids": [1, 2], "seq_lengths": [3]}',
        '{"token_ids": [1, null]}',
        '{"token_ids": null}',
        '{"token_ids": [1]} {"token_ids": [2]}',
        '{"token_ids": [1], "x": ' + "[" * 100_000 + "]" * 100_000 + "}",
    ],
    ids=lambda line: line[:45],
)
def test_another_tools_json_lines_must_add_up(tmp_path, line):
    (tmp_path / "x.jsonl").write_text(line + "\n")
    with pytest.raises(Damaged, match=r"x\.jsonl: lines 1 to 1"):
        open_dataset(tmp_path)[0]


@pytest.fixture
def dataset(tmp_path):
    return shutil.copytree(Path(__file__).parents[1] / "fixtures/v1/dataset", tmp_path / "d")


@pytest.mark.parametrize(("format", "name"), [("parquet", "labels"), ("megatron_bridge", "loss_mask")])
@pytest.mark.parametrize("value", ["missing", "twice", "text", None, [None], [0.5], [1]], ids=str)
def test_a_column_of_another_shape_is_damage(dataset, format, name, value):
    path = dataset / format / "train_dataset/ds_00000.parquet"
    table = pq.ParquetFile(path).read()
    if value == "twice":
        table = table.append_column(name, table[name])
    else:
        table = table.drop_columns(name).append_column("x" if value == "missing" else name, [[value] * len(table)])
    pq.write_table(table, path)
    with pytest.raises(Damaged, match="train_dataset"):
        open_dataset(dataset / format)[0]


@pytest.mark.parametrize(
    ("name", "field"),
    [("examples", "token"), ("examples", "piece"), ("pieces", "file"), ("pieces", "length"), ("segments", "kind")],
)
def test_an_index_that_does_not_fit_its_example_is_damage(dataset, name, field):
    array = np.load(path := dataset / f"index/train.{name}.npy")
    array[field][0] = 99
    np.save(path, array)
    with pytest.raises(Damaged, match="index doesn't fit example 0"):
        open_dataset(dataset / "jsonl")[0]


@pytest.mark.parametrize(
    ("name", "old", "new"),
    [
        ("index/train.pieces.npy", b"}", b"("),
        ("index/train.segments.npy", b"turn", b"tuna"),
        ("index/files.json", b"source", b"sorcer"),
        ("manifest.json", b'"jsonl/', b'"../../'),
        ("manifest.json", b"jsonl", b"\xff"),
        ("tokenizer/tokenizer.json", b"model", b"medal"),
    ],
)
def test_inspect_names_a_damaged_file(dataset, name, old, new):
    run_inspect(dataset, "0", None, None, as_json=True)
    (dataset / name).write_bytes((dataset / name).read_bytes().replace(old, new))
    with pytest.raises(Damaged, match=name):
        run_inspect(dataset, "0", None, None, as_json=True)
