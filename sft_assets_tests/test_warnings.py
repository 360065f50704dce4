"""A warning has a count, a first row and the key that settles it, wherever people look."""

import html

import dagster as dg
import pytest

from sft_assets.core.errors import UserError
from sft_assets.defs.launch import dagster_home
from sft_assets_tests.support.chats import A, U, chat, numbered_chats
from sft_assets_tests.support.workspace import call_cli, parquet

pytestmark = pytest.mark.usefixtures("chatml_eos")

MESSAGE = (
    "s: in 2 rows, a message has a value under `hint`, `mood` that is not used. The first is b.jsonl, row 2. "
    "If that is as it should be, set `ignore_fields: [hint, mood]`."
)
PAIR = {"input": "Good morning", "output": "Bonjour"}


def test_a_warning_shows_everywhere_and_outlasts_a_build_with_nothing_to_do(space):
    odd = chat(U("a", hint="lost", mood="glum"), A("b"), origin="web")
    space.write("in/a.jsonl", numbered_chats(3))
    space.write("in/b.jsonl", [*numbered_chats(1), odd, odd])
    space.recipe["sources"]["s"] = {"path": "in"}
    preview = call_cli("preview", space.save()).stdout
    assert MESSAGE in preview
    assert "columns not used: origin" in preview
    first, second = (call_cli("build", space.save()).stderr for _ in range(2))
    assert ("tokenizing" in second, MESSAGE in first, MESSAGE in second) == (False, True, True)
    assert (space.manifest["warnings"], space.manifest["unused_columns"]) == ([MESSAGE], {"s": ["origin"]})
    assert space.manifest["warning_details"] == [
        {
            "message": MESSAGE,
            "topic": "unused_field",
            "source": "s",
            "subjects": ["hint", "mood"],
            "count": 2,
            "file": "b.jsonl",
            "row": 2,
            "key": "ignore_fields",
        }
    ]
    report = html.unescape((space.published / "report.html").read_text().replace("<code>", "`").replace("</code>", "`"))
    assert MESSAGE in report
    assert "Columns of s that are not used: origin" in report
    with dg.DagsterInstance.from_config(str(dagster_home(space.store))) as instance:
        for key, name in ((["tokens"], "notes"), (["d", "published"], "warnings")):
            shown = instance.get_latest_materialization_event(dg.AssetKey(key)).asset_materialization.metadata
            assert MESSAGE in " ".join(shown[name].value.split())


def test_the_first_row_is_counted_from_the_start_of_its_file(space, small_units):
    space.source("s", [*numbered_chats(200), chat(U("a", hint="lost"), A("b"))])
    assert "It is s.jsonl, row 201." in space.build().manifest["warnings"][0]


def test_settling_a_warning_tokenizes_nothing(space):
    space.source("s", [chat(U("a", Hint="lost", mood="glum"), A("b"))])
    shards = space.build().shards()
    space.recipe["sources"]["s"]["ignore_fields"] = "hint"
    assert (space.build().warnings, space.shards()) == ([("unused_field", "mood")], shards)


@pytest.mark.parametrize(
    ("as_chat", "text"),
    [
        (False, "Good morningBonjour<|im_end|>"),
        (True, "<|im_start|>user\nGood morning<|im_end|>\n<|im_start|>assistant\nBonjour<|im_end|>\n"),
    ],
)
def test_two_strings_that_are_joined_bare_warn_until_as_chat_is_set_either_way(space, as_chat, text):
    space.source("s", [PAIR])
    assert (space.build().texts(), space.warnings) == (["Good morningBonjour<|im_end|>"], [("joined_bare",)])
    space.recipe["sources"]["s"]["as_chat"] = as_chat
    assert (space.build().texts(), space.warnings) == ([text], [])


def test_two_strings_are_no_surprise_to_a_tokenizer_without_a_template(text_space):
    text_space.source("s", [{"prompt": "a ", "completion": "b"}])
    assert text_space.build().warnings == []


def test_rows_with_only_a_prompt_are_text_and_warn_until_the_column_is_named(space):
    space.source("s", [{"prompt": "2+2?"}] * 2)
    assert (space.build().texts(), space.warnings) == (["2+2?<|im_end|>"] * 2, [("only_prompt", "prompt")])
    assert space.manifest["warning_details"][0]["count"] == 2
    space.recipe["sources"]["s"]["column"] = "prompt"
    assert (space.build().texts(), space.warnings) == (["2+2?<|im_end|>"] * 2, [])


@pytest.mark.parametrize(
    ("name", "content", "settings", "columns"),
    [
        ("s.jsonl", [{"text": "a", "URL": "b"}], {}, ["url"]),
        ("s.parquet", parquet([{"body": "a", "url": "b"}]), {"column": "body"}, ["url"]),
        ("s.csv", "x,y,z\na,b,c\n", {"columns": ["x", "z"]}, ["y"]),
        ("s.csv", "x,y,z\na,b,c\n", {"text_template": "{{ x }} {{ y }}"}, ["z"]),
        ("s.jsonl", [{"input_ids": [10], "attention_mask": [1], "length": 1}], {}, ["length"]),
    ],
    ids=["json", "parquet", "columns", "template", "ids"],
)
def test_the_unused_columns_of_text_are_listed_without_a_warning(text_space, name, content, settings, columns):
    text_space.source("s", content, name, **settings)
    assert (text_space.build().manifest["unused_columns"], text_space.warnings) == ({"s": columns}, [])


TEXT, CHAT, TASK = [{"text": "a"}], numbered_chats(1), [{"instruction": "a", "output": "b"}]


@pytest.mark.parametrize(
    ("rows", "settings", "key"),
    [
        (TEXT, {"split_turns": True}, "split_turns"),
        (TEXT, {"roles": {"client": "user"}}, "roles"),
        (TEXT, {"keep_newlines": True}, "keep_newlines"),
        (TEXT, {"checks": {"mask_ratio": {"min": 0.5}}}, "mask_ratio"),
        (TEXT, {"dialect": "alpaca", "text_template": "{{ text }}"}, "dialect"),
        (CHAT, {"post_process": True}, "post_process"),
        (CHAT, {"as_chat": True}, "as_chat"),
        (CHAT, {"template_args": {"enable_thinkng": False}}, "template_args.enable_thinkng"),
        (TASK, {"content_field": "said"}, "content_field"),
        (CHAT, {"content_field": "said"}, "content_field"),
        (CHAT, {"roles": {"client": "user"}}, "roles"),
        (TASK, {"prompt": "instruction", "completion": "output", "as_chat": True, "column": "output"}, "column"),
        ([{"input_ids": [10]}], {"special_tokens_in_text": "parse"}, "special_tokens_in_text"),
    ],
)
def test_a_sources_key_that_has_no_effect_warns(space, rows, settings, key):
    space.source("s", rows, **settings)
    assert space.build().warnings == [("idle_key", key)]


@pytest.mark.parametrize(
    ("rows", "settings"),
    [
        (TEXT, {"train_turns": "last"}),
        (TEXT, {"overlong": "drop"}),
        (TEXT, {"wrap": False}),
        (TEXT, {"shares_count": "trained_tokens"}),
        (TEXT, {"seed": 1}),
        (CHAT, {"bos": True}),
    ],
)
def test_a_datasets_key_that_has_no_effect_warns(space, rows, settings):
    space.source("s", rows)
    assert space.build(**settings).warnings == [("idle_key", *settings)]


@pytest.mark.parametrize("settings", [{"text_template": "{{ input }}"}, {"columns": ["input"]}])
def test_a_key_that_would_drop_the_answer_is_an_error(space, settings):
    space.source("s", [PAIR], prompt="input", completion="output", **settings)
    with pytest.raises(UserError, match="would drop `prompt` and `completion`"):
        space.build()


def test_a_warning_about_the_tokenizer_is_given_once_for_all_the_sources(space):
    del space.recipe["tokenizer"]["eos_token"]
    for key, rows in {"a": 2, "b": 3, "c": 1}.items():
        space.source(key, [chat(U(key), A("Yes."))] * rows)
    [warning] = space.build().manifest["warning_details"]
    assert warning["message"].startswith("a and 2 more sources: in 6 rows, an answer ends with `<|im_end|>`")
    assert (warning["source"], warning["file"], warning["row"], warning["key"]) == (
        "a",
        "a.jsonl",
        1,
        "tokenizer.eos_token",
    )
