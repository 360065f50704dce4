"""A template can't hang a build or fill its memory, under Jinja2 or MiniJinja."""

import tracemalloc
from importlib.util import find_spec
from pathlib import Path

import pytest

from sft_assets.chat.template.render import ChatTemplate
from sft_assets.compat.offline.row_template import RowTemplate
from sft_assets.core.errors import RowRejected, UserError
from sft_assets_tests.support.chats import A, U, chat

TWO_LOOPS = "{% for i in range(100000) %}{% for j in range(100000) %}{% endfor %}{% endfor %}"
CHATML = "{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content }}<|im_end|>\n{% endfor %}"


def again(assignment, start="'ab'"):
    return "{% set ns = namespace(a=START, b=START) %}{% for i in range(60) %}{% set ASSIGN %}{% endfor %}".replace(
        "START", start
    ).replace("ASSIGN", assignment)


# MiniJinja's own count of steps stops these.
ENDLESS = [
    TWO_LOOPS.replace("100000", "text | length"),
    "{% for i in text %}{% for j in text if false %}{% endfor %}{% endfor %}",
    "{% macro f(n) %}{% if n %}{{ f(n - 1) }}{{ f(n - 1) }}{% endif %}{% endmacro %}{{ f(60) }}",
    "{% for i in [1, 2] recursive %}{% if loop.depth < 60 %}{{ loop([1, 2]) }}{% endif %}{% endfor %}",
    "{% for i in text %}{{ text | list | sort | length }}{% endfor %}",
]
HUGE = [
    TWO_LOOPS,
    "{{ 'x' * 10**9 }}",
    "{{ 1000000000 * [0] }}",
    "{{ ([text] * 100000) | join }}",
    "{{ 9**(9**9) }}",
    "{{ ((9**999)**999)**999 }}",
    "{{ 'x' | center(1000000000) }}",
    "{{ 'x'.ljust(1000000000) }}",
    "{{ 'x'['zfill'](1000000000) }}",
    "{{ 'a\\nb' | indent(width=1000000000) }}",
    "{{ '%1000000000d' | format(1) }}",
    "{{ '{:>{}}'.format(1, 1000000000) }}",
    "{{ [1] | batch(1000000000, 0) | list }}",
    "{{ [1] | slice(1000000000) | list }}",
    "{{ [[1]] | tojson(indent=1000000000) }}",
    "{% for i in range(100000) %}{{ text }}{% endfor %}",
    "{% set all %}{% for i in range(100000) %}{{ text }}{% endfor %}{% endset %}",
    "{% macro f(s) %}{{ f(s ~ s) }}{% endmacro %}{{ f(text) }}",
    "{% macro twice(s) %}{{ s }}{{ s }}{% endmacro %}" + again("ns.a = twice(ns.a)"),
    "{% set text = text + text %}" * 40,
    "{% set ns = namespace(a=text) %}" + "{% set ns.a = ns.a + ns.a %}" * 40,
    again("ns.a = ns.a + ns.a"),
    again("ns.a = ns.a ~ ns.a"),
    again("ns.a = ns.a + ns.b %}{% set ns.b = ns.a"),
    again("ns.a = ns.a | replace('a', 'aa')"),
    again("ns.a = [ns.a, ns.a]") + "{{ ns.a }}",
    again("ns.a = ns.a + ns.a", "[1]"),
    again("ns.a = ns.a * ns.a", "3"),
    "{{ text | replace('x', text) }}",
    "{{ text.join(text) }}",
]
# MiniJinja has none of these.
HUGE_IN_PYTHON = [
    "{{ '%*d' % (1000000000, 1) }}",
    "{{ '\\t'.expandtabs(1000000000) }}",
    "{{ lipsum(1000000000) }}",
    "{{ text.translate({120: text}) }}",
    "{{ ['x'] | map('center', 1000000000) | list }}",
]
ROW = {"text": "x" * 20_000}


@pytest.fixture
def low_limits(monkeypatch):
    monkeypatch.setattr("sft_assets.core.template_budget.MAX_TEMPLATE_STEPS", 100_000)
    monkeypatch.setattr("sft_assets.core.template_budget.MAX_OUTPUT_CHARACTERS", 2**20)


@pytest.mark.parametrize("source", ENDLESS + HUGE + HUGE_IN_PYTHON)
def test_a_runaway_template_is_stopped_before_it_takes_much_memory(source, low_limits):
    template = ChatTemplate(source, {})
    tracemalloc.start()
    try:
        with pytest.raises(RowRejected, match="too_large: the template"):
            template.render(ROW)
        assert tracemalloc.get_traced_memory()[1] < 20e6
    finally:
        tracemalloc.stop()
    assert template.render_quickly(ROW) is None


def test_rounding_to_a_billion_digits_is_refused():
    with pytest.raises(RowRejected, match="a number of more than 4,096 bits"):
        RowTemplate("{{ 1 | round(1000000000, 'ceil') }}", "text_template").render({})


def test_two_empty_loops_stop_at_the_stated_limit():
    with pytest.raises(RowRejected, match="took more than 50,000,000 steps"):
        RowTemplate(TWO_LOOPS, "text_template").render({})


def test_a_row_that_runs_away_is_rejected_and_the_others_are_built(space, low_limits):
    runaway = "{% if 'double' in messages[0].content %}" + again("ns.a = ns.a + ns.a") + "{% endif %}"
    space.recipe["tokenizer"]["chat_template"] = str(space.write("t.jinja", runaway + CHATML))
    space.source("s", [chat(U("a"), A("b")), chat(U("double"), A("b")), chat(U("c"), A("d"))])
    space.allow_rejects()
    assert (space.build().rejected, space.rows()) == ([(2, "too_large")], [("s", 1), ("s", 3)])


def test_a_chat_template_that_always_runs_away_stops_the_build(space, low_limits):
    space.recipe["tokenizer"]["chat_template"] = str(space.write("t.jinja", TWO_LOOPS + CHATML))
    space.source("s", [chat(U("a"), A("b"))])
    with pytest.raises(UserError, match=r"chat_template does too much work on row after row: .* 100,000 steps"):
        space.build()


def test_a_text_template_that_always_runs_away_stops_the_build(text_space, low_limits):
    text_space.source("s", [{"n": n} for n in range(500)], text_template=TWO_LOOPS + "{{ n }}")
    with pytest.raises(UserError, match="does too much work on row after row"):
        text_space.build()


def test_rare_slow_failures_never_add_up(low_limits):
    template = RowTemplate("{% if slow %}" + TWO_LOOPS + "{% endif %}", "text_template")
    for _ in range(6):
        with pytest.raises(RowRejected):
            template.render({"slow": True})
        assert {template.render({"slow": False}) for _ in range(1000)} == {""}


@pytest.mark.parametrize(
    ("source", "complaint"),
    [
        ("{{ " + "(" * 5000 + "1" + ")" * 5000 + " }}", "nested too deeply"),
        ("{% for a in b %}" * 30 + "{% endfor %}" * 30, "can't be compiled"),
        ("{{ " + "9" * 5000 + " }}", "can't be compiled"),
        ("x" * (2**20 + 1), "over the limit of 1 MiB"),
    ],
    ids=["brackets", "loops", "digits", "size"],
)
def test_a_template_that_python_cannot_compile_is_the_users_error(source, complaint):
    with pytest.raises(UserError, match=complaint):
        ChatTemplate(source, {})


@pytest.mark.parametrize(
    ("source", "text"),
    [
        ("{{ '-' * 3 }}{{ 2**10 }}{{ 7 % 4 }}{{ '%03d' % 7 }}{{ '{:>3}'.format('a') }}", "---10243007  a"),
        ("{% for k, v in {'a': n}.items() if v %}{{ k ~ v }}{% else %}none{% endfor %}", "a2"),
        ("{% set a, b = n, [n][:1] %}{{ a }}{{ b }}{{ n in [1, n] }}{{ (n, 1) }}", "2[2]True(2, 1)"),
        ("{{ ', '.join([n, 3] | map('string')) }}|{{ [n, 3] | map('string') | join('+') }}", "2, 3|2+3"),
        ("{% filter upper %}a{{ n }}{% endfilter %}{{ {'items': n}['items'] }}{{ {'a': n}.b is defined }}", "A22False"),
    ],
)
def test_counting_changes_no_result(source, text):
    assert RowTemplate(source, "text_template").render({"n": 2}) == text


@pytest.mark.parametrize("name", ["qwen3", "llama3_1", "gptoss", "deepseekv3", "lfm2"])
def test_stock_templates_keep_the_quick_engine_and_take_long_chats(name):
    folder = Path(find_spec("trl").origin).with_name("chat_templates")
    template = ChatTemplate((folder / f"{name}.jinja").read_text(), {"bos_token": "", "eos_token": ""})
    turns = [U("question"), A("answer")]
    assert template.render_quickly({"messages": turns}) == template.render({"messages": turns})
    assert template.render({"messages": turns * 500}).count("question") == 500


def test_generation_tags_keep_the_quick_engine():
    template = ChatTemplate("a {%- generation %}\n{{ text }}\n  {% endgeneration -%} c", {})
    assert template.render_quickly({"text": "b"}) == template.render({"text": "b"}) == "ab\nc"
