"""Every stock text template that TRL ships, against `apply_chat_template`."""

import re
import tempfile
from datetime import datetime
from functools import cache, partial
from pathlib import Path

import pytest
from transformers import AutoTokenizer

from sft_assets import RowRejected
from sft_assets_tests.support.chats import A, S, T, U, call, chat, see, tool
from sft_assets_tests.support.steering import compare_with_renderings, steering_rows
from sft_assets_tests.support.stock_pairs import check_pairs_and_prompts
from sft_assets_tests.support.tokenizers import TRL_TEMPLATES, chat_encoder, frozen, trl_template

VISION_ONLY = {"idefics2", "idefics3", "llava_next", "smolvlm"}
NAMES = sorted({path.stem.removesuffix("_training") for path in TRL_TEMPLATES.glob("*_training.jinja")} - VISION_ONLY)
# By the longest prefix of a template's name: what ends an earlier answer, and what ends the last.
ENDINGS = {
    "": ["<|im_end|>"] * 2,
    "cohere": ["<|END_OF_TURN_TOKEN|>"] * 2,
    "deepseek": ["<｜end▁of▁sentence｜>"] * 2,
    "diffusion_gemma": ["<turn|>"] * 2,
    "gemma": ["<end_of_turn>"] * 2,
    "gemma4": ["<turn|>"] * 2,
    "glm": ["<|user|>"],
    "gptoss": ["<|end|>", "<|return|>"],
    "inkling": ["<|content_model_end_sampling|>"] * 2,
    "laguna": ["</assistant>"] * 2,
    "llama": ["<|eot_id|>"] * 2,
    "mistral": ["</s>"] * 2,
    "muse": ["<|eot|>"] * 2,
    "olmo3": ["<|im_end|>", "</s>"],
    "phi3": ["<|end|>"] * 2,
    "phi4_mini": ["<|end|>"] * 2,
    "smolvlm": ["<end_of_utterance>"] * 2,
}
MARKERS = tuple(
    sorted(
        {
            marker
            for name in NAMES
            for marker in re.findall(r"<[|｜][\w▁]+[|｜]?>|<\w+\|>|\[/?[A-Z_]{4,}\]", trl_template(name))
        }
        | {"<start_of_turn>", "<end_of_turn>", "</assistant>", "<end_of_utterance>"}
    )
)
CALLS = [call("brewtea", {"cups": 2, "leaf": "ANSWERleaf"}), call("ringbell", {"cups": 1}, "call00002")]
RESULTS = [
    T("CONTEXTone", name="brewtea", tool_call_id="call00001"),
    T("CONTEXTtwo", name="ringbell", tool_call_id="call00002"),
]
TOOLS = [tool("brewtea", "CONTEXTtool"), tool("ringbell")]
PLAIN = [U("CONTEXTfirst é?"), A("ANSWERone, 🙂."), U("CONTEXTsecond"), A("ANSWERtwo")]
ROWS = {
    "system": chat(S("CONTEXTsystem"), *PLAIN),
    "reasoning": chat(PLAIN[0], A("ANSWERone", reasoning_content="ANSWERthought")),
    "inline reasoning": chat(PLAIN[0], A("<think>\nANSWERthought\n</think>\n\nANSWERone")),
    "call": chat(PLAIN[0], A("", tool_calls=CALLS[:1]), RESULTS[0], PLAIN[1], tools=TOOLS),
    "call without a list": chat(PLAIN[0], A("", tool_calls=CALLS[:1]), RESULTS[0], PLAIN[1]),
    "two rounds of calls": chat(
        PLAIN[0], A("", tool_calls=CALLS[:1]), RESULTS[0], A("", tool_calls=CALLS[1:]), RESULTS[1], *PLAIN[1:]
    ),
    "calls": chat(PLAIN[0], A("ANSWERtext", tool_calls=CALLS), *RESULTS, *PLAIN[1:], tools=TOOLS),
    "reasoned call": chat(PLAIN[0], A("", reasoning_content="ANSWERthought", tool_calls=CALLS[:1]), tools=TOOLS),
}


class FixedDate(datetime):
    @classmethod
    def now(cls, tz=None):
        return cls(2026, 1, 1)


@pytest.fixture(params=["bpe", "mistral", "plain-text markers"])
def vocabulary(request, bpe, mistral, tmp_path_factory, monkeypatch):
    monkeypatch.setattr("transformers.utils.chat_template_utils.datetime", FixedDate)
    name, added = (mistral if request.param == "mistral" else bpe), (() if "plain" in request.param else MARKERS)
    return name, added, judge_for(name, added, tmp_path_factory.getbasetemp())


@cache
def judge_for(name, added, scratch):
    frozen(name, added).save(folder := Path(tempfile.mkdtemp(dir=scratch)))
    return AutoTokenizer.from_pretrained(folder)


def rendered_by(judge, template, row):
    try:
        return judge.apply_chat_template(
            row["messages"], tools=row.get("tools"), chat_template=template, tokenize=False
        )
    except Exception:
        return ""


def words(text, prefix):
    return set(re.findall(f"{prefix}[a-z]+?(?=ANSWER|CONTEXT|[^a-z]|$)", text))


def test_there_are_as_many_templates_as_the_docs_say():
    assert len(NAMES) == 90


@pytest.mark.parametrize("name", NAMES)
def test_a_stock_template(name, vocabulary):
    tokenizer, added, judge = vocabulary
    template = trl_template(name)
    encoder = chat_encoder(tokenizer, template, added)

    plain = see(encoder, chat(*PLAIN))
    assert plain.ids == judge.encode(rendered_by(judge, template, chat(*PLAIN)), add_special_tokens=False)
    endings = ENDINGS[max((prefix for prefix in ENDINGS if name.startswith(prefix)), key=len)]
    if added:
        check_pairs_and_prompts(encoder, judge, template, endings[1:])
    if "mistral" in str(tokenizer):  # its decoder reads ▁ as a space, even in an added token
        endings = [ending.replace("▁", " ") for ending in endings]
    assert [words(run, "ANSWER") for run in plain.trained] == [{"ANSWERone"}, {"ANSWERtwo"}]
    assert not words("".join(plain.trained), "CONTEXT")
    if added:
        assert plain.of("end_of_turn") == endings
        assert all(run.endswith(ending) for run, ending in zip(plain.trained, endings, strict=False))
    assert all(ending in run for run, ending in zip(plain.trained, endings, strict=False))

    if added and "mistral" not in str(tokenizer):
        render = partial(judge.apply_chat_template, chat_template=template, tokenize=False)
        compare_with_renderings(encoder, steering_rows(template, 12), lambda row: render(row.pop("messages"), **row))

    for case, row in ROWS.items():
        expected = rendered_by(judge, template, row)
        whole = all(words(expected, prefix) == words(repr(row), prefix) for prefix in ("ANSWER", "CONTEXT"))
        try:
            seen = see(encoder, row)
        except RowRejected as rejection:
            assert not whole, f"{case}: the template renders all of it, yet: {rejection}"
            continue
        # Where `whole` is false, we found a notation that the template reads better than the row's own.
        assert not whole or seen.ids == judge.encode(expected, add_special_tokens=False), case
        trained = " ".join(seen.trained)
        assert words(trained, "ANSWER") == words(repr(row), "ANSWER"), case
        assert not words(trained, "CONTEXT"), case
        assert ("ANSWERthought" in "".join(seen.of("reasoning"))) == ("reason" in case), case
        assert ("ANSWERleaf" in "".join(seen.of("tool_call"))) == ("call" in case), case
        answers = sum(message["role"] == "assistant" for message in row["messages"])
        assert len(seen.of("end_of_turn")) >= answers - name.startswith("glm"), case
