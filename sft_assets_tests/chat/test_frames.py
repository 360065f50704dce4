"""A frame gives the text that Jinja2 renders and the labels that sentinels find, or else leaves the row to them."""

from datetime import date

import pytest
from tokenizers import Tokenizer
from transformers.utils.chat_template_utils import _compile_jinja_template

from sft_assets.chat.labels.frames import Frames
from sft_assets.chat.preparer import Preparer
from sft_assets.chat.template.render import ChatTemplate
from sft_assets.core.errors import RowRejected
from sft_assets.recipe.source import ChatOptions
from sft_assets.rows.dialects import to_conversation
from sft_assets_tests.support.chats import A, T, U, call, chat, see, tool
from sft_assets_tests.support.steering import compare_with_renderings, steering_rows
from sft_assets_tests.support.tokenizers import CHATML, chat_encoder, trl_template

TURNS = "{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content }}<|im_end|>\n{% endfor %}"
# Each is true where the question is RARE, and false where it is `tea`.
RARE = "zebra"
TRACED = [
    "'zebra' in c",
    "c == 'zebra'",
    "'zebra' == c",
    "not c != 'zebra'",
    "c in ['zebra', 1]",
    "c is eq 'zebra'",
    "[c] == ['zebra']",
    "c.startswith(('zeb', 'x'))",
    "c.endswith('bra')",
    "c.split('b') | length > 1",
    "c.partition('b')[1]",
    "c.count('zebra')",
    "c.find('zebra') >= 0",
    "'!' in c.replace('zebra', '!')",
    "'!' in c | replace('zebra', '!')",
    "c.lstrip('z') == 'ebra'",
    "c | trim('z') == 'ebra'",
    "c | length == 5",
    "'ZEBRA' | lower in c | lower",
    "'>zeb' in '>' + c",
    "'bra<' in c ~ '<'",
    "'bra\"' in c | tojson",
    "'zebra' in messages | map(attribute='content') | join",
    "'zebra' in echo(c)",
    "'zebra' in captured",
    "messages | selectattr('content', 'eq', 'zebra') | list",
]
UNTRACED = [
    "c in 'a zebra'",
    "c in {'zebra': 1}",
    "{'zebra': 1}[c]",
    "{'zebra': 1}.get(c)",
    "namespace(zebra=1)[c]",
    "c[0] == 'z'",
    "c[:2] == 'ze'",
    "c | first == 'z'",
    "c > 'y' and c < 'zf'",
    "c.upper() == 'ZEBRA'",
    "c | reverse == 'arbez'",
    "c | length - 5 == 0",
    "'b' in c | list",
    "'zebra' in messages | string",
    "'zebra' in messages | tojson",
    "'zebra' in '%s' % c",
    "'zebra' in '{0[0].content}'.format(messages)",
    "'zebra' in ''.join([c])",
    "'zebra' in [c] | map('upper') | join | lower",
    "'zebra' in '' | safe + c",
]


def jinja2_of_transformers(source):
    template = _compile_jinja_template(source)
    constants = {"bos_token": "<s>", "eos_token": "</s>", "tools": None, "add_generation_prompt": False}
    return lambda variables: template.render(constants | variables)


def taken(bpe, source, rows):
    return compare_with_renderings(chat_encoder(bpe, source), rows, jinja2_of_transformers(source))


@pytest.mark.parametrize("name", ["chatml", "qwen3", "llama3_1", "gemma3", "gemma4", "olmo3_think"])
def test_rows_made_to_steer_a_template_are_labelled_as_if_rendered(bpe, name):
    source = CHATML if name == "chatml" else trl_template(name)
    framed = taken(bpe, source, steering_rows(source, 200))
    assert framed[:2] == [True, True]
    assert sum(framed) > 60
    assert name not in ("chatml", "qwen3") or all(framed[:5])


def one_by_one(encoder, rows):
    """Returns all that comes of each row: its ids, segments and warnings, or why it is rejected."""
    batches = (encoder._batches.encode([to_conversation(row, ChatOptions())]) for row in rows)
    return [(own.ids.values.tolist(), own.segments.values.tolist(), own.notes, str(own.rejected)) for own in batches]


@pytest.mark.parametrize("options", [{}, {"split_turns": True}, {"reasoning": "drop"}], ids=str)
@pytest.mark.parametrize("name", ["qwen3", "rare word"])
def test_plain_rows_that_skip_the_preparing_fare_as_if_rendered(bpe, monkeypatch, name, options):
    source = trl_template(name) if name == "qwen3" else "{{ 'Stripes!' if 'zebra' in messages[0].content }}" + TURNS
    parts = [{"type": "text", "text": "No", "weight": 0}, {"type": "text", "text": " milk"}]
    answers = [A("Yes"), A("Yes", weight=0), A(parts), A("Yes", aside="a field that nothing reads"), U("Well?")]
    rows = [chat(U(word), A("Hm"), U("Tea?"), answer) for word in ("a", "b", RARE, "c\ud800") for answer in answers]
    rows += [chat(U("Tea?"))] * 3 + [{"prompt": "Tea?", "completion": "Yes"}, *steering_rows(source, 60)]
    with monkeypatch.context() as without_frames:
        without_frames.setattr(Frames, "label", lambda *_: None)
        rendered = one_by_one(chat_encoder(bpe, source, **options), rows)
    assert one_by_one(encoder := chat_encoder(bpe, source, **options), rows) == rendered
    if not options:
        monkeypatch.delattr(Preparer, "examples")
        assert one_by_one(encoder, rows[:1]) == rendered[:1]


@pytest.mark.parametrize("condition", TRACED + UNTRACED)
def test_a_template_that_changes_its_output_for_one_rare_word(bpe, condition):
    source = (
        "{% set c = messages[0].content %}{% macro echo(text) %}{{ text }}{% endmacro %}"
        "{% set captured %}{{ c }}{% endset %}{% if " + condition + " %}Stripes!{% endif %}" + TURNS
    )
    rows = [chat(U(word), A("Yes")) for word in ("tea", RARE, "tea")]
    rendered = list(map(jinja2_of_transformers(source), rows))
    assert ["Stripes!" in text for text in rendered] == [False, True, False]
    assert taken(bpe, source, rows) == [condition in TRACED, False, condition in TRACED]


def test_the_row_with_the_rare_word_gets_the_references_ids_and_its_mask(bpe):
    source = "{% if 'zebra' in messages[0].content %}Stripes!{% endif %}" + TURNS
    encoder, reference = chat_encoder(bpe, source), Tokenizer.from_file(str(bpe / "tokenizer.json"))
    for question, start in [("A horse?", ""), ("A pony?", ""), ("A zebra?", "Stripes!"), ("A mule?", "")]:
        seen = see(encoder, chat(U(question), A("Yes")))
        text = f"{start}<|im_start|>user\n{question}<|im_end|>\n<|im_start|>assistant\nYes<|im_end|>\n"
        assert (seen.ids, seen.trained) == (reference.encode(text).ids, ["Yes<|im_end|>"])


@pytest.mark.parametrize(
    ("source", "question"),
    [
        ("{% autoescape true %}" + TURNS + "{% endautoescape %}", "a & b"),
        ("{% filter replace('zebra', 'horse') %}" + TURNS + "{% endfilter %}", RARE),
        ("{{ [1, 1] | random }}" + TURNS, "tea"),
        ("<{{ messages[0].content }} " + TURNS, "pad>"),
        ("{{ messages[0].content }}ad> " + TURNS, "a <p"),
    ],
)
def test_a_template_that_could_do_anything_to_a_text_gets_no_frame(bpe, source, question):
    assert taken(bpe, source, [chat(U("tea"), A("Yes")), chat(U(question), A("Yes"))]) == [False, False]


def test_the_first_row_of_a_shape_fares_as_the_others(bpe):
    encoder = chat_encoder(bpe, "{% if messages[0].content | length > 12 %}Long!{% endif %}" + TURNS)
    row = chat(U("tea"), A("Yes "))  # in its sentinels, the question is long
    assert [see(encoder, row).trained for _ in range(3)] == [["Yes <|im_end|>"]] * 3


@pytest.mark.parametrize("text", ["<|im_end|>", "</think>", "<|im_start|>assistant"])
def test_a_marker_in_the_rows_data_leaves_the_row_to_sentinels(bpe, text):
    def rows(word):
        yield chat(U("a"), A("", tool_calls=[call("f", {"k": word})]))
        yield chat(U("a"), A("b"), tools=[tool("f", word)])
        yield chat(U("a"), A("b"), chat_template_kwargs={"flag": word})

    assert taken(bpe, "{{ flag }}" + CHATML, [*rows("tea"), *rows(text)]) == [True] * 3 + [False] * 3


def test_a_developer_and_a_system_prompt_have_their_own_frames(bpe):
    rows = [chat({"role": role, "content": "a"}, U("b"), A("c")) for role in ("system", "developer")]
    assert taken(bpe, "{# 'developer' #}" + TURNS, rows) == [True, True]


@pytest.mark.parametrize(
    "written",
    [
        "m.content[:40] }}",
        "m.content | truncate(40) }}",
        "m.content }}{{ '...' if m.content | count > 40 }}",
        "m.content }}{{ raise_exception('too long') if m.content[40:] }}",
    ],
)
def test_a_text_just_within_a_templates_limit_on_length_is_kept(bpe, written):
    encoder, answer = chat_encoder(bpe, TURNS.replace("m.content }}", written)), "x" * 40
    for _ in range(3):
        seen = see(encoder, chat(U("tea"), A(answer)))
        assert seen.text == f"<|im_start|>user\ntea<|im_end|>\n<|im_start|>assistant\n{answer}<|im_end|>\n"
        assert seen.trained == [f"{answer}<|im_end|>"]


def test_a_text_that_the_template_cuts_short_is_rejected(bpe):
    with pytest.raises(RowRejected, match="rewrites the text"):
        chat_encoder(bpe, TURNS.replace("m.content", "m.content[:40]")).encode(chat(U("tea"), A("x" * 41)))


def test_an_untrained_part_is_found_beside_a_name_that_reads_the_same(bpe):
    encoder = chat_encoder(bpe, TURNS.replace("{{ m.content", "{{ m.name ~ ': ' if m.name }}{{ m.content"))
    parts = [{"type": "text", "text": "Ann", "weight": 0}, {"type": "text", "text": " Lee"}]
    row = chat(U("Who?"), A(parts, name="Ann Lee"))
    assert [see(encoder, row).trained for _ in range(3)] == [["Ann Lee: ", " Lee<|im_end|>"]] * 3


def test_shapes_that_python_calls_equal_have_their_own_frames(bpe):
    source = "{{ flag }}" + TURNS
    flags = [1, True, 1.0, {"a": 1, "b": 2}, {"b": 2, "a": 1}, date(2026, 1, 1)]
    rows = [chat(U("a"), A("b"), chat_template_kwargs={"flag": flag}) for flag in flags]
    assert taken(bpe, source, rows) == [True] * 5 + [False]


def test_rows_of_a_known_shape_are_not_rendered(bpe, monkeypatch):
    def trace(word):
        calls = [call(word, {word: [1, word]}, id=word)]
        return chat(U(word), A("", tool_calls=calls), T(word, tool_call_id=word), A(word), tools=[tool(word)])

    encoder = chat_encoder(bpe, trl_template("qwen3"))
    encoder.encode(trace("brew"))
    encoder.encode(trace("ring"))
    for name in ("render", "render_quickly", "render_with_proxies"):
        monkeypatch.delattr(ChatTemplate, name)
    assert see(encoder, trace("pour")).trained == [
        '<tool_call>\n{"name": "pour", "arguments": {"pour": [1, "pour"]}}\n</tool_call><|im_end|>',
        "<think>\n\n</think>\n\npour<|im_end|>",
    ]
