"""An error's advice is followed to the letter, and the trained text is checked."""

import json
import re

import pytest
import yaml

from sft_assets.core.errors import UserError
from sft_assets_tests.support.chats import A, T, U, call, chat, tool
from sft_assets_tests.support.tokenizers import trl_template

pytestmark = pytest.mark.usefixtures("chatml_eos")

END = "<|im_end|>"
ASKED = f"<|im_start|>user\n2+2?{END}\n<|im_start|>assistant\n4{END}\n"


def error_of(space):
    with pytest.raises(UserError) as error:
        space.build()
    return str(error.value)


def keys_in(message):
    """Every `key: value` that a message spells out."""
    return yaml.safe_load("\n".join(re.findall(r"`(\w+: [^`]+)`", message)))


@pytest.mark.parametrize(
    "row",
    [
        {"prompt": "2+2?", "chosen": "4", "rejected": "5"},
        {"system": "", "question": "2+2?", "chosen": "4", "rejected": "5"},
        {"prompt": [U("2+2?")], "chosen": [A("4")], "rejected": [A("5")]},
        {"prompt": "2+2?", "chosen": [A("4")], "rejected": [A("5")]},
        {"prompt": "2+2?", "chosen": [U("2+2?"), A("4")], "rejected": [U("2+2?"), A("5")]},
        {
            "conversations": [{"from": "human", "value": "2+2?"}],
            "chosen": {"from": "gpt", "value": "4"},
            "rejected": {"from": "gpt", "value": "5"},
        },
        {"context": [U("2+2?")], "response": "4"},
    ],
)
def test_the_keys_that_an_error_names_give_the_question_and_its_answer(space, row):
    space.source("s", [row])
    space.recipe["sources"]["s"] |= keys_in(error_of(space))
    assert (space.build().texts(), space.texts(trained_only=True), space.warnings) == ([ASKED], [f"4{END}"], [])


@pytest.mark.parametrize(
    "row",
    [
        {"chosen": "\n\nHuman: 2+2?\n\nAssistant: 4", "rejected": "\n\nHuman: 2+2?\n\nAssistant: 5"},
        {"instruction": "Add.", "input": "2+2", "chosen": "4", "rejected": "5"},
    ],
)
def test_the_key_that_an_error_names_trains_the_chosen_answer_of_any_pair(space, row):
    space.source("s", [row])
    space.recipe["sources"]["s"] |= keys_in(error_of(space))
    assert space.build().texts(trained_only=True) == [f"4{END}"]


def test_where_no_key_helps_the_error_says_so(space):
    space.source("s", [{"role": "user", "text": "2+2?"}, {"role": "assistant", "text": "4"}])
    message = error_of(space)
    assert ("no key gathers" in message, keys_in(message)) == (True, None)


def test_naming_a_prompt_and_a_completion(space):
    space.source("s", [{"q": "2+2?", "a": "4"}])
    space.recipe["sources"]["s"] |= {"prompt": "q", "completion": "a", **keys_in(error_of(space))}
    assert (space.build().texts(), space.warnings) == ([ASKED], [])


def test_the_rows_of_one_json_object_are_under_its_field(space):
    space.source("s", json.dumps({"tags": [], "items": [{"text": "tea"}]}), "s.json")
    space.recipe["sources"]["s"] |= keys_in(error_of(space))
    assert space.build().texts() == ["tea<|im_end|>"]


def test_one_line_of_json_lines_is_one_row_though_it_holds_a_list(space):
    space.source("s", [{"title": "Tea", "verses": ["one", "two"]}])
    assert "Set `column` to the text" in error_of(space)
    space.recipe["sources"]["s"]["column"] = "verses"
    assert space.build().texts() == ["one\ntwo<|im_end|>"]


def test_a_template_that_drops_reasoning(space):
    space.recipe["tokenizer"]["chat_template"] = str(space.write("t.jinja", trl_template("smollm2")))
    space.source("s", [chat(U("2+2?"), A("4", reasoning="Hm."))])
    space.recipe["sources"]["s"] |= keys_in(error_of(space))
    assert space.build().texts(trained_only=True) == [f"<think>\nHm.\n</think>\n\n4{END}"]


@pytest.mark.parametrize("more", [{}, {"tools": [tool("add")]}], ids=["a call", "a tool list"])
def test_a_template_that_drops_tools(space, more):
    space.recipe["tokenizer"]["chat_template"] = str(space.write("t.jinja", trl_template("smollm2")))
    space.source("s", [chat(U("2+2?"), A("", tool_calls=[call("add", {})]), T("4"), A("4"), **more)])
    (space.recipe["tokenizer"]["chat_template"],) = re.findall(r"such as `(\w+)`", error_of(space))
    expected = f'<tool_call>\n{{"name": "add", "arguments": {{}}}}\n</tool_call>{END}4{END}'
    assert space.build().texts(trained_only=True) == [expected]


def test_a_tokenizer_without_a_template_or_its_markers(text_space):
    text_space.source("s", [chat(U("a"), A("b"))])
    assert "Set `tokenizer.chat_template` to `chatml`" in error_of(text_space)
    text_space.recipe["tokenizer"]["chat_template"] = "chatml"
    text_space.recipe["tokenizer"] |= keys_in(error_of(text_space))
    assert text_space.build().texts(trained_only=True) == [f"b {END}"]


def test_text_that_a_tokenizer_can_only_read_as_a_special_token(text_space):
    text_space.source("s", [{"text": "a </s> b"}])
    text_space.recipe["sources"]["s"] |= keys_in(error_of(text_space))
    assert text_space.build().ids() == [[10, 2, 11, 2]]


def test_chunks_of_chat(space):
    space.source("s", [chat(U("2+2?"), A("4"))] * 2)
    space.dataset["chunk"] = 100
    message = error_of(space)
    assert "Remove it, and set" in message
    del space.dataset["chunk"]
    assert space.build(**keys_in(message)).texts() == [ASKED * 2]
