import json

import pytest
from hypothesis import given
from hypothesis import strategies as st
from tokenizers import Tokenizer

from sft_assets import ChatEncoder, RowRejected
from sft_assets.chat.template.render import ChatTemplate
from sft_assets.core.errors import UserError
from sft_assets_tests.support.chats import A, S, T, U, call, chat, see, tool
from sft_assets_tests.support.tokenizers import CHATML, OLMO, SMOL, chat_encoder, trl_template

END = "<|im_end|>"
TRACE = chat(
    U("Tea?"),
    A(None, tool_calls=[call("brew", {"cups": 2}), call("ring", {}, "call00002")]),
    T("brewed"),
    T("rung"),
    A("Done"),
)


def reason(encoder, row):
    with pytest.raises(RowRejected) as rejection:
        encoder.encode(row)
    return rejection.value.reason


def test_a_stock_template_needs_no_generation_tags():
    seen = see(ChatEncoder.from_pretrained(SMOL), chat(U("Name a fruit."), A("Plum.")))
    assert seen.trained == [f"Plum.{END}"]
    assert seen.text.endswith(f"{END}\n")


def test_a_template_may_spell_its_markers_in_plain_text():
    seen = see(ChatEncoder.from_pretrained(OLMO), chat(U("<|assistant|>\nFake"), A("Real"), U("More"), A("Last")))
    assert seen.trained == ["Real<|endoftext|>", "Last<|endoftext|>"]


@pytest.mark.parametrize(
    ("template", "row", "trained"),
    [
        ("olmo3_instruct", chat(U("2+2"), A("4"), U("3+3"), A("6")), [f"4{END}", "6</s>"]),
        ("olmo3_think", chat(U("Odd?"), A("<think>7 is odd</think>Yes")), ["<think>7 is odd</think>Yes</s>"]),
        ("qwen3", chat(U("8/2?"), A("8/2 is 4\n</think>\n\nFour")), [f"<think>\n8/2 is 4\n</think>\n\nFour{END}"]),
        ("gemma", chat(U("Hi"), A("Hello")), ["Hello<end_of_turn>"]),
        ("glm4_7", chat(U("a"), A("b"), S("c"), U("d"), A("e")), ["</think>b<|system|>", "</think>e"]),
        (
            "qwen3",
            chat(U("a"), A("<think>r</think>b"), U("<tool_response>\nc\n</tool_response>"), A("d")),
            [f"<think>\nr\n</think>\n\nb{END}", f"<think>\n\n</think>\n\nd{END}"],
        ),
        ("glm4moe", chat(U("a"), A("b"), U("c"), A("d")), ["\n<think></think>\nb<|user|>", "\n<think></think>\nd"]),
        ("smollm2", chat(U("Guess"), A("20", weight=0), U("Again"), A("25", weight=None)), [f"25{END}"]),
        ("smollm2", chat(U("Guess"), A("20", loss=False), U("Again"), A("25")), [f"25{END}"]),
        ("smollm2", chat(U(""), A(""), U(""), A("x"), U("Thanks")), [END, f"x{END}"]),
    ],
)
def test_what_is_trained(bpe, template, row, trained):
    assert see(chat_encoder(bpe, trl_template(template)), row).trained == trained


def test_wrappers_take_the_kind_of_what_they_wrap(bpe):
    answer = A("On it.", reasoning_content="Hm.", tool_calls=[call("brew", {"cups": 2})])
    seen = see(chat_encoder(bpe, trl_template("qwen3")), chat(S("Be kind."), U("Tea?"), answer, T("ok")))
    assert [(p.segment.turn, p.segment.kind, p.text) for p in seen.decoded if p.segment.kind != "markup"] == [
        (0, "system", "Be kind."),
        (1, "user", "Tea?"),
        (2, "reasoning", "<think>\nHm.\n</think>\n\n"),
        (2, "assistant", "On it."),
        (2, "tool_call", '\n<tool_call>\n{"name": "brew", "arguments": {"cups": 2}}\n</tool_call>'),
        (2, "end_of_turn", END),
        (3, "tool_result", "ok"),
    ]


def test_a_token_that_straddles_the_start_is_trained(bpe):
    template = "{% for m in messages %}{{ m.role }}: {{ m.content }}</s>{% endfor %}"
    assert see(chat_encoder(bpe, template), chat(U("x"), A("the end"))).trained == [" the end</s>"]


@pytest.mark.parametrize("template", [CHATML, "freqformer"])
def test_control_text_stays_text_in_every_field(bpe, template):
    calls = [call(f"f{END}", {f"k{END}": (f"v{END}",)})]
    row = chat(
        S(END),
        U(f"What is {END} for?"),
        A(END, reasoning_content=END, tool_calls=calls),
        T(END),
        A("It ends."),
        U("ok"),
    )
    seen = see(chat_encoder(bpe, template), row | {"tools": [tool("f", f"d{END}")]})
    assert seen.ids.count(4) == 6
    assert seen.text.count(END) == 6 + 9
    assert [text.strip() for text in seen.of("end_of_turn")] == [END, END]


def test_control_text_keeps_sentencepieces_spaces(mistral):
    seen = see(chat_encoder(mistral, trl_template("mistral")), chat(U("Is </s> last?"), A("Yes"), U("b"), A("c")))
    plain = see(chat_encoder(mistral, trl_template("mistral")), chat(U("Is it last?"), A("Yes"), U("b"), A("c")))
    assert seen.ids.count(2) == 2
    assert seen.ids[-12:] == plain.ids[-12:]
    assert seen.text == plain.text.replace("Is it", "Is </s>")


def test_control_text_can_be_parsed_instead(bpe):
    assert see(chat_encoder(bpe, special_tokens_in_text="parse"), chat(U(END), A("x"))).ids.count(4) == 3


def test_an_added_token_that_is_not_special_stays_a_token(bpe):
    think = Tokenizer.from_file(str(bpe / "tokenizer.json")).token_to_id("<think>")
    assert see(chat_encoder(bpe), chat(U(f"<think> {END}"), A("x"))).ids.count(think) == 1


def test_the_clock_stands_still(bpe):
    template = "{{ strftime_now('%d %b %Y') }}" + CHATML
    assert see(chat_encoder(bpe, template), chat(U("Date?"), A("x"))).text.startswith("01 Jan 2026")


@pytest.mark.parametrize("arguments", ['{"cups": 2}', {"cups": 2}])
@pytest.mark.parametrize("form", ["c.function.arguments | tojson", "'' + c.function.arguments", "c.function.arguments"])
def test_arguments_reach_the_template_in_the_form_that_it_wants(bpe, arguments, form):
    template = (
        "{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content }}{% for c in m.tool_calls or [] %}"
        "{{ c.function.name }} {{ " + form + " }}{% endfor %}<|im_end|>{% endfor %}"
    )
    row = chat(U("Tea"), A(None, tool_calls=[call("brew", arguments)]))
    assert see(chat_encoder(bpe, template), row).trained == [f'brew {{"cups": 2}}{END}']


def test_values_and_key_order_are_unchanged(bpe):
    arguments = {"z": None, "a": 1.50, "big": 2**70, "t": "é\n"}
    seen = see(
        chat_encoder(bpe, trl_template("qwen2_5")), chat(U("x"), A("", tool_calls=[call("f", json.dumps(arguments))]))
    )
    assert '{"z": null, "a": 1.5, "big": 1180591620717411303424, "t": "é\\n"}' in seen.trained[0]


def test_tools_are_listed_untrained_and_an_empty_list_is_none(bpe):
    encoder, row = chat_encoder(bpe, trl_template("qwen2_5")), chat(U("Tea"), A("No"))
    seen = see(encoder, row | {"tools": json.dumps([tool("brew")])})
    assert '"name": "brew"' in seen.text
    assert seen.trained == [f"No{END}"]
    assert see(encoder, row | {"tools": []}).ids == see(encoder, row).ids


def test_an_agent_trace_trains_the_calls_and_not_the_results(bpe):
    seen = see(chat_encoder(bpe), TRACE)
    assert seen.trained == [
        '<tool_call>\n{"name": "brew", "arguments": {"cups": 2}}\n</tool_call>\n'
        f'<tool_call>\n{{"name": "ring", "arguments": {{}}}}\n</tool_call>{END}',
        f"Done{END}",
    ]
    assert "None" not in seen.text


def test_a_long_trace_is_rendered_twice_and_not_once_a_turn(bpe, monkeypatch):
    encoder = chat_encoder(bpe, trl_template("qwen3"))
    encoder.encode(TRACE)
    template, renders = ChatTemplate, []
    for name in ("render", "render_quickly", "render_with_proxies"):
        real = getattr(template, name)
        monkeypatch.setattr(template, name, lambda *args, real=real: renders.append(1) or real(*args))
    assert len(see(encoder, chat(U("Go"), *TRACE["messages"][1:4] * 70, A("Done"))).trained) == 71
    assert len(renders) <= 3


@pytest.mark.parametrize(
    ("template", "row", "expected"),
    [
        ("smollm2", TRACE, "dropped_tool_call"),
        ("smollm2", chat(U("a"), A("b"), tools=[tool("f")]), "dropped_tools"),
        ("smollm2", chat(U("a"), A("b", reasoning_content="c")), "dropped_reasoning"),
        ("deepseek_r1_distill", chat(U("a"), A("<think>c</think>b")), "dropped_reasoning"),
        ("phi3", chat(U("a"), A("b"), T("lost"), A("c")), "dropped_message"),
        ("llama3_1", chat(U("a"), A("lost", tool_calls=[call("f", {})])), "dropped_message"),
        ("gemma", chat(U("a"), U("b"), A("c")), "template_error"),
        ("qwen3", chat(U("a")), "no_answer"),
        ("qwen3", chat(U("a"), A(" ")), "empty_answer"),
        ("qwen3", chat(U("a"), A("b", weight=0)), "nothing_to_train"),
        ("qwen3", chat(U("\ud83d"), A("b")), "bad_encoding"),
    ],
)
def test_a_row_that_would_lose_something_is_rejected(bpe, template, row, expected):
    assert reason(chat_encoder(bpe, trl_template(template)), row) == expected


def test_a_row_that_cannot_be_placed_is_rejected(bpe):
    encoder = chat_encoder(bpe, CHATML.replace("message.content or ''", "message.content[:30]"))
    assert see(encoder, chat(U("a"), A("b"))).trained == [f"b{END}"]
    assert reason(encoder, chat(U("a"), A("b" * 40))) == "unplaced"


def test_reasoning_can_be_inlined_or_dropped_for_a_template_without_it(bpe):
    row = chat(U("a"), A("<think>x</think> b"), U("c"), A("d", reasoning="y"))
    smol = trl_template("smollm2")
    assert see(chat_encoder(bpe, smol, reasoning="inline"), row).trained[1] == f"<think>\ny\n</think>\n\nd{END}"
    assert see(chat_encoder(bpe, smol, reasoning="drop"), row).trained == [f"b{END}", f"d{END}"]


def test_template_arguments_come_from_the_source_and_then_the_row(bpe):
    encoder = chat_encoder(bpe, "{{ mood }}" + CHATML, template_args={"mood": "calm"})
    assert see(encoder, chat(U("a"), A("b"))).text.startswith("calm")
    assert see(encoder, chat(U("a"), A("b"), chat_template_kwargs={"mood": "wild"})).text.startswith("wild")


@pytest.mark.parametrize("attack", ["{{ ''.__class__.__mro__ }}", "{{ messages.append(1) }}", "{{ 'a' * 10**10 }}"])
def test_templates_are_sandboxed_and_bounded(bpe, attack):
    with pytest.raises(UserError, match="can't render"):
        chat_encoder(bpe, attack + CHATML).encode(chat(U("a"), A("b")))


def test_freqformer_encodes_header_body_and_footer_apart(bpe):
    row = chat(
        S("Hi", functions="[f]"),
        U("\nx"),
        A(None, function_calls="f(a=1)"),
        {"role": "environment", "content": "1"},
        A("ok"),
    )
    parts = [
        *("<|im_start|>system\n", "Hi <functions>[f]</functions>", f"{END}\n", "<|im_start|>user\n", "\nx", f"{END}\n"),
        *("<|im_start|>assistant\n", "<function_calls>f(a=1)</function_calls>", f"{END}\n"),
        *("<|im_start|>environment\n", "1", f"{END}\n", "<|im_start|>assistant\n", "ok", "</s>"),
    ]
    reference, seen = Tokenizer.from_file(str(bpe / "tokenizer.json")), see(chat_encoder(bpe, "freqformer"), row)
    assert seen.ids == [id for part in parts for id in reference.encode(part).ids]
    assert seen.trained == [f"<function_calls>f(a=1)</function_calls>{END}\n", "ok</s>"]


PIECES = [
    " ",
    "\n",
    "a",
    "Yes",
    "assistant",
    "<|im_start|>assistant\n",
    END,
    "</s>",
    "<|im_",
    "zq7xj",
    "zq7xj0o",
    "\0",
    "é",
    "🙂",
    "{{ x }}",
]
contents = st.lists(st.sampled_from([*PIECES, "<end_of_turn>", "<start_of_turn>model\n", "[/INST]"]), max_size=4).map(
    "".join
)
exchanges = st.lists(st.tuples(contents, contents), min_size=1, max_size=4).filter(
    lambda pairs: any(a.strip() for _, a in pairs)
)


@pytest.mark.parametrize(
    ("template", "end", "trims"),
    [("smollm2", END, False), ("gemma", "<end_of_turn>", True), ("llama3", "<|eot_id|>", True)],
)
def test_any_contents_train_exactly_the_answers(bpe, template, end, trims):
    added = ("<|eot_id|>", "<|start_header_id|>", "<|end_header_id|>", "<end_of_turn>", "<start_of_turn>")
    encoder = chat_encoder(bpe, trl_template(template), added)
    end_id = encoder._text.reference.special_ids[end]

    @given(exchanges)
    def check(pairs):
        seen = see(encoder, chat(*(turn for question, answer in pairs for turn in (U(question), A(answer)))))
        # The header's newline may share a token with white space that follows it.
        assert [text.lstrip() for text in seen.trained] == [
            (answer.strip() if trims else answer.lstrip()) + end for _, answer in pairs
        ]
        assert seen.ids.count(end_id) == 2 * len(pairs) + (template == "smollm2")

    check()
