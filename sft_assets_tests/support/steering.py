"""Seeded conversations that try to steer a template, and a comparison of its frames with its renderings."""

import json
import random
import re
from unittest.mock import patch

from msgspec.structs import replace

from sft_assets.chat.batch_encoder import _lists_tools
from sft_assets.chat.labels.frames import Frames
from sft_assets.chat.template.variables import to_variables
from sft_assets.core.errors import RowRejected
from sft_assets.recipe.source import ChatOptions
from sft_assets.rows.dialects import to_conversation
from sft_assets_tests.support.chats import A, S, T, U, call, chat, tool

AWKWARD = [" ", "\n", "\u3000", "\x1c", "\0", '"', "\\", "{0}", "é🙂", "<", "|>", "<think>", "</think>", "<|im_end|>"]
AWKWARD += ["<tool_call>", "</tool_call>", "<tool_response>", "</tool_response>"]
SHAPES = [
    lambda text: chat(U(text()), A(text())),
    lambda text: chat(S(text()), U(text()), A(text()), U(text()), A(text())),
    lambda text: chat(U(text()), A(text(), reasoning_content=text())),
    lambda text: chat(U(f" {text()}\n"), A(f"<think>\n{text()}\n</think>\n\n{text()} ")),
    lambda text: chat(
        U(text()),
        A("", tool_calls=[call(text(), {"cups": text(), "hot": True}, text())]),
        T(text(), name=text(), tool_call_id=text()),
        A(text()),
        tools=[tool(text(), text())],
    ),
    lambda text: chat({"role": "developer", "content": text()}, U(text(), name=text()), A(""), U(text()), A(text())),
    lambda text: chat(U(text()), A(text(), tool_calls=[call(text(), json.dumps({"k": text()}))] * 2), T(text())),
    lambda text: chat(S(text(), functions=json.dumps([tool(text())])), U(text()), A("", function_calls="brew(cups=1)")),
    lambda text: chat(U(text()), A(f"<tool_call>{text()}</tool_call>"), U(f"<tool_response>{text()}</tool_response>")),
    lambda text: chat(
        U(text()), A(text()), chat_template_kwargs={"enable_thinking": False, "documents": [{"text": text()}]}
    ),
    lambda text: chat(S(text()), U(text()), A(text()), U(text()), awaits_answer=True),
]


def steering_rows(source, count, seed=0):
    """Yields a tame row of each shape, and then rows with the template's own strings in one or two of their texts."""
    rng = random.Random(seed)
    own = [single or double for single, double in re.findall(r"""'([^'\n]{1,40})'|"([^"\n]{1,40})\"""", source)]
    asked = re.findall(r"""['"]([^'"\n]+)['"] (?:not )?in |(?:with|split|replace)\(['"]([^'"\n]+)""", source)
    pools = [pool for pool in (AWKWARD, own, list(map("".join, asked))) if pool]

    def tame():
        return rng.choice(["tea", "Two cups.", "a\nb"])

    def steering():
        if rng.random() < 0.75:
            return tame()
        word = rng.choice(rng.choice(pools)).replace("\\n", "\n")
        half = len(word) // 2
        return rng.choice([word, word + tame(), tame() + word, f"x{word}y", "x" + word[:half], word[half:] + "y"])

    yield from (shape(tame) for shape in SHAPES)
    yield from (rng.choice(SHAPES)(steering) for _ in range(count))


def compare_with_renderings(encoder, rows, render):
    """Checks each row that a frame takes against `render` and against sentinels. Returns which rows it took."""
    taken = []
    for row in rows:
        try:
            conversation = replace(to_conversation(row, ChatOptions()), awaits_answer="awaits_answer" in row)
            labeller = encoder._batches._default._labeller(conversation, _lists_tools(conversation))
        except RowRejected:
            taken.append(False)
            continue
        with patch.object(Frames, "_renders_as", lambda *_: True):  # or this last resort would hide a fault
            labelled = labeller.frames.label(conversation) or labeller.frames.label(conversation)
        if labelled:
            assert labelled.parts == [render(to_variables(conversation, labeller.conventions.notation))], row
            assert labelled == labeller.label_by_sentinels(conversation), row
        taken.append(bool(labelled))
    return taken
