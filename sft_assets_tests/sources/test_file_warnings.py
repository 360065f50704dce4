"""Warnings about files, and hints: each is followed, and the tokens are checked. `a` to `e` are 10 to 14."""

import gzip
import io
import json

import pyarrow as pa
import pytest

from sft_assets.core.errors import UserError
from sft_assets.core.warnings import warnings_of
from sft_assets.stages.pin import pin
from sft_assets.tokenizer.frozen import FrozenTokenizer
from sft_assets.tokenizer.text_encoder import TextEncoder
from sft_assets.views.estimate import estimate_source
from sft_assets_tests.support.workspace import lines, parquet


def word(text):
    return lines([{"text": text}])


def unended_stream(*texts):
    with pa.ipc.new_stream(sink := io.BytesIO(), pa.schema({"text": pa.string()})) as writer:
        for text in texts:
            writer.write_table(pa.table({"text": [text]}))
    return sink.getvalue()[:-8]


def set_up(space, files, **keys):
    for name, content in files.items():
        space.write(f"in/{name}", content)
    space.recipe["sources"] = {"s": {"path": "in", **keys}}


def first_ids(space):
    return [ids[0] for ids in space.build().ids()]


def preview(space):
    (partition,) = space.selection().partitions.values()
    source = pin(partition, space.store, read=False)
    encoder = TextEncoder(FrozenTokenizer.load(space.store.root.tokenizer))
    return estimate_source(source.raw, source.spec, encoder, 1, source.checks)


SHARDS = {"data/train-00000-of-00001.jsonl": word("a"), "data/test-00000-of-00001.jsonl": word("b")}
CONFIGS = "---\nconfigs:\n- {config_name: x, data_dir: x}\n- {config_name: y, data_dir: y}\n---\n"
TWO_CONFIGS = {"README.md": CONFIGS, "x/1.jsonl": word("a"), "y/1.jsonl": word("b")}
STRAY_TEST = {"1.jsonl": word("a"), "2.jsonl": word("b"), "my_test.jsonl": word("c")}
TITLED = {"1.csv": "n,text\n1,a\n", "2.csv": "Export\n\nn,text\n1,b\n"}
# The files, the source's keys, a part of the warning, the first ids; then the keys that follow it, and the ids after.
WARNINGS = {
    "shards": (SHARDS, {}, "It is data/test-00000-of-00001.jsonl. `split: train`", [10], {"split": "train"}, [10]),
    "all splits": (SHARDS, {}, '`split: "*"`', [10], {"split": "*"}, [10, 11]),
    "split folders": (
        {"train/1.jsonl": word("a"), "dev/1.jsonl": word("b")},
        {},
        "`split",
        [10],
        {"split": "train"},
        [10],
    ),
    "stray test file": (STRAY_TEST, {}, "It is my_test.jsonl.", [10, 11, 12], {"path": "in/**"}, [10, 11, 12]),
    "configs": (TWO_CONFIGS, {}, "Choose with `config`", [10, 11], {"config": "y"}, [11]),
    "twins": (
        {"x.jsonl": word("a"), "x.jsonl.gz": gzip.compress(word("b").encode())},
        {},
        "read twice. It is x.jsonl.gz.",
        [10, 11],
        {"path": "in/*.jsonl"},
        [10],
    ),
    "skipped": (
        {"x.jsonl": word("a"), "y.txt": "b", "z.xlsx": ""},
        {},
        "in 2 files, nothing was read",
        [10],
        {"path": "in/*.jsonl"},
        [10],
    ),
    "title": (TITLED, {}, "It is 2.csv. `header_line: 3`", [10, 11], {"path": "in/2.csv", "header_line": 3}, [11]),
    "title under a limit": (TITLED, {"limit": 2}, "It is 2.csv.", [10, 11], {"limit": 1}, [10]),
    "quotes": ({"x.tsv": 'n\ttext\n"1\ta\n2"\tb\n'}, {}, "`quotes: false`", [11], {"quotes": False}, [10, 11]),
    "short stream": (
        {"1.arrow": unended_stream(), "2.arrow": unended_stream("a", "b")},
        {"limit": 5},
        "in 2 files, the Arrow stream has no end",
        [10, 11],
        None,
        None,
    ),
    "idle delimiter": (
        {"x.parquet": parquet([{"text": "a"}])},
        {"delimiter": ";"},
        "`delimiter` has no effect",
        [10],
        {"delimiter": None},
        [10],
    ),
    "idle documents": (
        {"x.jsonl": word("a")},
        {"documents": "line"},
        "`documents` has no",
        [10],
        {"documents": "file"},
        [10],
    ),
    "idle field": ({"x.csv": "text\na"}, {"field": "rows"}, "`field` has no effect", [10], {"field": None}, [10]),
    "idle config": (
        {"x.jsonl": word("a")},
        {"config": "default"},
        "`config` has no effect",
        [10],
        {"config": None},
        [10],
    ),
}


@pytest.mark.parametrize("case", WARNINGS)
def test_a_warning_is_in_the_preview_and_the_manifest_until_it_is_followed(text_space, case):
    files, keys, part, before, advice, after = WARNINGS[case]
    set_up(text_space, files, **keys)
    assert first_ids(text_space) == before
    (warning,) = text_space.build().manifest["warnings"]  # after a build with nothing to do
    assert part in warning
    assert [shown.message for shown in warnings_of("s", preview(text_space).findings)] == [warning]
    if advice:
        text_space.recipe["sources"]["s"] |= advice
        assert first_ids(text_space) == after
        assert text_space.manifest["warnings"] == []


@pytest.mark.parametrize(
    "files",
    [
        {"1.jsonl": word("a"), "latest.jsonl": word("b"), "README.md": "# Hi", "LICENSE": "", "make.py": ""},
        {"train-1.jsonl": word("a"), "train-2.jsonl": word("b")},
        {"test-1.jsonl": word("a"), "test-2.jsonl": word("b")},
        {"1.csv": "sep=;\nn;text\n1;a\n", "2.csv": ";\nn;text\n1;b\n"},
        {"1.txt": "a", "blood-test.txt": "b"},
    ],
)
def test_an_ordinary_folder_is_read_whole_and_quietly(text_space, files):
    set_up(text_space, files)
    assert first_ids(text_space) == [10, 11]
    assert text_space.manifest["warnings"] == []


def test_subsets_have_splits_and_a_glob_keeps_them_all(text_space):
    set_up(text_space, {"x/train.jsonl": word("a"), "x/test.jsonl": word("b")}, subsets="*")
    assert first_ids(text_space) == [10]
    text_space.recipe["sources"]["s"]["path"] = "in/**"
    assert first_ids(text_space) == [11, 10]


def test_a_folders_card_is_followed(text_space):
    card = "---\nconfigs:\n- {config_name: default, column_names: [text]}\n---\n"
    set_up(text_space, {"README.md": card, "x.csv": "a\nb\n"})
    assert first_ids(text_space) == [10, 11]


def test_the_preview_names_a_bad_rows_file_and_line(text_space):
    text_space.allow_rejects()
    set_up(text_space, {"1.jsonl": word("a") * 3, "2.jsonl": word("b") + "\n{oops\n"})
    drop = preview(text_space.build()).tally.first_rejections["invalid_json"]
    assert (drop.file, drop.row) == ("2.jsonl", 3)


@pytest.mark.parametrize(
    ("files", "keys", "hint", "advice"),
    [
        ({"x.json": json.dumps({"n": 2, "rows": ["a", "b"]})}, {"field": "n"}, "`field`", {"field": "rows"}),
        ({"x.json": json.dumps({"rows": [{"text": "a"}, {"text": "b"}]})}, {}, "`field: rows`", {"field": "rows"}),
        ({"x.csv": "text\na é\nb é\n".encode("cp1252")}, {}, "`encoding`, such as cp1252", {"encoding": "cp1252"}),
        (
            {"x.csv": "“n”,text\n1,a\n2,b".encode("utf-16-le")},
            {"encoding": "utf-32"},
            "`encoding`",
            {"encoding": "utf-16-le"},
        ),
        ({"x.dat": "text\na\nb"}, {}, "set `format`", {"format": "csv"}),
        ({"x.dat": "text\na\nb"}, {"path": "in/x.dat"}, "Set `format`", {"format": "csv"}),
        ({"x.py": "a", "y.txt": "b"}, {}, "set `format: text`", {"format": "text"}),
        ({"x.csv": 'n,text\n"1,a\n2,b\n'}, {}, "`quotes: false`", {"quotes": False}),
        ({"x.csv": '"n"~"text"\n"1"~"a"\n"2"~"b"\n'}, {}, "`delimiter`", {"delimiter": "~"}),
        ({"x.csv": "text,text\nn,text\n1,a\n2,b\n"}, {}, "`header_line`", {"header_line": 2}),
        ({"dev.jsonl": word("a") + word("b")}, {"split": "dev"}, "one or more of: validation", {"split": "validation"}),
        (TWO_CONFIGS | {"x/2.jsonl": word("b")}, {"split": "train"}, "`config` to one of: x, y", {"config": "x"}),
    ],
)
def test_an_errors_hint_works(text_space, files, keys, hint, advice):
    set_up(text_space, files, **keys)
    with pytest.raises(UserError, match=hint):
        text_space.build()
    text_space.recipe["sources"]["s"] |= advice
    assert first_ids(text_space) == [10, 11]
