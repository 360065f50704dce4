"""What would be trained in place of what was meant gives a warning that its advice settles, or an error."""

import json

import pandas as pd
import pytest

from sft_assets.core.errors import UserError
from sft_assets_tests.support.chats import A, U, chat
from sft_assets_tests.support.workspace import lines, parquet

ROWS = [{"text": "a"}, {"text": "b"}]
TWICE = [json.dumps(row) for row in ROWS]
FRAME = pd.DataFrame(ROWS)


@pytest.mark.parametrize(
    ("name", "content", "warning", "advice"),
    [
        ("s.txt", lines(ROWS), ("table_as_text", "json"), {"format": "json"}),
        ("s.txt", "n\ttext\r\n1\ta\r\n2\tb\r\n".encode("utf-16"), ("table_as_text", "csv"), {"format": "csv"}),
        ("s.json", json.dumps({"text": ["a", "b"]}), ("one_object", "text"), {"field": "text"}),
        (
            "s.json",
            json.dumps({"text": "c", "tags": [*"cde"], "rows": ROWS}),
            ("one_object", "rows"),
            {"field": "rows"},
        ),
    ],
    ids=["json as text", "Excel's Unicode text", "by column", "beside a description"],
)
def test_a_table_that_is_read_as_one_document_warns_and_the_advice_reads_it(text_space, name, content, warning, advice):
    text_space.source("s", content, name)
    assert text_space.build().warnings == [warning]
    text_space.source("s", content, name, **advice)
    assert (text_space.build().ids(), text_space.warnings) == ([[10, 2], [11, 2]], [])


def test_rows_that_were_encoded_twice_warn_until_that_is_meant(text_space):
    text_space.source("s", TWICE)
    assert text_space.build().warnings == [("encoded_twice",)]
    text_space.source("s", TWICE, dialect="text")
    assert text_space.build().warnings == []


@pytest.mark.parametrize("orient", ["columns", "index", "split"])
def test_a_table_in_a_layout_of_pandas_is_refused_with_the_call_that_saves_rows(text_space, orient):
    text_space.source("s", FRAME.to_json(orient=orient), "s.json")
    with pytest.raises(UserError, match='orient="records", lines=True'):
        text_space.build()


@pytest.mark.parametrize(
    ("content", "message"),
    [(FRAME.to_json(), "as pandas writes it"), (TWICE, "a string of JSON"), ([["a", "b"]] * 2, "bare values")],
    ids=["pandas", "encoded twice", "no columns"],
)
def test_a_benchmark_whose_items_would_be_wrong_is_refused(text_space, content, message):
    text_space.source("s", ROWS)
    text_space.recipe["benchmarks"] = {"b": {"path": str(text_space.write("b.json", content)), "column": "question"}}
    with pytest.raises(UserError, match=message):
        text_space.build(decontaminate="b")


@pytest.mark.parametrize(
    ("row", "warning"),
    [
        (chat(U("Tea?"), A("Hm.", channel="analysis")), ("empty_answer", "empty_answer")),
        (chat(U("Tea?"), A(None, reasoning_content="Hm.")), ("empty_answer", "empty_answer")),
        (chat(U("Tea?"), A(""), U("Well?"), A("Yes.")), ("empty_answer", "empty_answer")),
        (
            chat(U("Tea?"), A("Yes."), chat_template_kwargs={"brevity": False, "xml_tools": []}),
            ("unread_argument", "brevity"),
        ),
    ],
    ids=["analysis alone", "reasoning alone", "one of two answers", "template arguments"],
)
def test_a_row_that_is_trained_without_a_part_warns_until_that_is_ignored(space, chatml_eos, row, warning):
    space.source("s", [row])
    assert space.build().warnings == [warning]
    space.source("s", [row], ignore_fields=warning[1])
    assert space.build().warnings == []


@pytest.mark.parametrize(("suffix", "save"), [("jsonl", lines), ("parquet", parquet)])
def test_text_beside_a_prompt_in_any_file_warns_until_its_column_is_named(text_space, suffix, save):
    text_space.write(f"in/1.{suffix}", save([{"text": "a"}]))
    text_space.write(f"in/2.{suffix}", save([{"Prompt": "c", "text": "b", "url": "d"}]))
    for keys, warnings in (({}, [("text_alone", "prompt")]), ({"column": "text"}, [])):
        text_space.recipe["sources"]["s"] = {"path": "in", **keys}
        assert (text_space.build().ids(), text_space.warnings) == ([[10, 2], [11, 2]], warnings)
        assert text_space.manifest["unused_columns"] == {"s": ["prompt", "url"]}


TEMPLATE = "{% for m in messages %}\n{{ m.role }}: {{ m.content }}<|im_end|>{% endfor %}\n{{ '' }}"


@pytest.mark.parametrize(
    "content",
    [json.dumps({"a": 1, "chat_template": TEMPLATE}, indent=1), json.dumps(TEMPLATE), json.dumps(TEMPLATE)[1:-1]],
    ids=["config", "in quotes", "pasted"],
)
def test_a_template_that_is_still_json_is_refused(space, content):
    space.source("s", [chat(U("Tea?"), A("Yes."))])
    space.recipe["tokenizer"]["chat_template"] = str(space.write("template.jinja", content))
    with pytest.raises(UserError, match="holds a template as JSON writes it"):
        space.build()
