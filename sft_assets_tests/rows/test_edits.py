"""`drop_matching`, `replace`, `system` and `tools_format`, and how rules are counted and checked."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydantic import ValidationError

from sft_assets.cli.preview import show_preview
from sft_assets.core.errors import UserError
from sft_assets.kinds import KINDS
from sft_assets.recipe.source import SourceSpec
from sft_assets_tests.support.chats import A, S, T, U, call, chat, numbered_chats, tool
from sft_assets_tests.support.dialect_rows import DIALECT_ROWS
from sft_assets_tests.support.rules import counts, error_of, reader, ruled, turns

pytestmark = pytest.mark.usefixtures("chatml_eos")

TEA = chat(U("Tea?"), A("Yes."))
FULL = chat(
    S("sys"),
    U("ask"),
    A("<think>\nponder\n</think>\n\nreply", tool_calls=[call("brew", {"leaf": "green"})]),
    T("result"),
    tools=[tool("brew", "listed")],
)


@pytest.mark.parametrize(
    ("role", "found"),
    [
        ("system", ["sys"]),
        ("user", ["ask"]),
        ("assistant", ["^reply$"]),
        ("reasoning", ["ponder"]),
        ("tool", ["result"]),
        ("any", ["sys", "ask", "^reply$", "ponder", "result", "green"]),
    ],
)
def test_a_pattern_sees_only_its_role(role, found):
    patterns = ["sys", "ask", "^reply$", "ponder", "result", "green", "listed", "think"]
    assert [own for own in patterns if ruled(FULL, drop_matching={role: own}) == "filtered"] == found


@pytest.mark.parametrize(
    ("pattern", "text", "is_found"),
    [
        (r"(?i)\bизвините\b", "ИЗВИНИТЕ, нет", True),
        (r"\bcaf\b", "café", False),
        (r"^\w+$", "抱歉", True),
        (r"\p{Han}", "a抱", True),
        (r"(?<!not )sorry", "not sorry", False),
        ("^b", "a\nb", False),
    ],
)
def test_patterns_know_every_script(pattern, text, is_found):
    assert (ruled({"text": text}, "text", drop_matching={"text": pattern}) == "filtered") == is_found


@pytest.mark.parametrize(
    ("pattern", "words"),
    [("(a", "not a regular expression"), ("((a{999}){999}){999}", "repeats something")],
)
def test_a_bad_pattern_is_refused(pattern, words):
    with pytest.raises(UserError, match=f"`drop_matching.user`.*{words}"):
        reader(drop_matching={"user": pattern})


def test_a_pattern_that_would_hang_stops_the_build_and_names_the_row(space, monkeypatch):
    monkeypatch.setattr("sft_assets.rows.rules.patterns.SPARE_SECONDS", 0.05)
    space.source("s", [{"text": "b"}, {"text": "a" * 80 + "!"}], drop_matching={"text": "^(a|aa)+$"})
    assert "s.jsonl, row 2: the pattern of `drop_matching.text` takes too long" in error_of(space)


def test_replace_makes_one_pass_and_prefers_the_longest_text():
    replace = {"a": "b", "b": "a", "ab": "{{ 1 }}", ".*": r"\1"}
    assert ruled({"text": "a b ab .*"}, "text", replace=replace) == [r"b a {{ 1 }} \1"]


def test_replace_keeps_calls_valid_and_their_names_as_listed():
    row = chat(
        U("X?"),
        A("X.", reasoning="X!", tool_calls=[call("X", '{"X":"a X", "b":"\\u00e9"}'), call("X", {"X": ["X", 1]})]),
        A("", function_calls="X(X='X', b=\"X\")"),
        tools=[tool("X")],
    )
    edited = ruled(row, replace={"X": 'Y"'})
    question, answer, dolci = edited.messages
    assert (question.content, answer.content, answer.reasoning) == ('Y"?', 'Y".', 'Y"!')
    assert [(own.name, own.arguments) for own in answer.tool_calls] == [
        ("X", '{"X":"a Y\\"", "b":"\\u00e9"}'),
        ("X", {"X": ['Y"', 1]}),
    ]
    assert (dolci.function_calls, edited.tools) == ('X(X=\'Y"\', b="Y\\"")', [tool("X")])


def parts(*texts):
    """An answer of which every other part is context, starting with the first."""
    return A([{"type": "text", "text": text, "train": bool(number % 2)} for number, text in enumerate(texts)])


@given(st.lists(st.text("ab.", min_size=1, max_size=5), min_size=2, max_size=5), st.sampled_from(["", "c", "cccc"]))
def test_replace_leaves_untrained_what_was(texts, new):
    answer = ruled(chat(U("?"), parts(*texts)), replace={"a": new}).messages[1]
    is_context = [any(start <= at < stop for start, stop in answer.untrained) for at in range(len(answer.content))]
    assert is_context == [number % 2 == 0 for number, text in enumerate(texts) for _ in text.replace("a", new)]


def test_the_mask_follows_a_replacement_and_one_across_its_edge_is_context(space):
    space.source("s", [chat(U("?"), parts("I am N.\n", "Call me N.\nA", "B\n", "N"))], replace={"N": "Acme", "AB": "C"})
    assert space.build().texts(trained_only=True) == ["Call me Acme.\nAcme<|im_end|>"]


@pytest.mark.parametrize(
    ("system", "without", "with_one"),
    [
        ("New.", "New.", "New."),
        ({"text": "New.", "mode": "if_missing"}, "New.", "Old."),
        ({"text": "New.", "mode": "prepend"}, "New.", "New.\n\nOld."),
        ({"text": None}, None, None),
        (None, None, None),
    ],
)
def test_the_modes_of_system(system, without, with_one):
    def prompt(row):
        texts = KINDS["chat"].texts(ruled(row, system=system))
        assert texts[-2:] == [("user", "Tea?"), ("assistant", "Yes.")]
        return "|".join(text for _, text in texts[:-2]) or None

    assert prompt(TEA) == without
    assert prompt(chat(S("Old."), *TEA["messages"])) == with_one
    assert prompt(TEA | {"chat_template_kwargs": {"custom_instructions": "Old."}}) == with_one


@pytest.mark.parametrize("system", ["New.", None])
@pytest.mark.parametrize("listing", [json.dumps, str, lambda tools: "\n".join(map(json.dumps, tools))])
def test_system_keeps_the_tools_that_the_old_prompt_listed(system, listing):
    tools = [tool("brew"), tool("pour")]
    prompt = S(f"Signatures are in <tools></tools> tags:\n<tools>\n{listing(tools)}\n</tools>")
    assert ruled(chat(prompt, *TEA["messages"], tools=tools), system=system).tools == tools
    assert ruled(chat(prompt, *TEA["messages"]), system=system).tools == tools


def test_system_loses_nothing_in_silence():
    dolci = chat(S("Old.", functions=json.dumps([tool("brew")])), *TEA["messages"])
    assert ruled(dolci, system=None).tools == [tool("brew")]
    assert ruled(dolci, system="New.").messages[0].functions == json.dumps([tool("brew")])
    assert ruled(chat(S("<tools>brew: makes tea</tools>"), *TEA["messages"]), system="New.") == "dropped_tools"
    assert ruled(chat(S("Sing."), A("La.")), system=None) == "single_message"
    assert ruled({"prompt": "a", "completion": "b"}, system="New.") == "dropped_message"
    assert turns({"prompt": "a", "completion": "b"}, system="New.", as_chat=True)[0] == ("system", "New.")


BREW = tool("brew")["function"]


@pytest.mark.parametrize(
    "given",
    [
        BREW,
        {"type": "function", **BREW},
        {"function": dict(reversed(BREW.items())), "type": "function"},
        BREW | {"parameters": json.dumps(BREW["parameters"])},
        {"name": "brew", "description": "Does it.", "input_schema": BREW["parameters"]},
        BREW | {"parameters": {"cups": {"type": "int", "description": "n"}}},
    ],
)
def test_every_notation_of_a_tool_becomes_the_same_text(given):
    expected = json.dumps([tool("brew")])
    assert json.dumps(ruled(TEA | {"tools": [given]}, tools_format="openai").tools) == expected
    dolci = chat(S("", functions=json.dumps([given])), *TEA["messages"])
    assert ruled(dolci, tools_format="openai").messages[0].functions == expected


def test_tools_format_reads_xlams_types_and_leaves_what_is_no_function():
    parameters = {"a": {"type": "List[str], optional"}, "b": {"type": "Callable", "default": 1}}
    listed = ruled(
        TEA | {"tools": [{"name": "f", "parameters": parameters}, {"type": "search"}]}, tools_format="openai"
    )
    properties = {"a": {"type": "array", "items": {"type": "string"}}, "b": {"type": "Callable", "default": 1}}
    assert listed.tools[0]["function"]["parameters"] == {"type": "object", "properties": properties, "required": []}
    assert listed.tools[1] == {"type": "search"}


@pytest.mark.parametrize("dialect", DIALECT_ROWS)
def test_the_rules_act_on_every_dialect_and_leave_its_id(dialect):
    for row in DIALECT_ROWS[dialect]:
        (plain,) = reader().read(row)
        (edited,) = reader(replace={"e": "€"}, system={"text": "§", "mode": "prepend"}, tools_format="openai").read(row)
        before, after = (KINDS["chat"].texts(own.content) for own in (plain, edited))
        spoken = ("user", "assistant", "reasoning", "tool")
        assert [text for role, text in after if role in spoken] == [
            text.replace("e", "€") for role, text in before if role in spoken
        ]
        assert (edited.row_id, edited.prompt_hash) == (plain.row_id, plain.prompt_hash)
        assert ("§" in str(after)) == plain.content.templated
        (filtered,) = reader(drop_matching={"any": "."}).read(row)
        assert (filtered.filter, filtered.row_id) == ("drop_matching.any", plain.row_id)


def engineers_source(space):
    rows = [chat(U(f"{n}?"), A("Sorry." if n % 4 == 1 else f"I am N{n % 4}."), task=n % 2) for n in range(400)]
    keys = {"where": "task", "drop_matching": {"assistant": ["^Sorry", "Sorry"]}, "replace": {"N3": "Sorry", "N0": "X"}}
    space.source("s", rows, system="N3.", **keys)


def test_rules_apply_in_order_and_are_counted_across_units(space, monkeypatch):
    monkeypatch.setattr("sft_assets.sources.units.UNIT_BYTES", 5000)
    engineers_source(space)
    assert list(counts(space.build()).items()) == [
        ("where", (400, 200, 0)),
        ("drop_matching.assistant.0", (200, 100, 0)),
        ("drop_matching.assistant.1", (100, 0, 0)),
        ("replace.N3", (100, 0, 100)),
        ("replace.N0", (100, 0, 0)),
        ("system", (100, 0, 100)),
    ]
    assert len(space.shards()) > 1
    assert space.warnings == [("idle_rule", "drop_matching.assistant.1"), ("idle_rule", "replace.N0")]
    assert space.texts()[0].split("<|im_end|>\n<|im_start|>") == [
        "<|im_start|>system\nN3.",
        "user\n3?",
        "assistant\nI am Sorry.<|im_end|>\n",
    ]
    assert space.manifest["sources"]["s"]["rejected"] == {"filtered": 300}
    assert [drop["detail"] for drop in space.ledger[:2]] == [
        "`where` is false: task is 0",
        "`drop_matching.assistant.0` matches 'Sorry'",
    ]


def test_preview_shows_a_row_before_and_after(space, capsys):
    engineers_source(space)
    show_preview(space.save(), [], 0)
    shown = capsys.readouterr().out
    assert "`where` left out 200 of 400 rows\n  s.jsonl, row 1: `where` is false: task is 0\n" in shown
    assert "row 2: `drop_matching.assistant.0` matches 'Sorry'\n    - assistant: Sorry.\n" in shown
    assert "row 4: before and after\n    - assistant: I am N3.\n    + assistant: I am Sorry.\n" in shown


@pytest.mark.parametrize(
    ("rows", "keys", "warning"),
    [
        ([TEA], {"drop_matching": {"user": "Tea"}}, ("rule_takes_all", "drop_matching.user")),
        ([TEA | {"n": 1}], {"where": "n > 1"}, ("rule_takes_all", "where")),
        ([TEA | {"n": 1}], {"where": "n == 1"}, ("idle_rule", "where")),
        ([TEA], {"drop_matching": {"text": "Tea"}}, ("idle_key", "drop_matching.text")),
        ([{"text": "a"}], {"system": "New."}, ("idle_key", "system")),
        ([{"input_ids": [5]}], {"replace": {"a": "b"}}, ("idle_key", "replace")),
    ],
)
def test_a_rule_that_matches_nothing_or_everything_warns(space, rows, keys, warning):
    space.source("s", rows, **keys)
    space.source("other", numbered_chats(2))
    assert space.build().warnings[0] == warning


def test_a_dataset_that_a_rule_leaves_empty_names_the_rule(space):
    space.source("s", [TEA], drop_matching={"user": "Milk|"})
    assert "Rejected: 1 filtered.\ns: `drop_matching.user` left out every row" in error_of(space)


def test_filtered_rows_do_not_dilute_the_rejected_and_an_ignored_reason_does_not_count(space):
    rows = [TEA | {"keep": False}] * 98 + [TEA | {"keep": True}, TEA | {"keep": True, "image": "a.png"}]
    space.source("s", rows, where="keep")
    assert "1 of 2 unfiltered rows rejected (50.0%)" in error_of(space)
    shards = space.shards()
    space.recipe["sources"]["s"]["checks"] = {"ignore": ["multimodal"]}
    assert space.build().manifest["sources"]["s"]["rejected"] == {"filtered": 98, "multimodal": 1}
    space.recipe["checks"], space.recipe["sources"]["s"]["checks"] = {"ignore": "multimodal"}, {"max_rejected": 0}
    assert space.build().shards() == shards


@pytest.mark.parametrize(
    ("keys", "words"),
    [
        ({"checks": {"ignore": ["multimodel"]}}, "Did you mean `multimodal`"),
        ({"drop_matching": {"asistant": "a"}}, "Did you mean `assistant`"),
        ({"drop_matching": {"user": ""}}, "would match every row"),
        ({"replace": {"": "a"}}, "is empty"),
        ({"system": {"mode": "prepend", "text": None}}, "needs a text"),
        ({"transform": "hooks.py"}, "hooks.py:clean"),
        ({"prompt_template": "a"}, "go together"),
        ({"prompt_template": "a", "prompt": "a", "completion": "b"}, "not both"),
    ],
)
def test_a_bad_rule_is_refused_with_the_recipe(keys, words):
    with pytest.raises(ValidationError, match=words):
        SourceSpec(path="x", **keys)


def test_a_source_that_is_written_out_and_read_back_has_no_new_rule():
    assert SourceSpec(**SourceSpec(path="x").model_dump()).rule_keys == []
