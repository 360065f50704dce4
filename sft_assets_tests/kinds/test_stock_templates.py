"""Pairs and prompts under every stock template, against `apply_chat_template` and the reference tokenizer."""

import os
from itertools import takewhile

import pytest

from sft_assets_tests.chat.test_template_families import (
    CALLS,
    ENDINGS,
    MARKERS,
    NAMES,
    PLAIN,
    RESULTS,
    TOOLS,
    FixedDate,
    judge_for,
    words,
)
from sft_assets_tests.support.chats import A, S
from sft_assets_tests.support.prompted import Encoded
from sft_assets_tests.support.tokenizers import trl_template

# An earlier answer is part of the prompt, so the answers have words of their own.
CALLED = A("", tool_calls=CALLS[:1])
ROWS = [
    {"prompt": PLAIN[:3], "chosen": [A("SIDEgood, 🙂.")], "rejected": [A("SIDEbad")]},
    {"prompt": [S("CONTEXTsystem"), PLAIN[0]], "chosen": [A("\n\nSIDEgood")], "rejected": [A(" SIDEbad")]},
    {"prompt": PLAIN[:1], "chosen": [A("SIDEgood", reasoning_content="SIDEthought")], "rejected": [A("SIDEbad")]},
    {"prompt": PLAIN[:1], "chosen": [CALLED], "rejected": [A("SIDEbad")], "tools": TOOLS},
    {"prompt": [PLAIN[0], CALLED, RESULTS[0]], "chosen": [A("SIDEgood")], "rejected": [A("SIDEbad")], "tools": TOOLS},
]


def rendered(judge, template, row, side=None):
    messages = row["prompt"] + row.get(side, [])
    try:
        return judge.apply_chat_template(
            messages, tools=row.get("tools"), chat_template=template, tokenize=False, add_generation_prompt=not side
        )
    except Exception:
        return ""


def says_all(text, *parts):
    return all(words(text, prefix) == words(repr(parts), prefix) for prefix in ("ANSWER", "CONTEXT", "SIDE"))


def common_start(*lists):
    return [own[0] for own in takewhile(lambda own: len(set(own)) == 1, zip(*lists, strict=False))]


@pytest.mark.parametrize("name", NAMES)
def test_a_stock_template(name, bpe, mistral, tmp_path_factory, monkeypatch):
    """CI takes the two vocabularies in turn. `ALL_VOCABULARIES=1` takes both for each template."""
    monkeypatch.setattr("transformers.utils.chat_template_utils.datetime", FixedDate)
    both = [bpe, mistral]
    for tokenizer in both if os.environ.get("ALL_VOCABULARIES") else [both[NAMES.index(name) % 2]]:
        judge = judge_for(tokenizer, MARKERS, tmp_path_factory.getbasetemp())
        pairs = Encoded("preference", ROWS, tokenizer, trl_template(name), MARKERS)
        prompts = Encoded("prompts", ROWS, tokenizer, trl_template(name), MARKERS)
        assert 1 in pairs.ids
        for number, row in enumerate(ROWS, 1):
            check_prompt(judge, name, row, prompts.ids.get(number))
            check_pair(judge, name, row, pairs.ids.get(number))


def check_prompt(judge, name, row, parts):
    text = rendered(judge, trl_template(name), row)
    if parts is None:
        assert not says_all(text, row["prompt"], row.get("tools"))
    elif says_all(text, row["prompt"], row.get("tools")):
        assert parts == [judge.encode(text, add_special_tokens=False)]


def check_pair(judge, name, row, parts):
    texts = {side: rendered(judge, trl_template(name), row, side) for side in ("chosen", "rejected")}
    is_whole = all(says_all(text, row["prompt"], row.get("tools"), row[side]) for side, text in texts.items())
    if parts is None or not is_whole:  # the template loses something, or is handed the row in its own notation
        assert not is_whole
        return
    prompt, *answers = parts
    wholes = [judge.encode(text, add_special_tokens=False) for text in texts.values()]
    for answer, whole in zip(answers, wholes, strict=True):
        assert prompt + answer == whole[: len(prompt + answer)]
        assert not words(judge.decode(answer), "CONTEXT")
        assert judge.bos_token_id not in answer
        assert not words(judge.decode(whole[len(prompt + answer) :]), "(?:SIDE|ANSWER)")
    assert not words(judge.decode(prompt), "SIDE")

    ending = ENDINGS[max((prefix for prefix in ENDINGS if name.startswith(prefix)), key=len)][1:]
    assert [token for token in answers[1] if judge.convert_ids_to_tokens(token) in ending] == answers[1][-1:] * len(
        ending
    )
    generating = judge.encode(rendered(judge, trl_template(name), row), add_special_tokens=False)
    shared = common_start(generating, *wholes)
    if shared == generating:
        assert prompt == generating
    else:
        assert prompt == shared[: len(prompt)] or len(shared) < len(prompt)
