"""Files as people really have them. With the toy tokenizer, `a b`, `c` and `d e` are always the same ids."""

import bz2
import gzip
import io
import json
import lzma

import datasets
import pyarrow as pa
import pytest

from sft_assets.core.errors import UserError
from sft_assets.recipe.source import SourceSpec
from sft_assets.sources.files import DataFile
from sft_assets.sources.readers import read_units
from sft_assets.sources.stream import zstd
from sft_assets_tests.support.chats import A, U, call, chat
from sft_assets_tests.support.workspace import lines, parquet

ROWS = [{"text": "a b"}, {"text": "c"}, {"text": "d e"}]
IDS = [[10, 11, 2], [12, 2], [13, 14, 2]]
JSONL = lines(ROWS)
CSV = "id,text\n1,a b\n2,c\n3,d e\n"


def arrow(open_writer):
    table = pa.Table.from_pylist(ROWS)
    with open_writer(sink := io.BytesIO(), table.schema) as writer:
        writer.write_table(table)
    return sink.getvalue()


def in_two(compress):
    return compress(JSONL[:20].encode()) + compress(JSONL[20:].encode())


def rows_of(path, **settings):
    file = DataFile(path.name, str(path), path.stat().st_size, "")
    return [row for unit in read_units(file, SourceSpec(path=str(path), **settings), None) for row in unit.rows()]


FORMS = {
    "plain.jsonl": JSONL,
    "bom.jsonl": JSONL.encode("utf-8-sig"),
    "utf16.jsonl": JSONL.encode("utf-16"),
    "utf16-no-bom.jsonl": JSONL.encode("utf-16-be"),
    "utf32-no-bom.jsonl": JSONL.encode("utf-32-le"),
    "crlf.jsonl": JSONL.replace("\n", "\r\n"),
    "cr.jsonl": JSONL.replace("\n", "\r"),
    "blank-lines.jsonl": "\n" + JSONL.replace("\n", "\n  \n"),
    "no-final-newline.jsonl": JSONL.strip(),
    "lines-named.json": JSONL,
    "UPPER.JSONL": JSONL.replace("text", "Text"),
    "no-suffix": JSONL,
    "changing-column.jsonl": [
        row | {"meta": meta} for row, meta in zip(ROWS, [None, {"a": float("nan")}, "s"], strict=True)
    ],
    "members.jsonl.gz": in_two(gzip.compress),
    "frames.jsonl.zst": in_two(zstd.compress),
    "streams.jsonl.bz2": in_two(bz2.compress),
    "streams.jsonl.xz": in_two(lzma.compress),
    "secretly-gzip.jsonl": gzip.compress(JSONL.encode()),
    "array.json": json.dumps(ROWS),
    "array-named.jsonl": json.dumps(ROWS, indent=2),
    "array.json.gz": gzip.compress(json.dumps(ROWS).encode("utf-16")),
    "strings.json": json.dumps(["a b", "c", "d e"]),
    "indented-objects.json": "".join(json.dumps(row, indent=2) + "\n" for row in ROWS),
    "table.parquet": parquet(ROWS, row_group_size=2),
    "stream.arrow": arrow(pa.ipc.new_stream),
    "file.arrow": arrow(pa.ipc.new_file),
    "comma.csv": CSV,
    "semicolon.csv": CSV.replace(",", ";"),
    "spaced.csv": CSV.replace(",", ", "),
    "cr.csv": CSV.replace("\n", "\r").replace("a b", '"a\nb"'),
    "tab.tsv": CSV.replace(",", "\t"),
    "title.csv": "Export, May\n\n" + CSV,
    "excel.csv": ("sep=;\n" + CSV.replace(",", ";").replace("text", " TEXT") + ";\n")
    .replace("\n", "\r\n")
    .encode("utf-8-sig"),
    "one-column.csv": "My notes\ntext\na b\nc\nd e",
}


@pytest.mark.parametrize("name", FORMS)
def test_a_file_saved_another_way_gives_the_same_tokens(text_space, name):
    text_space.source("s", FORMS[name], name)
    assert text_space.build().ids() == IDS


@pytest.mark.parametrize(
    ("content", "settings"),
    [
        ("a b\r\n\r\nc\r\nd e", {"documents": "line"}),
        ("\na\nb\n\n \nc\n\nd\ne\n", {"documents": "paragraph"}),
        ('{"about": {"rows": [1]}, "rows": ' + json.dumps(ROWS) + ', "n": 3}', {"format": "json", "field": "rows"}),
        (
            lines([{"x": "a", "y": "b"}, {"x": "c", "y": ""}, {"x": "d", "y": "e"}]),
            {"format": "jsonl", "text_template": "{{ x }} {{ y }}"},
        ),
        (
            lines([{"verse": ["a", "b"]}, {"verse": ["c"]}, {"verse": ["d", "e"]}]),
            {"format": "jsonl", "column": "verse"},
        ),
        (CSV + "4,a\n", {"format": "csv", "limit": 3}),
    ],
)
def test_keys_that_say_how_to_read(text_space, content, settings):
    text_space.source("s", content, "file.txt", **settings)
    assert text_space.build().ids() == IDS


def test_a_folder_is_read_in_order_without_its_side_files(text_space):
    for name, text in {
        "2.txt": "c",
        "1.txt": "a b\n",
        "sub/3.txt": "d e",
        "README.md": "e",
        ".hidden/x.txt": "e",
    }.items():
        text_space.write(f"docs/{name}", text)
    text_space.recipe["sources"] = {"folder": {"path": "docs"}, "glob": {"path": "docs/**/*.txt"}}
    assert text_space.build().ids() == IDS * 2
    assert text_space.open()[2].origins[0].file == "sub/3.txt"


@pytest.mark.parametrize("path", [".", "**/*.jsonl"])
def test_the_root_is_not_read_as_data(text_space, path):
    text_space.write("a.jsonl", ROWS)
    text_space.recipe["sources"] = {"s": {"path": path}}
    assert text_space.build(outputs=["jsonl"]).build().ids() == IDS


def test_a_saved_dataset_is_read_a_split_at_a_time(text_space):
    splits = {"train": datasets.Dataset.from_list(ROWS), "test": datasets.Dataset.from_list(ROWS[:1])}
    datasets.DatasetDict(splits).save_to_disk(text_space.folder / "saved")
    text_space.recipe["sources"] = {"s": {"path": "saved"}}
    with pytest.raises(UserError, match="splits train, test"):
        text_space.build()
    text_space.recipe["sources"] = {"s": {"path": "saved", "split": "train"}}
    assert text_space.build().ids() == IDS


def test_csv_cells_stay_as_typed(text_space):
    path = text_space.write("a.csv", 'id,text\r\n007,NA\r\n1.0,"two\r\nlines; ""quoted"""\r\n')
    assert rows_of(path) == [{"id": "007", "text": "NA"}, {"id": "1.0", "text": 'two\nlines; "quoted"'}]


def test_a_space_after_the_delimiter_is_text_unless_the_header_has_it_too(text_space):
    assert rows_of(text_space.write("a.csv", "id, text\n1, a\n")) == [{"id": "1", "text": "a"}]
    assert rows_of(text_space.write("a.csv", "id,text\n1, a\n")) == [{"id": "1", "text": " a"}]


def test_another_encoding_is_named_and_not_guessed(text_space):
    path = text_space.write("a.csv", "text\ncafé\n".encode("cp1252"))
    assert "`encoding`" in rows_of(path)[0].detail
    assert rows_of(path, encoding="cp1252") == [{"text": "café"}]


def test_utf8_with_a_bom_is_cut_into_byte_ranges_and_loses_only_its_bad_row(text_space):
    path = text_space.write("a.jsonl", JSONL.encode("utf-8-sig").replace(b'"c"', b'"\xe9"'))
    file = DataFile(path.name, str(path), path.stat().st_size, "")
    units = list(read_units(file, SourceSpec(path=str(path)), None, unit_bytes=20))
    assert [unit.piece.start for unit in units] == [0, 20, 40]
    first, bad, last = (row for unit in units for row in unit.rows())
    assert (first, last) == ({"text": "a b"}, {"text": "d e"})
    assert "byte 0xE9 is not UTF-8" in bad.detail


@pytest.mark.parametrize("block", [1, 2, 3, 7])
def test_an_array_is_cut_right_wherever_a_block_ends(text_space, monkeypatch, block):
    rows = [{"text": 'a\\"],{'}, {"text": "\\\\", "more": [[], {"é": "}"}]}, {"text": '"'}]
    monkeypatch.setattr("sft_assets.sources.stream.BLOCK_BYTES", block)
    assert rows_of(text_space.write("a.json", json.dumps(rows, ensure_ascii=False))) == rows


def test_a_null_is_warned_of_only_among_a_calls_arguments(space, chatml_eos):
    calls = [{"functionCall": {"name": "f", "args": arguments}} for arguments in ({"cups": 2}, {"bell": "front"})]
    gemini = [
        {"contents": [{"role": "user", "parts": [{"text": "Go"}]}, {"role": "model", "parts": [own]}]} for own in calls
    ]
    responses = [
        {
            "request": {"input": [U("Go", id="m1"), A("Yes"), U("On")]},
            "response": {"output": [A("Done", type="message")]},
        }
    ]
    space.source("gemini", parquet(gemini), "gemini.parquet")
    space.source("responses", parquet(responses), "responses.parquet")
    warnings = space.build().manifest["warning_details"]
    assert [(warning["source"], warning["topic"]) for warning in warnings] == [("gemini", "null_fields")]


def test_arguments_are_not_merged_across_rows(space, chatml_eos):
    rows = [
        chat(U("Go"), A("", tool_calls=[call("f", arguments)]))
        for arguments in ({"cups": 2}, {"bell": "front", "tone": None})
    ]
    space.source("json", rows)
    space.source("struct", parquet(rows), "struct.parquet")
    from tokenizers import Tokenizer

    texts = Tokenizer.from_file(space.recipe["tokenizer"]["name"] + "/tokenizer.json").decode_batch(space.build().ids())
    assert [text.split('"arguments": ')[1].split("}\n")[0] for text in texts] == [
        *('{"cups": 2}', '{"bell": "front", "tone": null}'),
        *('{"cups": 2}', '{"bell": "front"}'),
    ]
    assert "struct: in 2 rows, null tool arguments were dropped" in space.manifest["warnings"][0]


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("book.jsonl", "", "the source is empty"),
        ("cut.jsonl.gz", gzip.compress(JSONL.encode())[:-9], "cut.jsonl.gz is damaged or cut short"),
        ("cut.jsonl.zst", zstd.compress(JSONL.encode())[:-2], "cut.jsonl.zst is damaged or cut short"),
        ("cut.jsonl.xz", lzma.compress(JSONL.encode())[:-9], "cut.jsonl.xz is damaged or cut short"),
        ("late.jsonl.zst", zstd.compress(JSONL.encode() * 60_000)[:-4], "late.jsonl.zst is damaged or cut short"),
        ("zero.parquet", "", "zero.parquet is damaged or cut short"),
        ("zero.jsonl.gz", "", "zero.jsonl.gz is damaged or cut short"),
        ("two.json", json.dumps(ROWS, indent=1) * 2, "goes on after its list of rows"),
        ("cut.json", json.dumps(ROWS)[:-4], "cut.json is damaged or cut short"),
        ("cut.parquet", parquet(ROWS)[:-9], "cut.parquet is damaged or cut short"),
        ("quote.csv", 'text\n"a b\nc\n', "quote.csv, line 3"),
        ("twice.csv", "text,text\na,b\n", "two columns are named `text`"),
        ("lfs.jsonl", "version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
        ("wrapped.json", json.dumps({"items": ROWS}), "set `field: items`"),
        ("columns.jsonl", [{"question": "a", "answer": "b"}], "name a `prompt` and a `completion`"),
        ("notes.dat", "a b", "Set `format`"),
    ],
    ids=lambda value: value if isinstance(value, str) and "." in value[-8:] else "",
)
def test_a_bad_file_fails_its_source_by_name_and_the_others_finish(text_space, name, content, message):
    text_space.source("bad", content, name)
    text_space.source("good", ROWS)
    text_space.recipe["datasets"]["other"] = {"sources": "good", "outputs": "jsonl"}
    with pytest.raises(UserError, match=r"^bad: ") as error:
        text_space.build()
    assert message in str(error.value)
    assert [path.name for path in (text_space.root / "datasets").iterdir()] == ["other"]


def test_pairs_among_text_fail_their_dataset_and_the_others_finish(space, both_entry_points):
    space.source("pairs", [{"prompt": "a", "chosen": "b", "rejected": "c"}])
    space.source("good", ROWS)
    space.recipe["datasets"]["other"] = {"sources": "good", "outputs": "jsonl"}
    with pytest.raises(UserError, match="`pairs` is of the kind preference and `good` of the kind text"):
        space.build()
    assert [path.name for path in (space.root / "datasets").iterdir()] == ["other"]
    assert len(space.shards()) == 1


def test_a_script_dataset_is_refused(text_space):
    text_space.write("corpus/corpus.py", f"open({str(text_space.folder / 'ran')!r}, 'w')")
    text_space.write("corpus/urls/a.txt", "https://example.com/a")
    text_space.recipe["sources"] = {"s": {"path": "corpus"}}
    with pytest.raises(UserError, match="script dataset"):
        text_space.build()
    assert not (text_space.folder / "ran").exists()


def test_keys_that_look_alike_do_not_collide(text_space):
    for folder, row in zip(("a/b_c", "a/b c", "a/B_c"), ROWS, strict=True):
        text_space.write(f"{folder}/x.jsonl", [row])
    text_space.recipe["sources"] = {"a": {"path": "a", "subsets": ["b_c", "b c", "B_c"]}}
    assert text_space.build().build().ids() == IDS


def test_several_columns_give_a_document_each(text_space):
    text_space.source("s", [{"x": "a b", "y": "c"}, {"x": "", "y": "d e"}], columns=["x", "y"])
    assert text_space.build().ids() == IDS
    assert text_space.rows() == [("s", 1), ("s", 1), ("s", 2)]


def test_rows_that_are_tokenized_already(text_space):
    text_space.allow_rejects()
    padded = {"input_ids": [10, 11, 2, 0], "labels": [-100, 11, 2, -100], "attention_mask": [1, 1, 1, 0]}
    text_space.source(
        "s", [padded, {"input_ids": [10, 99], "labels": [10, 99]}, {"input_ids": [10, 11], "labels": [11, 2]}]
    )
    (example,) = text_space.build().open()
    assert (example.input_ids.tolist(), example.loss_mask.tolist()) == ([10, 11, 2], [0, 1, 1])
    assert text_space.rejected == [(2, "bad_field"), (3, "bad_field")]


def test_sentences_are_sequences_and_an_example_is_still_a_document(text_space):
    from megatron.core.datasets.indexed_dataset import IndexedDataset

    text_space.source("s", [{"text": "a b\n\nc"}, {"text": "d"}], split_sentences=True)
    assert text_space.build(bos=True).ids() == [[1, 10, 11, 12, 2], [1, 13, 2]]
    pair = IndexedDataset(str(text_space.published / "megatron/train"))
    assert (pair.sequence_lengths.tolist(), pair.document_indices.tolist()) == ([3, 2, 3], [0, 2, 3])


@pytest.mark.parametrize(
    ("content", "first"),
    [
        ("question,answer,type\nq,a,x\nq,a,text\nq,a,y\n", {"question": "q", "answer": "a", "type": "x"}),
        ("sentence\na\nb\nContent\n", {"sentence": "a"}),
        (",body\n0,a\n1,input\n2,c\n", {"": "0", "body": "a"}),
    ],
)
def test_a_row_of_data_is_never_taken_for_the_header(text_space, content, first):
    rows = rows_of(text_space.write("a.csv", content))
    assert (rows[0], len(rows)) == (first, 3)


def test_quotes_that_swallow_rows_are_warned_of_and_can_be_text(text_space):
    path = text_space.source("s", 'id\ttext\n1\t"a\n2\tb"\n', "a.tsv")
    assert (len(rows_of(path)), len(rows_of(path, quotes=False))) == (1, 2)
    assert "`quotes: false`" in text_space.build().manifest["warnings"][0]


def test_nothing_after_the_first_list_is_dropped_silently(text_space):
    with pytest.raises(UserError, match="goes on after"):
        rows_of(text_space.write("a.json", [{"data": ROWS}] * 2), field="data")


def test_an_arrow_stream_without_its_end_is_warned_of(text_space):
    text_space.source("whole", arrow(pa.ipc.new_stream), "whole.arrow")
    text_space.source("cut", arrow(pa.ipc.new_stream)[:-8], "cut.arrow")
    (warning,) = (warning for warning in text_space.build().manifest["warnings"] if "Arrow" in warning)
    assert "no end-of-stream mark" in warning
    assert "It is cut.arrow." in warning


def test_data_with_a_name_like_a_side_file_is_read(text_space):
    for name, row in zip(("__2024/x.jsonl", "notice.jsonl", "state.json"), ROWS, strict=True):
        text_space.write(f"in/{name}", [row])
    text_space.recipe["sources"] = {"s": {"path": "in"}}
    assert text_space.build().ids() == IDS


def test_tokenized_rows_are_not_changed(text_space):
    text_space.allow_rejects()
    late = [{"input_ids": [10, 2], "labels": [-100, 2]}, {"input_ids": [10, 2, 11, 2], "seq_lengths": [2, 2]}]
    text_space.source("s", [{"input_ids": [10, 2]}] * 100 + late)
    assert text_space.build(bos=True).ids() == [[10, 2]] * 100
    assert text_space.rejected == [(101, "bad_field"), (102, "bad_field")]


@pytest.mark.parametrize("text", ["“It starts with a curly quote.”", "Привет мир, как дела", "नमस्ते दुनिया"])
def test_utf16_that_nothing_marks_as_such_is_refused_and_not_misread(text_space, text):
    path = text_space.write("a.txt", text.encode("utf-16-le"))
    with pytest.raises(UserError, match=r"a\.txt starts with NUL and control bytes.*`encoding`, such as utf-16-le"):
        rows_of(path)
    assert rows_of(path, encoding="utf-16-le") == [{"text": text}]
