"""Layouts that need no Jinja: `freqformer`, and a prompt joined to its completion."""

import json
from functools import lru_cache

from sft_assets.chat.labels.labelled import LabelledText, pack_label
from sft_assets.chat.template.variables import SEGMENT_KIND_BY_ROLE
from sft_assets.core.errors import RowRejected
from sft_assets.core.segments import SegmentKind
from sft_assets.rows.conversation import Conversation, Message
from sft_assets.rows.dialects.tools import format_python_calls
from sft_assets.rows.texts import split_reasoning
from sft_assets.tokenizer.reference import Reference, Span

_ANSWER_HEADER, _FOOTER = "<|im_start|>assistant\n", "<|im_end|>\n"
_ANSWER_KINDS = (SegmentKind.reasoning, SegmentKind.assistant, SegmentKind.tool_call)  # of `_split_answer`'s runs
_COMPLETION_LABELS = (
    pack_label(0, SegmentKind.user),
    *(pack_label(1, kind) for kind in _ANSWER_KINDS),
    pack_label(1, SegmentKind.end_of_turn),
)


def label_completion(conversation: Conversation, eos: str, reference: Reference) -> LabelledText:
    """Lays out a prompt, its completion and EOS, with nothing between them. A prompt that awaits one stands alone."""
    if conversation.awaits_answer:
        text = conversation.messages[0].content
        return LabelledText(
            [text], [len(text)], [_COMPLETION_LABELS[0]], {0: []} if reference.spells_special(text) else {}
        )
    prompt, completion = conversation.messages
    runs = (prompt.content, *_split_answer(completion))
    body = "".join(runs)
    lengths = [*map(len, runs), len(eos)]
    controls: dict[int, list[Span]] = {0: []} if reference.spells_special(body) else {}
    return LabelledText([body, eos], lengths, list(_COMPLETION_LABELS), controls)


def label_freqformer(conversation: Conversation, eos: str, reference: Reference) -> LabelledText:
    """Lays out ChatML with header, body and footer encoded apart, the whole footer trained, and EOS at the end."""
    _check_fits_freqformer(conversation)
    messages = conversation.messages
    unlisted_tools = _unlisted_tools(conversation)  # they go in the first message that is no answer
    parts: list[str] = []
    lengths: list[int] = []
    labels: list[int] = []
    for turn, message in enumerate(messages):
        role, body = message.role, message.content
        footer = _FOOTER
        if role == "assistant":
            header = _ANSWER_HEADER
            if turn == len(messages) - 1:
                footer = eos
            if message.reasoning or message.tool_calls or message.function_calls or "think>" in body:
                runs = _split_answer(message)
                body = "".join(runs)
                body_lengths = [len(run) for run in runs]
            else:
                body_lengths = [len(body)]
        else:
            header = "<|im_start|>user\n" if role == "user" else _context_header(message)
            if functions := message.functions or unlisted_tools:
                separator = " " if role == "system" else "\n"
                body += f"{separator}<functions>{functions}</functions>"
                unlisted_tools = ""
            body_lengths = [len(body)]
        parts += (header, body, footer)
        lengths += (len(header), *body_lengths, len(footer))
        labels += _message_labels(turn, role, len(body_lengths))
    if unlisted_tools:
        raise RowRejected("dropped_tools", "the tool list needs a system or user message to go in")
    if conversation.awaits_answer:
        parts.append(_ANSWER_HEADER)
        lengths.append(len(_ANSWER_HEADER))
        labels.append(pack_label(len(messages), SegmentKind.markup))

    controls: dict[int, list[Span]] = {}
    if reference.spells_special("".join(parts[1::3])):  # one search of all the bodies nearly always settles it
        controls = {index: [] for index in range(1, len(parts), 3) if reference.spells_special(parts[index])}
    return LabelledText(parts, lengths, labels, controls)


def _check_fits_freqformer(conversation: Conversation) -> None:
    if len(conversation.messages) < 2 and not conversation.awaits_answer:
        raise RowRejected("single_message", "the conversation is an answer alone")
    for key in ("custom_instructions", "xml_tools", "python_tools", "documents"):
        if conversation.template_args.get(key):
            raise RowRejected("dropped_message", f"the template leaves out the row's `{key}`")


def _unlisted_tools(conversation: Conversation) -> str:
    """Returns the tools as JSON, or "" if there are none or a message lists them itself."""
    if not conversation.tools or any(message.functions for message in conversation.messages):
        return ""
    return json.dumps(conversation.tools, ensure_ascii=False)


def _context_header(message: Message) -> str:
    """Returns the header of a system prompt or a tool's result, under the row's own name for the role."""
    default_name = "environment" if message.role == "tool" else message.role
    return f"<|im_start|>{message.role_name or default_name}\n"


@lru_cache(1024)
def _message_labels(turn: int, role: str, body_runs: int) -> tuple[int, ...]:
    """Returns the labels of a message's header, of the runs of its body, and of its footer."""
    if role != "assistant":
        kinds = [SegmentKind.markup, SEGMENT_KIND_BY_ROLE[role], SegmentKind.markup]
    elif body_runs == 1:
        kinds = [SegmentKind.markup, SegmentKind.assistant, SegmentKind.end_of_turn]
    else:
        kinds = [SegmentKind.markup, *_ANSWER_KINDS, SegmentKind.end_of_turn]
    return tuple(pack_label(turn, kind) for kind in kinds)


def _split_answer(message: Message) -> tuple[str, str, str]:
    """Returns an answer's reasoning, its text and its calls, each with its tags. Any may be empty."""
    reasoning, answer = "", message.content
    if "think>" in answer:
        *inline_reasoning, answer = split_reasoning(answer)
        reasoning = "".join(inline_reasoning)
    if message.reasoning:
        reasoning = think_block(message.reasoning) + reasoning
    calls = message.function_calls
    if message.tool_calls:
        calls = "\n".join(filter(None, [calls, format_python_calls(message.tool_calls)]))
    if calls:
        calls = f"<function_calls>{calls}</function_calls>"
    return reasoning, answer, calls


def think_block(reasoning: str) -> str:
    return f"<think>\n{reasoning}\n</think>\n\n"
