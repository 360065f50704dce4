"""Prompts: conversations that wait for an answer, for reinforcement learning."""

from collections.abc import Sequence
from typing import Any

from sft_assets.chat.answer_encoder import AnswerEncoder, Asked
from sft_assets.core.encoded_rows import EncodedRows
from sft_assets.core.errors import ROW_ERRORS, RowRejected, UserError
from sft_assets.core.layouts import PROMPTS
from sft_assets.kinds.base import FirstRows, RowReader
from sft_assets.kinds.idle_keys import idle_keys
from sft_assets.kinds.prompted import Prompted, keys_without_effect
from sft_assets.recipe.source import ChatOptions, SourceSpec
from sft_assets.rows.conversation import Conversation, Message
from sft_assets.rows.identity import answers_id
from sft_assets.rows.prompted.read import to_prompt, unlabelled
from sft_assets.sources.raw import Shape


class Prompts(Prompted):
    layout = PROMPTS

    def reader(self, spec: SourceSpec, shape: Shape) -> RowReader:
        return _PromptReader(spec.chat_options)

    def asked(self, content: Conversation) -> Asked:
        return content, ()

    def with_parts(self, content: Conversation, prompt: Conversation, answers: Sequence[list[Message]]) -> Conversation:
        return prompt

    def encode(self, encoder: AnswerEncoder, contents: Sequence[Conversation]) -> EncodedRows:
        return encoder.encode_prompts(contents)


class _PromptReader:
    def __init__(self, options: ChatOptions) -> None:
        self._options, self._as_chat = options, unlabelled(options)

    def read(self, row: Any) -> Conversation:
        return to_prompt(row, self._options, self._as_chat)

    def identify(self, content: Conversation) -> int:
        return answers_id(content, [])


def detect_prompts(first: FirstRows) -> Shape:
    """Returns the shape of a source that says `kind: prompts`. Raises `UserError` if no first row has one."""
    spec = first.spec
    reader = _PromptReader(spec.chat_options)
    if not any(_has_prompt(row, reader) for row in first.rows):
        columns = ", ".join(first.columns[:20]) or "(none)"
        raise UserError(f"{first.file}: found no prompt among the columns {columns}. Name its column with `prompt`.")
    findings = keys_without_effect(spec, ["label"], "prompts")
    if spec.checks:
        findings += idle_keys(spec.checks, ["mask_ratio"], "on prompts")
    named = spec.prompt or spec.column
    return Shape("prompts", description=f"prompts in `{named}`" if named else "prompts", findings=findings)


def _has_prompt(row: Any, reader: _PromptReader) -> bool:
    """Tells whether a row has the shape of a prompt, be it one that is rejected for what it holds."""
    try:
        reader.read(row)
    except ROW_ERRORS as error:
        return not (isinstance(error, RowRejected) and error.reason == "unknown_shape")
    return True
