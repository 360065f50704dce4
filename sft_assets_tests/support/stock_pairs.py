"""Pairs and prompts under one template, against `apply_chat_template` and the reference tokenizer."""

import re
from itertools import accumulate, pairwise

from sft_assets.chat.answer_encoder import AnswerEncoder
from sft_assets.recipe.source import ChatOptions
from sft_assets.rows.prompted.read import to_pair
from sft_assets_tests.support.chats import A, S, T, U, call, tool

_QUESTION, _GOOD, _BAD = U("PROMPTfirst é?"), A("SIDEgood, 🙂."), A("SIDEbad")
_CALL, _TOOLS = A("", tool_calls=[call("brewtea", {"leaf": "green"})]), [tool("brewtea", "PROMPTtool")]
_RESULT = T("PROMPTresult", name="brewtea", tool_call_id="call00001")
ROWS = [
    {"prompt": [_QUESTION, A("PROMPTanswer"), U("PROMPTsecond")], "chosen": [_GOOD], "rejected": [_BAD]},
    {"prompt": [S("PROMPTsystem"), _QUESTION], "chosen": [A("\n\nSIDEgood")], "rejected": [A(" SIDEbad")]},
    {"prompt": [_QUESTION], "chosen": [A("SIDEgood", reasoning_content="SIDEthought")], "rejected": [_BAD]},
    {
        "prompt": [_QUESTION],
        "chosen": [A("SIDEtext", tool_calls=_CALL["tool_calls"])],
        "rejected": [_BAD],
        "tools": _TOOLS,
    },
    {"prompt": [_QUESTION, _CALL, _RESULT], "chosen": [_GOOD], "rejected": [_BAD], "tools": _TOOLS},
]
_PAIRS = [to_pair(row, ChatOptions()) for row in ROWS]
_SIDES = ("chosen", "rejected")
_rendered = {}


def check_pairs_and_prompts(chat_encoder, judge, template, last_ending):
    """`last_ending` has the token that ends a last answer, if the template writes one."""
    encoder = AnswerEncoder(chat_encoder._text, chat_encoder._batches)  # which has learnt the template already
    pairs, lengths = encoder.encode_answers([(pair.prompt, (pair.chosen, pair.rejected)) for pair in _PAIRS], 2)
    prompts = encoder.encode_prompts([pair.prompt for pair in _PAIRS])
    assert 0 in pairs.rows
    if template not in _rendered:
        _rendered[template] = [[_render(judge, template, row, side) for side in (None, *_SIDES)] for row in ROWS]
    for number, texts in enumerate(_rendered[template]):
        generating, *wholes = (text and judge.encode(text, add_special_tokens=False) for text in texts)
        if generating:
            assert prompts.ids[prompts.rows.index(number)].tolist() == generating
        if all(wholes):
            index = pairs.rows.index(number)
            bounds = pairwise(accumulate(lengths[index], initial=0))
            prompt, *answers = (pairs.ids[index][start:stop].tolist() for start, stop in bounds)
            _check_pair(judge, prompt, answers, wholes, generating)
            endings = [token for token in answers[1] if judge.convert_ids_to_tokens(token) in last_ending]
            assert endings == answers[1][-1:] * len(last_ending)


def _check_pair(judge, prompt, answers, wholes, generating):
    assert "SIDE" not in judge.decode(prompt)
    for answer, whole in zip(answers, wholes, strict=True):
        assert prompt + answer == whole[: len(prompt + answer)]
        assert "PROMPT" not in judge.decode(answer)
        assert judge.bos_token_id not in answer
        assert "SIDE" not in judge.decode(whole[len(prompt + answer) :])
    if generating and all(whole[: len(generating)] == generating for whole in wholes):
        assert prompt == generating


def _render(judge, template, row, side):
    """Returns a side's conversation or the generation prompt; or "" if the template fails on it, or loses a word."""
    messages, tools = row["prompt"] + row.get(side, []), row.get("tools")
    try:
        text = judge.apply_chat_template(
            messages, tools=tools, chat_template=template, tokenize=False, add_generation_prompt=not side
        )
    except Exception:
        return ""
    words = re.findall(r"(?:PROMPT|SIDE)[a-z]+|green", repr([messages, tools]))
    return text if all(word in text for word in words) else ""
