"""Every row is written, unused or in the ledger."""

import gzip
import json
import tempfile
import tracemalloc
from functools import partial
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pyarrow import feather

from sft_assets.core.errors import UserError
from sft_assets.sources import stream
from sft_assets.sources.readers import json_lines, record_batches
from sft_assets.sources.readers import parquet as parquet_reader
from sft_assets.sources.readers.lines import Block
from sft_assets.sources.stream import zstd
from sft_assets_tests.support.chats import numbered_chats
from sft_assets_tests.support.workspace import Workspace, lines, parquet


def test_empty_documents_are_rejected(text_space):
    text_space.allow_rejects()
    text_space.source("s", [{"text": ""}, {"text": "a b"}, {"text": None}, {"text": "c"}, {"text": " "}])
    assert text_space.build().ids() == [[10, 11, 2], [12, 2]]
    assert text_space.manifest["sources"] == {"s": {"read": 5, "written": 2, "unused": 0, "rejected": {"empty": 3}}}


@pytest.mark.parametrize("pack", [bytes, gzip.compress], ids=["byte ranges", "blocks"])
def test_a_bad_row_is_named_by_its_line_in_any_unit(text_space, small_units, pack):
    rows = [b'{"text": "a b c d e"}'] * 1000
    rows[0], rows[300], rows[301], rows[640] = b"{oops", b"", b'{"text": "\xff"}', b'{"body": "a"}'
    rows[998], rows[999] = b'{"text": "a", "x": ' + b"[" * 200 + b"]" * 200 + b"}", b'{"text": "\\ud83d"}'
    text_space.source("s", pack(b"\n".join(rows)), "s.jsonl")
    text_space.build()
    assert len(text_space.shards()) > 5
    assert text_space.rejected == [
        (1, "invalid_json"),
        (302, "bad_encoding"),
        (641, "missing_column"),
        (999, "too_deep"),
        (1000, "bad_encoding"),
    ]
    assert text_space.ledger[2] == {
        "source": "s",
        "file": "s.jsonl",
        "row": 641,
        "reason": "missing_column",
        "detail": "no `text` among body",
        "match": None,
        "score": None,
    }
    assert [row for _, row in text_space.rows()] == [n for n in range(2, 999) if n not in (301, 302, 641)]


def test_a_bad_row_of_an_array_or_a_table_is_rejected_alone(text_space):
    text_space.allow_rejects()
    text_space.source("array", '[{"text": "a"}, {"text": oops}, {"text": "b"}]', "a.json")
    text_space.source("table", "id,text\n1,c\n2,a,b\n3,d\n", "t.csv")
    assert text_space.build().ids() == [[10, 2], [11, 2], [12, 2], [13, 2]]
    assert text_space.rejected == [(2, "invalid_json"), (2, "bad_columns")]


def test_a_whole_book_is_an_ordinary_document(space):
    space.source("s", [{"text": "x"}, {"text": "ab " * 5_000_000}, {"text": "y"}])
    assert [len(example.input_ids) > 5_000_000 for example in space.build().open()] == [False, True, False]


@pytest.mark.parametrize(
    ("name", "save"),
    [("s.jsonl", lines), ("s.jsonl.gz", lambda rows: gzip.compress(lines(rows).encode())), ("s.json", json.dumps)],
)
def test_a_row_over_the_limit_is_rejected_with_its_line(text_space, small_units, monkeypatch, name, save):
    monkeypatch.setattr("sft_assets.sources.units.MAX_ROW_BYTES", 5000)
    text_space.allow_rejects()
    text_space.source("s", save([{"text": "a"}, {"text": "b " * 20_000}, {"text": "c"}]), name)
    assert text_space.build().rows() == [("s", 1), ("s", 3)]
    assert text_space.rejected == [(2, "too_large")]


def test_an_archive_that_unpacks_to_something_huge_is_refused_in_little_memory(text_space):
    text_space.source("s", zstd.compress(b'{"text": "') + zstd.compress(b"a" * (1 << 26)) * 2000, "bomb.jsonl.zst")
    tracemalloc.start()
    with pytest.raises(UserError, match="unpacks to over 500 times"):
        text_space.build()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 350e6


@pytest.mark.parametrize("compress", [zstd.compress, gzip.compress])
@pytest.mark.parametrize("filling", [b"\n", b'{"text": "a"}\n'])
def test_no_row_of_a_bomb_is_parsed(text_space, monkeypatch, compress, filling):
    monkeypatch.setattr(json_lines, "_decode", lambda data: pytest.fail("a row was parsed"))
    text_space.source("s", compress(filling * ((1 << 24) // len(filling))) * 100, "bomb.jsonl")
    with pytest.raises(UserError, match="unpacks to over 500 times"):
        text_space.build()


@pytest.mark.parametrize(
    ("name", "write"),
    [
        ("plain.parquet", partial(pq.write_table, use_dictionary=False)),
        ("dictionary.parquet", pq.write_table),
        ("table.arrow", feather.write_feather),
    ],
)
def test_a_table_that_unpacks_to_something_huge_is_refused(text_space, monkeypatch, name, write):
    monkeypatch.setattr(stream, "EXPANSION_GRACE", 1 << 20)
    write(pa.table({"text": ["a " * 50_000] * 200}), packed := pa.BufferOutputStream(), compression="zstd")
    text_space.source("s", packed.getvalue().to_pybytes(), name)
    with pytest.raises(UserError, match=f"{name} unpacks to over 500 times"):
        text_space.build()


@pytest.mark.parametrize(("length", "most_rows"), [(10, 256), (100_000, 10)])
def test_parquet_is_read_in_batches_that_suit_its_rows(text_space, monkeypatch, length, most_rows):
    batches, rows = [], parquet_reader.rows_of
    monkeypatch.setattr("sft_assets.sources.units.MAX_ROW_BYTES", 1 << 20)
    for reader in (parquet_reader, record_batches):
        monkeypatch.setattr(reader, "rows_of", lambda batch: batches.append(len(batch)) or rows(batch))
    text_space.source("s", parquet([{"text": "a".ljust(length)}] * 400), "s.parquet")
    assert text_space.build().ids() == [[10, 2]] * 400
    assert max(batches) == most_rows


def test_running_out_of_memory_in_a_reader_names_the_file(text_space, monkeypatch):
    def no_memory(*_):
        raise pa.ArrowMemoryError

    monkeypatch.setattr(parquet_reader, "_read_groups", no_memory)
    text_space.source("s", parquet([{"text": "a"}]), "s.parquet")
    with pytest.raises(UserError, match=r"s\.parquet: out of memory"):
        text_space.build()


CLEAN = lines(numbered_chats(30)).encode()
damage = st.tuples(
    st.integers(0, len(CLEAN)), st.integers(0, 40), st.sampled_from([b"", b"\n", b"\xff", b'"', b"}", b"\0", b"null"])
)


@settings(max_examples=30)
@given(st.lists(damage, min_size=1, max_size=6))
def test_every_line_of_a_damaged_file_is_accounted_for(bpe, damages):
    content = CLEAN
    for start, length, insert in damages:
        content = content[:start] + insert + content[start + length :]
    with tempfile.TemporaryDirectory() as folder:
        space = Workspace(Path(folder), {"name": str(bpe), "chat_template": "chatml"})
        space.allow_rejects()
        space.source("s", content, encoding="utf-8")  # or a NUL in the first two bytes would mean UTF-16
        written = [row for _, row in space.build(max_length=30).rows()]
        rows = [number for number, line in enumerate(content.split(b"\n"), 1) if line.strip()]
        assert sorted(written + [row for row, _ in space.rejected]) == rows
        account = space.manifest["sources"]["s"]
        assert (account["read"], account["written"], sum(account["rejected"].values())) == (
            len(rows),
            len(written),
            len(rows) - len(written),
        )


@pytest.mark.parametrize(("levels", "is_read"), [(100, True), (101, False)])
def test_the_shortest_row_that_is_too_deep_is_rejected(levels, is_read):
    (row,) = json_lines.JsonLines(None, Block(b"[" * levels + b"]" * levels, 0)).rows()
    assert isinstance(row, list) if is_read else row.reason == "too_deep"
