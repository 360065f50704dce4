"""`where`, and the columns that it and the templates name."""

import csv
import datetime
import io
import json

import pyarrow as pa
import pytest

from sft_assets.core.errors import UserError
from sft_assets.sources.readers import read_units
from sft_assets.stages.pin import pin
from sft_assets_tests.support.chats import A, U, chat
from sft_assets_tests.support.rules import counts, error_of, reader, ruled, turns
from sft_assets_tests.support.workspace import lines, parquet

pytestmark = pytest.mark.usefixtures("chatml_eos")

ROWS = [
    {"text": "one", "Task name": "MR", "score": 10, "ok": True, "meta": {"items": 4.5, "tags": ["a", "b"]}},
    {"text": "two", "Task name": "SC", "score": 4, "ok": False, "meta": {"items": 1, "tags": ["b"]}},
    {"text": "three", "Task name": "GR", "score": None, "ok": None, "meta": {"items": None, "tags": []}},
]


def as_cells(row):
    """A row as pandas writes it to a CSV file."""
    return {key: "" if value is None else str(value) for key, value in row.items()}


def as_csv(rows):
    writer = csv.DictWriter(sink := io.StringIO(), list(rows[0]))
    writer.writeheader()
    writer.writerows(map(as_cells, rows))
    return sink.getvalue()


def as_arrow(rows):
    table = pa.Table.from_pylist(rows)
    with pa.ipc.new_file(sink := io.BytesIO(), table.schema) as writer:
        writer.write_table(table)
    return sink.getvalue()


@pytest.mark.parametrize("form", [dict, as_cells], ids=["typed", "csv"])
@pytest.mark.parametrize(
    ("where", "kept"),
    [
        ('task_name in ["MR", "SC"] and meta.items >= 4', "one"),
        ("score >= 5", "one"),
        ("score < 5", "two"),
        ("score == 4", "two"),
        ("score | int < 5", "two"),
        ("score != 4", "one three"),
        ("3 < score < 5", "two"),
        ("score in [4, 5]", "two"),
        ("score not in [4]", "one three"),
        ("score and score * 2 + 1 == 9", "two"),
        ("(score or 7) > 5", "one three"),
        ("ok", "one"),
        ("not ok", "two three"),
        ("ok == false", "two"),
        (" or ".join(["ok"] * 40), "one"),
        ("ok or text == 'three'", "one three"),
        ("ok | default(false) or text == 'three'", "one three"),
        ("'a' in meta.tags", "one"),
        ("meta.tags[-1] == 'b'", "one two"),
        ("meta['items'] is none", "three"),
        ("meta.items == none", "three"),
        ("meta.items * 2 > 1", "one two"),
        ("meta.items is defined and meta.items < 2", "two"),
        ("text.startswith('t') and text | length > 3", "three"),
        ("meta.tags[0].upper() == 'A'", "one"),
        ("score | default(5) > 4", "one three"),
        ("score is defined", "one two"),
        ("score is not None", "one two"),
        ("score == none", "three"),
        ("score is gt 5", "one"),
        ("score is in [4]", "two"),
        ("meta.get('items', 9) > 2", "one three"),
        ("meta.get('items') > 2", "one"),
        ("meta.tags | select('eq', 'a')", "one"),
        ("meta.tags | reject('eq', 'a') | length == 1", "one two"),
        ("not meta.tags | map('upper')", "three"),
    ],
)
def test_where_gives_one_answer_for_values_and_for_a_csvs_text(where, kept, form):
    fates = [ruled(form(row), "text", where=where) for row in ROWS]
    assert fates == [[row["text"]] if row["text"] in kept else "filtered" for row in ROWS]


def test_parquet_is_read_only_for_the_columns_that_are_named(space):
    space.source("s", parquet(ROWS), "s.parquet", where="task_name == 'MR'", keep_columns="OK")
    source = pin(space.selection().partitions["s"], space.store)
    (unit,) = read_units(source.raw.listing.files[0], source.spec, source.raw.shape.column)
    assert next(unit.rows()) == {"text": "one", "Task name": "MR", "ok": True}


def test_a_date_is_compared_as_it_is_written():
    row = {"text": "a", "day": datetime.date(2024, 5, 1)}
    assert ruled(row, "text", where="day > '2024-04-30' and day.year == 2024") == ["a"]
    assert ruled(row, "text", where="day > '2024-05-01'") == "filtered"


@pytest.mark.parametrize(
    ("file", "write"),
    [("s.jsonl", lines), ("s.json", json.dumps), ("s.csv", as_csv), ("s.parquet", parquet), ("s.arrow", as_arrow)],
)
def test_where_reads_other_columns_than_the_text_from_any_file(space, file, write):
    space.source("s", write(ROWS), file, column="text", where="score >= 5 or task_name == 'GR'", ignore_fields="score")
    space.build(eos=False)
    assert (space.texts(), space.warnings, counts(space)) == (["one", "three"], [], {"where": (3, 1, 0)})
    assert [(drop["row"], drop["reason"]) for drop in space.ledger] == [(2, "filtered")]
    assert space.ledger[0]["detail"].replace("'4'", "4") == "`where` is false: score is 4, task_name is 'SC'"
    assert space.manifest["unused_columns"] == {"s": ["ok", "meta"]}


@pytest.mark.parametrize(
    ("keys", "words"),
    [
        ({"where": "scroe > 1"}, "no row has the column `scroe`, which `where` names. Did you mean `score`?"),
        ({"where": "true or meta.itmes"}, "`meta.itmes`, which `where` names. Did you mean `items`?"),
        ({"where": "scroe is defined and scroe > 1"}, "`scroe`"),
        ({"where": "text.startwith('a')"}, "a str has no method `startwith`"),
        ({"prompt_template": "{{ text }}", "completion": "txet"}, "`completion` names. Did you mean `text`?"),
        ({"where": "meta.get('itmes') != 1"}, "`meta.itmes`, which `where` names. Did you mean `items`?"),
        ({"where": "score != null"}, "Jinja's word for that is `none`."),
        ({"prompt_template": "Solve: {text}", "completion": "text"}, "For a column, write `{{ text }}`."),
        ({"where": "task == 'MR'"}, "Did you mean `task_name`?"),
        ({"where": "task_name == MR"}, "the column `MR`"),
        ({"text_template": "{{ txt }}"}, "`txt`, which `text_template` names. Did you mean `text`?"),
        ({"prompt_template": "{% if oky %}a{% endif %}", "completion": "text"}, "`oky`, which `prompt_template`"),
        ({"prompt": "text", "completion_template": "{{ meta.tgas }}"}, "`meta.tgas`, which `completion_template`"),
        (
            {"where": "text > 3"},
            "s.jsonl, row 1: template_error: `where` failed: can't tell which is larger, 'one' or 3",
        ),
    ],
)
def test_a_misspelt_column_is_an_error_that_names_it(space, keys, words):
    space.source("s", ROWS, **keys)
    assert words in error_of(space)


@pytest.mark.parametrize(
    ("where", "words"),
    [
        ("{{ ok }}", "leave out the braces"),
        ("score = 4", "Compare with `==`"),
        ("ok %}x{% if ok", "where, line 1"),
        ("score | nosuch", "nosuch"),
        ("[1, 2] | random", "random"),
        ("text.__class__.__mro__", "outside the sandbox"),
        ("(" * 5000 + "ok" + ")" * 5000, "nested too deeply"),
        ("len(text) > 3", "there is no function `len`"),
    ],
    ids=range(8),
)
def test_a_bad_expression_is_refused(where, words):
    with pytest.raises(UserError, match=words):
        reader("text", where=where)


@pytest.mark.parametrize("where", ["text * 10**9", "9 ** (9 ** 9)", "text.center(10**10)", "meta.tags.pop()"])
def test_an_expression_is_bounded_and_changes_nothing(where):
    assert ruled(ROWS[0], "text", where=where) in ("too_large", "template_error")


def test_a_column_that_only_late_rows_have_is_usable_and_the_others_are_counted(space):
    rows = [{"text": f"row {n}"} for n in range(500)] + [{"text": "late", "score": 5}]
    space.source("s", rows, where="score > 3", keep_columns="score")
    assert (space.build(eos=False).texts(), space.warnings) == (["late"], [("no_value", "score")])
    assert space.manifest["warning_details"][0]["count"] == 500
    space.recipe["sources"]["s"]["where"] = "score | default(0) > 3"
    assert (space.build().texts(), space.warnings) == (["late"], [])


def test_a_column_beyond_the_search_is_an_error_whose_hint_works(space, monkeypatch):
    monkeypatch.setattr("sft_assets.kinds.look_ahead.MOST_BYTES", 100)
    monkeypatch.setattr("sft_assets.kinds.look_ahead._UNIT_BYTES", 100)
    monkeypatch.setattr("sft_assets.sources.stream.BLOCK_BYTES", 100)
    space.source("s", [{"text": f"row {n}"} for n in range(500)] + [{"text": "late", "score": 5}], where="score > 3")
    assert "If other rows have it, set `ignore_fields: [score]`." in error_of(space)
    space.recipe["sources"]["s"]["ignore_fields"] = ["score"]
    assert (space.build(eos=False).texts(), space.warnings) == (["late"], [])


@pytest.mark.parametrize(("file", "write"), [("s.jsonl", lines), ("s.csv", as_csv)])
def test_a_field_of_a_lists_entries_picks_rows_and_is_checked(space, file, write):
    rows = [chat(U("Tea?"), A("Yes.")), chat(U("Milk?"), A("No.") | {"name": "Bot"})]
    space.source("s", write(rows), file, where="not messages | selectattr('name')")
    assert (space.build().rows(), space.warnings) == ([("s", 1)], [])
    space.recipe["sources"]["s"]["where"] = "'No.' not in messages | selectattr('role') | map(attribute='contnet')"
    assert "the column `messages[].contnet`, which `where` names. Did you mean `content`?" in error_of(space)


def test_a_name_that_only_running_can_check_warns(space):
    space.source("s", [chat(U("Tea?"), A("Yes."))], where="(messages | last).contnet != 'Yes.'")
    assert ("no_value", "contnet") in space.build().warnings


def test_the_shape_is_that_of_the_rows_that_where_keeps(space):
    rows = [{"type": "page", "text": "a"}] * 150 + [chat(U("Tea?"), A("Yes."), type="chat")]
    space.source("s", rows, where="type == 'chat'")
    assert space.build().texts(trained_only=True) == ["Yes.<|im_end|>"]


@pytest.mark.parametrize("file", ["s.jsonl", "s.parquet"])
def test_templates_make_the_turns_and_use_their_columns(space, file):
    rows = [{"q": "{{ 7 * 7 }}?", "hint": None, "a": 49, "n": 1}, {"q": "{% x", "hint": "Add.", "a": 2, "n": 2}]
    keys = {"prompt_template": "Solve: {{ q }}{% if hint %} {{ hint }}{% endif %}", "completion_template": "= {{ a }}"}
    space.source("s", rows if file == "s.jsonl" else parquet(rows), file, as_chat=True, **keys)
    assert space.build().texts() == [
        "<|im_start|>user\nSolve: {{ 7 * 7 }}?<|im_end|>\n<|im_start|>assistant\n= 49<|im_end|>\n",
        "<|im_start|>user\nSolve: {% x Add.<|im_end|>\n<|im_start|>assistant\n= 2<|im_end|>\n",
    ]
    assert (space.manifest["unused_columns"], space.warnings) == ({"s": ["n"]}, [])


def test_a_template_writes_no_missing_value_and_no_column_twice():
    keys = {"prompt_template": "{{ system }} {{ meta.q }}", "completion_template": "{{ label }}", "as_chat": True}
    row = {"system": "Judge.", "meta": {"q": "Tea?"}, "label": False}
    assert turns(row, **keys) == [("user", "Judge. Tea?"), ("assistant", "False")]
    assert ruled(row | {"meta": {"q": None}}, **keys) == "template_error"


@pytest.mark.parametrize(
    "template",
    ["{{ meta.get('hint') }}", "{{ options | join('') }}", "{% for own in options %}{{ own }}{% endfor %}"],
)
def test_a_template_writes_no_null_from_inside_a_column(template):
    assert ruled({"meta": {"hint": "ab"}, "options": ["a", "b"]}, "text", text_template=template) == ["ab"]
    assert ruled({"meta": {}, "options": ["a", None]}, "text", text_template=template) == "template_error"


def test_a_template_that_fails_as_it_is_compiled_is_refused():
    with pytest.raises(UserError, match="text_template: 'str object' has no attribute 'x'"):
        reader("text", text_template='{{ "s" | attr("x") ~ "s" < 2.5[[1, a]] ~ a[1:] }}')


def test_a_text_template_may_have_a_default_for_a_column_that_no_row_has(space):
    space.source("s", [{"body": "b"}], text_template="{{ title | default('Untitled') }}: {{ body }}")
    assert space.build(eos=False).texts() == ["Untitled: b"]
