"""Layouts that need no Jinja: `freqformer`, and a prompt joined to its completion."""

import json

from sft_assets.chat.conversation import Conversation, Message
from sft_assets.chat.dialects.tools import format_python_calls
from sft_assets.chat.labelled import LabelledText, label
from sft_assets.chat.marks import split_reasoning
from sft_assets.chat.payload import KIND_OF_ROLE
from sft_assets.errors import RowRejected
from sft_assets.segments import Kind
from sft_assets.tokenizer.reference import Reference


class _Writer:
    def __init__(self, reference: Reference) -> None:
        self.labelled = LabelledText([], [], [])
        self._reference = reference

    def markup(self, text: str, turn: int, kind: Kind) -> None:
        self._part([(text, turn, kind)])

    def content(self, runs: list[tuple[str, int, Kind]]) -> None:
        if self._reference.spells_special(self._part(runs)):
            self.labelled.controls[len(self.labelled.parts) - 1] = []

    def _part(self, runs: list[tuple[str, int, Kind]]) -> str:
        part = ""
        for text, turn, kind in runs:
            if text:
                part += text
                self.labelled.lengths.append(len(text))
                self.labelled.labels.append(label(turn, kind))
        self.labelled.parts.append(part)
        return part


def label_completion(conversation: Conversation, eos: str, reference: Reference) -> LabelledText:
    prompt, completion = conversation.messages
    writer = _Writer(reference)
    writer.content([(prompt.content, 0, Kind.user), *_answer_runs(completion, 1)])
    writer.markup(eos, 1, Kind.end_of_turn)
    return writer.labelled


def label_freqformer(conversation: Conversation, eos: str, reference: Reference) -> LabelledText:
    """ChatML with header, body and footer encoded apart, the whole footer trained, and EOS at the very end."""
    writer = _Writer(reference)
    messages = conversation.messages
    if len(messages) < 2:
        raise RowRejected("single_message", "the conversation is an answer alone")
    for key in ("custom_instructions", "xml_tools", "python_tools"):
        if conversation.template_args.get(key):
            raise RowRejected("dropped_message", f"the template leaves out `chat_template_kwargs.{key}`")
    listed = not conversation.tools or any(message.functions for message in messages)
    tools = "" if listed else json.dumps(conversation.tools, ensure_ascii=False)
    for turn, message in enumerate(messages):
        role: str = message.role
        if role in ("system", "tool"):  # which have other names in the wild
            role = message.role_name or {"tool": "environment"}.get(role, role)
        writer.markup(f"<|im_start|>{role}\n", turn, Kind.markup)
        if role == "assistant":
            writer.content(_answer_runs(message, turn))
            writer.markup(eos if turn == len(messages) - 1 else "<|im_end|>\n", turn, Kind.end_of_turn)
            continue
        functions, tools = message.functions or tools, ""
        separator = " " if role == "system" else "\n"
        listing = functions and f"{separator}<functions>{functions}</functions>"
        writer.content([(message.content + listing, turn, KIND_OF_ROLE[message.role])])
        writer.markup("<|im_end|>\n", turn, Kind.markup)
    if tools:
        raise RowRejected("dropped_tools", "the tool list needs a system or user message to go in")
    return writer.labelled


def _answer_runs(message: Message, turn: int) -> list[tuple[str, int, Kind]]:
    answer = split_reasoning(message.content)[3] if "think>" in message.content else message.content
    reasoning = message.content[: len(message.content) - len(answer)]
    if message.reasoning:
        reasoning = think_block(message.reasoning) + reasoning
    calls = message.function_calls
    if message.tool_calls:
        calls = "\n".join(filter(None, [calls, format_python_calls(message.tool_calls)]))
    return [
        (reasoning, turn, Kind.reasoning),
        (answer, turn, Kind.assistant),
        (calls and f"<function_calls>{calls}</function_calls>", turn, Kind.tool_call),
    ]


def think_block(reasoning: str) -> str:
    return f"<think>\n{reasoning}\n</think>\n\n"
