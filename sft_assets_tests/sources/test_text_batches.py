"""Text that goes from JSON Lines through Arrow to the engine, held to what reading row by row gives."""

import io
import json
import random
import shutil

import pytest

from sft_assets.rows.identity import text_id, text_ids
from sft_assets.shards.shard import TokenShard
from sft_assets.sources.readers import json_lines
from sft_assets.sources.readers.json_lines import parse_row
from sft_assets.sources.readers.json_table import table_like
from sft_assets_tests.support.workspace import contents

ROW = rb'{"text":"ab \n\u00e9 c","n":12,"x":1.5,"m":{"k":[true,null],"s":["q"],"z":null}}'
SPOILERS = [
    *(b"\0", b"\xff", b"\xed\xa0\x80", b"\xc0\x80", b"\xef\xbb\xbf", b" ", b"\t", b"\r", b"\n", b"\x0c", b"\x1f"),
    *(b"}\0{", b"}\n{", b"1" * 30, b"1" * 5000, b"[" * 200 + b"]" * 200),
    *rb"""\ud800 \udc00 \ud83d\ude00 \u0000 \/ \x \ Inf -Inf NaN -NaN Infinity 0x1 + - 0 . e e999 , " ' { } [ ] : }{
    null nul true /**/ // "text":"z", "text":null, "\u0074ext":"z", "n":1, "new":1,""".split(),
]


def test_arrow_gives_a_table_only_where_each_line_parses_to_the_same_text():
    rng, first, tables = random.Random(0), parse_row(ROW), 0
    at_random = [(rng.randrange(len(ROW) + 1), rng.randrange(3)) for _ in range(25)]
    values = [(ROW.index(value), len(value)) for value in (b"12", b"1.5", b"true", b"q", b"ab")]
    for start, cut in [*at_random, *values, (0, 0), (1, 0), (len(ROW), 0)]:
        for spoiler in SPOILERS:
            rows = [ROW, ROW]
            rows.insert(rng.choice([1, 2]), ROW[:start] + spoiler + ROW[start + cut :])
            lines = io.BytesIO(b"\n".join(rows)).readlines()
            if (table := table_like(first, lines)) is not None:
                tables += 1
                parsed = [row.get("text") if isinstance(row, dict) else row for row in map(parse_row, lines)]
                assert table["text"].to_pylist() == parsed, lines
    assert tables > 50


def test_two_objects_on_a_line_do_not_make_up_for_one_on_two_lines():
    lines = [b'{"text":"a","m":{}}\n', b'{"text":"b"}{"text":"c"}\n', b'{"text":"d","m":\n', b"{}     }\n"]
    assert table_like(parse_row(lines[0]), lines) is None


def test_a_row_that_is_too_large_gets_no_table(monkeypatch):
    lines = [b'{"text":"a"}\n', b'{"text":"a longer one"}\n']
    assert table_like({"text": "a"}, lines) is not None
    monkeypatch.setattr("sft_assets.sources.units.MAX_ROW_BYTES", 20)
    assert table_like({"text": "a"}, lines) is None


@pytest.mark.parametrize(
    ("keys", "expected"),
    [({"keep_columns": ["n"]}, ["0", "1", "2", "3"]), ({"where": "n > 1"}, ["2", "3"])],
    ids=["keep_columns", "where"],
)
def test_keys_that_need_more_than_the_text_get_the_whole_row(space, monkeypatch, keys, expected):
    monkeypatch.setattr("sft_assets.sources.units.BATCH_ROWS", 4)
    monkeypatch.setattr("sft_assets.stages.source_job._SMALL_FILES_IN_A_UNIT", 1 << 30)
    space.source("s", [{"text": str(n), "n": n} for n in range(4)], **keys)
    assert space.build(eos=False).texts() == expected
    (shard,) = map(TokenShard.open, space.shards())
    assert "keep_columns" not in keys or shard.kept_columns.field("n").to_pylist() == expected


@pytest.mark.parametrize("size", [1, 31, 32, 255, 256, 65_535, 65_536])
def test_the_id_of_text_in_utf8_is_that_of_the_text(size):
    text = "é" * (size // 2) + "a" * (size % 2)
    assert text_ids([text.encode()]) == [text_id([text])]


@pytest.mark.parametrize(("keys", "joined", "expected"), [({"split_sentences": True}, 0, [4] * 6), ({}, 1, [8, 8])])
def test_the_published_bytes_are_those_of_rows_read_one_by_one(space, monkeypatch, keys, joined, expected):
    texts = ["Plain. Twice.", "naïve 漢字 😀", "a <|im_end|> b", "e\u0301 \U000e0080", 'a "b"\\\n\0', "long " * 300]
    rows = [{"text": f"{text} {n}", "meta": {"n": n, "x": 0.5}} for n in range(8) for text in texts]
    rows[9], rows[14], rows[22], rows[27] = {"text": ""}, {"Text": "upper"}, {"text": "a", "new": 1}, {"text": None}
    lines = [json.dumps(row, ensure_ascii=number % 2 == 0) for number, row in enumerate(rows)]
    lines[33], lines[38] = "", '{"text":"b","meta":{"x":Inf}}'
    space.source("s", "\r\n".join(lines), **keys)
    space.allow_rejects()
    monkeypatch.setattr("sft_assets.sources.units.BATCH_ROWS", 4)
    monkeypatch.setattr("sft_assets.stages.source_job._SMALL_FILES_IN_A_UNIT", 1 << 30)
    with monkeypatch.context() as patch:
        patch.setattr(json_lines, "_texts_of", lambda lines, column: None)
        one_by_one = contents(space.build().published)

    shutil.rmtree(space.root)
    sizes, batch_of = [], json_lines.TextBatch
    monkeypatch.setattr(json_lines, "_MOST_JOINED", joined)
    monkeypatch.setattr(json_lines, "TextBatch", lambda row, texts: sizes.append(len(texts)) or batch_of(row, texts))
    assert contents(space.build().published) == one_by_one
    assert sizes == expected
