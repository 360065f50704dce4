"""Prompts: conversations that wait for an answer, for reinforcement learning."""

from collections.abc import Callable, Sequence
from typing import Any

from sft_assets.chat.answer_encoder import AnswerEncoder, Asked
from sft_assets.core.encoded_rows import EncodedRows
from sft_assets.core.errors import ROW_ERRORS, RowRejected, UserError
from sft_assets.core.layouts import PROMPTS
from sft_assets.kinds.base import FirstRows
from sft_assets.kinds.idle_keys import idle_keys
from sft_assets.kinds.prompted import Prompted, idle_text_keys
from sft_assets.recipe.source import ChatOptions
from sft_assets.rows.conversation import Conversation, Message
from sft_assets.rows.prompted.read import to_prompt, unlabelled
from sft_assets.sources.raw import Shape


class Prompts(Prompted):
    layout = PROMPTS

    def row_parser(self, options: ChatOptions) -> Callable[[Any], Conversation]:
        as_chat = unlabelled(options)
        return lambda row: to_prompt(row, options, as_chat)

    def prompt_and_answers(self, content: Conversation) -> Asked:
        return content, ()

    def with_parts(self, content: Conversation, prompt: Conversation, answers: Sequence[list[Message]]) -> Conversation:
        return prompt

    def encode(self, encoder: AnswerEncoder, contents: Sequence[Conversation]) -> EncodedRows:
        return encoder.encode_prompts(contents)


def detect_prompts(first: FirstRows) -> Shape:
    """Returns the shape of a source that says `kind: prompts`. Raises `UserError` if no first row has one."""
    spec = first.spec
    parse = Prompts().row_parser(spec.chat_options)
    if not any(_has_prompt(row, parse) for row in first.rows):
        columns = first.listed_columns
        raise UserError(f"{first.file}: found no prompt among the columns {columns}. Name its column with `prompt`.")
    findings = idle_text_keys(spec, ["label"], "prompts")
    if spec.checks:
        findings += idle_keys(spec.checks, ["mask_ratio"], "on prompts")
    named = spec.prompt or spec.column
    return Shape("prompts", description=f"prompts in `{named}`" if named else "prompts", findings=findings)


def _has_prompt(row: Any, parse: Callable[[Any], Conversation]) -> bool:
    """Tells whether a row has the shape of a prompt, even if it is rejected for what it holds."""
    try:
        parse(row)
    except ROW_ERRORS as error:
        return not (isinstance(error, RowRejected) and error.reason == "unknown_shape")
    return True
