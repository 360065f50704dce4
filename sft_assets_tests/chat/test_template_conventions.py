"""Small templates, each with one convention of a published one; and the proof that refuses a wrong mask."""

from dataclasses import replace

import pytest

from sft_assets import RowRejected
from sft_assets.chat.template.conventions import learn_conventions
from sft_assets.core.errors import UserError
from sft_assets_tests.support.chats import A, S, T, U, call, chat, see, tool
from sft_assets_tests.support.tokenizers import chat_encoder

TALK = chat(U("Tea?"), A("Yes"), U("Milk?"), A("No"))
BREW = A("", tool_calls=[call("brew", {"cups": 2})])
TRACE = chat(U("Tea?"), BREW, T("hot"), BREW, T("hotter"), A("Done"), U("Thanks"), tools=[tool("brew")])
CALLS = "{% for c in m.tool_calls %}<call>{{ c.function.name }}{{ c.function.arguments | tojson }}</call>{% endfor %}"
TOOLS = "{% for t in tools or [] %}<go>tools:{{ t.function | tojson }}<end>{% endfor %}"
CALLED = '<call>brew{"cups": 2}</call>'


def template(head="<go>{{ m.role }}:", body="{{ m.content }}" + CALLS, end="<end>", prompt="<go>assistant:", last=""):
    turns = "{% for m in messages %}" + head + body + end + "{% endfor %}"
    return TOOLS + turns + last + "{% if add_generation_prompt %}" + prompt + "{% endif %}"


def trained(bpe, source, row, **options):
    return see(chat_encoder(bpe, source, **options), row).trained


@pytest.mark.parametrize(
    ("last", "prompt"),
    [("<go><assistant>", ""), ("<go><assistant><|think|><|stop_think|>", ""), ("<go><assistant>", "<think>")],
)
def test_a_prompt_that_is_written_unasked_is_not_trained(bpe, last, prompt):
    source = template(head="<go><{{ m.role }}>", last=last, prompt=prompt)
    assert trained(bpe, source, TALK) == ["Yes<end>", "No<end>"]
    assert trained(bpe, source, TRACE) == [f"{CALLED}<end>", f"{CALLED}<end>", "Done<end>"]


def test_white_space_before_a_header_may_differ(bpe):
    assert trained(bpe, template(prompt="{{ '\n' }}<go>assistant:"), TALK) == ["Yes<end>", "No<end>"]


@pytest.mark.parametrize("end", ["[~e[", "[|stop|]"])
def test_an_ending_may_be_any_text(bpe, end):
    assert trained(bpe, template(end=end), TRACE) == [CALLED + end, CALLED + end, f"Done{end}"]


def test_a_template_that_needs_tools_takes_the_rows_that_have_them(bpe):
    source = template().replace("tools or []", "tools")
    assert trained(bpe, source, TRACE) == [f"{CALLED}<end>", f"{CALLED}<end>", "Done<end>"]
    with pytest.raises(RowRejected, match="fails without a tool list"):
        trained(bpe, source, TALK)


def test_a_tool_list_may_change_the_header(bpe):
    source = template(head="<go>{{ m.role }}{{ '+' if tools }}:", prompt="<go>assistant{{ '+' if tools }}:")
    encoder = chat_encoder(bpe, source)
    assert see(encoder, TALK).trained == see(encoder, TALK | {"tools": [tool("f")]}).trained == ["Yes<end>", "No<end>"]


def test_calls_and_results_may_share_the_answers_turn(bpe):
    source = TOOLS + (
        "{% for m in messages %}{% if m.role == 'user' %}{{ '</bot>' if not loop.first }}<user>{{ m.content }}</user>"
        "{% elif m.role == 'tool' %}[{{ m.content }}]"
        "{% else %}{{ '<bot>' if loop.previtem.role == 'user' }}{{ m.content }}" + CALLS + "{% endif %}{% endfor %}"
        "{{ '<bot>' if add_generation_prompt }}"
    )
    assert trained(bpe, source, TRACE) == [CALLED, CALLED, "Done</bot>"]


@pytest.mark.parametrize("key", ["reasoning", "tool_plan", "thoughts"])
def test_reasoning_goes_under_the_key_that_the_template_reads(bpe, key):
    source = template(body="{% if m.KEY %}<hm>{{ m.KEY }}</hm>{% endif %}{{ m.content }}".replace("KEY", key))
    seen = see(chat_encoder(bpe, source), chat(U("2+2?"), A("4", reasoning_content="Count.")))
    assert (seen.trained, seen.of("reasoning")) == (["<hm>Count.</hm>4<end>"], ["<hm>Count.</hm>"])


@pytest.mark.parametrize("from_the_row", [False, True])
def test_a_template_may_look_up_a_calls_name_and_end_it_otherwise(bpe, from_the_row):
    body = "{{ m.content }}{% if m.tool_calls and m.tool_calls[0].function.name in own %}<py>{% endif %}" + CALLS
    source = template(body=body, end="{{ '<wait>' if m.tool_calls and own else '<end>' }}")
    arguments = {"own": ["brew"]}
    row = TRACE | {"chat_template_kwargs": arguments} if from_the_row else TRACE
    expected = [f"<py>{CALLED}<wait>", f"<py>{CALLED}<wait>", "Done<end>"]
    assert trained(bpe, source, row, template_args={} if from_the_row else arguments) == expected


def test_a_template_may_look_for_a_command_in_a_question(bpe):
    body = "{{ m.content }}{{ '/brief' if m.role == 'user' and not m.content.endswith('/brief') }}"
    seen = see(chat_encoder(bpe, template(body=body)), chat(U("Tea? /brief"), A("Yes"), U("Milk?"), A("No")))
    assert seen.text == "<go>user:Tea? /brief<end><go>assistant:Yes<end><go>user:Milk?/brief<end><go>assistant:No<end>"
    assert seen.trained == ["Yes<end>", "No<end>"]


def test_a_system_prompt_that_only_an_open_question_gets_stays_in_the_last_one(bpe):
    source = (
        "{% for m in messages if m.role != 'system' %}{% if m.role == 'user' %}[ASK]"
        "{{ messages[0].content + ' | ' if loop.last and messages[0].role == 'system' }}{{ m.content }}[/ASK]"
        "{% else %}{{ m.content }}</s>{% endif %}{% endfor %}"
    )
    seen = see(chat_encoder(bpe, source), chat(S("Be kind."), *TALK["messages"]))
    assert seen.text == "[ASK]Tea?[/ASK]Yes</s>[ASK]Be kind. | Milk?[/ASK]No</s>"
    assert (seen.trained, seen.of("system")) == (["Yes</s>", "No</s>"], ["Be kind."])


@pytest.mark.parametrize("prompt", ["<go>bot:", "<bot>", "<bot><think>"])
def test_a_template_whose_prompt_is_not_its_header_is_refused(bpe, prompt):
    with pytest.raises(UserError, match=r"is refused.*generation prompt ends with `.*bot.*would start after"):
        trained(bpe, template(prompt=prompt), TALK)


def test_a_template_that_opens_a_turn_for_nobody_is_refused(bpe):
    with pytest.raises(UserError, match="would end with `<end> <go>`, which runs into the next turn"):
        trained(bpe, template(last="<go>", prompt="assistant:"), TALK)


def test_a_template_that_is_wrong_only_with_tools_is_refused_only_with_them(bpe):
    encoder = chat_encoder(bpe, template(prompt="<go>{{ 'agent' if tools else 'assistant' }}:"))
    assert see(encoder, TALK).trained == ["Yes<end>", "No<end>"]
    with pytest.raises(UserError, match=r"and a tool list, the generation prompt ends with `<end> <go> agent :`"):
        encoder.encode(TRACE)


WRAPPED = template(head="<go><{{ m.role }}>", body="<text>{{ m.content }}</text>" + CALLS, prompt="<go><assistant>")
UNASKED = template(head="<go><{{ m.role }}>", last="<go><assistant>", prompt="")
HALF_UNASKED = template(head="<go><{{ m.role }}><say>", last="<go><assistant>", prompt="<say>")


@pytest.mark.parametrize(
    ("source", "mistake", "fault"),
    [
        (WRAPPED, {"header": "<go>"}, "would start after `</text> <end> <go>`"),
        (WRAPPED, {"header": "<text>"}, "would start after `</text> <end> <go> <assistant> <text>`"),
        (WRAPPED, {"end_markers": ("<go>",), "ends_last_turn": False}, "runs into the next turn"),
        (WRAPPED, {"end_markers": ("</text>",)}, "stop short of its `<end>`"),
        (WRAPPED, {"end_markers": ()}, "stop short of its"),
        (WRAPPED, {"headers_after_result": ("<go>",)}, "tool calls.*would start after"),
        (UNASKED, {"end_markers": ("<go>",)}, "runs into the next turn"),
        (UNASKED, {"header": "<go>"}, "would start after"),
        (HALF_UNASKED, {"end_markers": ("<go>",)}, "runs into the next turn"),
    ],
)
def test_the_proof_catches_a_mistake_in_finding_the_answers(bpe, monkeypatch, source, mistake, fault):
    assert len(trained(bpe, source, TRACE)) == 3
    monkeypatch.setattr(
        "sft_assets.chat.labels.jinja.learn_conventions", lambda *given: replace(learn_conventions(*given), **mistake)
    )
    with pytest.raises(UserError, match=fault):
        trained(bpe, source, TRACE)
