"""What is taken of a row besides its tokens: the hash of its prompt, its kept columns and its texts."""

import pytest

from sft_assets.core.errors import RowRejected, UserError
from sft_assets.kinds import kind_of
from sft_assets.recipe.source import SourceSpec
from sft_assets.shards.shard import TokenShard
from sft_assets.shards.source_reader import SaidBatch, read_contents
from sft_assets.shards.stored import stored_index
from sft_assets.sources.raw import Shape
from sft_assets.sources.units import Blank, NullsDropped
from sft_assets_tests.support.chats import A, S, T, U, call, chat
from sft_assets_tests.support.dialect_rows import DIALECT_ROWS
from sft_assets_tests.support.rules import reader
from sft_assets_tests.support.workspace import parquet


def shard_of(space, key="s"):
    ((_, reference),) = stored_index(key, space.store).shards()
    return TokenShard.open(space.store.root.shards / reference.name)


def texts_of(row, shape, **keys):
    kind = kind_of(shape)
    ((_, content),) = read_contents([row], kind, SourceSpec(path="x", **keys), shape)
    return kind.texts(content)


def test_rows_that_ask_the_same_have_one_prompt_hash(space):
    same = [
        chat(U("Tea?"), A("Yes.")),
        chat(S("Be brief."), U("Tea?"), A("No."), U("Why?"), A("Late.")),
        {"prompt": "Tea?", "completion": "Maybe."},
        {"instruction": "Tea?", "output": "Soon."},
    ]
    others = [chat(U("Milk?"), A("Yes.")), chat(S("Sing."), A("La.")), chat(S("Sing."), A("Lo."))]
    space.source("s", same + others, split_turns=True)
    shard = shard_of(space.build())
    hashes = shard.prompt_hashes.tolist()
    assert shard.rows.tolist() == [1, 2, 2, 3, 4, 5, 6, 7]
    assert [hashes.index(own) for own in hashes] == [0, 0, 0, 0, 0, 5, 6, 7]
    assert 0 not in hashes


@pytest.mark.parametrize("row", [{"text": "Tea."}, {"input_ids": [5, 6], "labels": [-100, 6]}])
def test_text_and_ids_have_no_prompt_hashes(space, row):
    space.source("s", [row])
    assert shard_of(space.build()).prompt_hashes is None


@pytest.mark.parametrize("said", [{"text": "Tea."}, chat(U("Tea?"), A("Yes."))], ids=["text", "chat"])
@pytest.mark.parametrize("file", ["s.jsonl", "s.parquet"])
def test_kept_columns_are_json_from_any_file(space, said, file):
    rows = [
        said | {"user": "é", "meta": {"b": 2.0, "a": [0.5]}, "n": 1},
        said | {"user": None, "meta": {"b": 0.5}, "n": 2},
    ]
    space.source("s", rows if file == "s.jsonl" else parquet(rows), file, keep_columns=["User", "meta"])
    assert shard_of(space.build()).kept_columns.to_pylist() == [
        {"User": '"é"', "meta": '{"b":2.0,"a":[0.5]}'},
        {"User": None, "meta": '{"b":0.5}'},
    ]
    assert space.manifest["unused_columns"] == {"s": ["n"]}


def test_a_misspelt_kept_column_is_named(space):
    space.source("s", [{"text": "Tea.", "user": 1}], keep_columns="usr")
    with pytest.raises(UserError, match=r"`usr`, which `keep_columns` names\. Did you mean `user`"):
        space.build()


def test_contents_are_numbered_as_in_the_unit():
    items = [{"text": "a"}, Blank, RowRejected("invalid_json", ""), {"other": 1}, {"text": "b"}]
    shape = Shape("text", "text")
    assert list(read_contents(items, kind_of(shape), SourceSpec(path="x"), shape)) == [(1, ["a"]), (5, ["b"])]


def test_texts_come_by_role_and_without_markup():
    apart = chat(
        S("Be brief."),
        U("Tea?"),
        A("Wait.", reasoning="Hm.", tool_calls=[call("brew", '{"cups": 2}')]),
        T("ok"),
        tools=[{"name": "brew"}],
    )
    inline = chat(
        S('Be brief.\n<tools>\n{"name":"brew"}\n</tools>'),
        U("Tea?"),
        A("<think>\nHm.\n</think>\n\nWait.\n<tool_call>\nbrew(2)\n</tool_call>"),
        U("<tool_response>\nok\n</tool_response>"),
    )
    start = [("user", "Tea?"), ("reasoning", "Hm."), ("assistant", "Wait.")]
    tools, system, result = ("tools", '{"name":"brew"}'), ("system", "Be brief."), ("tool", "ok")
    assert texts_of(apart, Shape("chat")) == [tools, system, *start, ("tool_call", 'brew {"cups":2}'), result]
    assert texts_of(inline, Shape("chat")) == [system, tools, *start, ("tool_call", "brew(2)"), result]
    assert texts_of({"a": "x", "b": ""}, Shape("text"), columns=["a", "b"]) == [("text", "x")]
    assert texts_of({"input_ids": [5]}, Shape("text", tokenized=True)) == []


@pytest.mark.parametrize(
    ("kind", "rows"),
    [
        ("chat", [row for rows in DIALECT_ROWS.values() for row in rows]),
        ("text", [{"text": "a", "id": 1}, {"TEXT": "b"}, {"text": ["c", "d"]}, {"text": None}, "e"]),
    ],
)
def test_a_batch_read_in_one_go_says_what_its_rows_do_one_by_one(kind, rows):
    own = reader(kind, keep_columns=["id"])
    batch = own.read_all(rows, 7)
    expected = SaidBatch.of(list(range(7, 7 + len(rows))), [said for row in rows for said in own.read(row)])
    for field in ("numbers", "contents", "row_ids", "kept", *(["prompt_hashes"] if kind == "chat" else [])):
        assert getattr(batch, field) == getattr(expected, field)


@pytest.mark.parametrize("odd", [Blank, RowRejected("invalid_json", ""), {"other": "b"}, NullsDropped(text="b")])
def test_a_batch_with_a_row_to_account_for_is_not_read_in_one_go(odd):
    assert reader("text").read_all([{"text": "a"}, odd], 1) is None
