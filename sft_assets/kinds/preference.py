"""Preference pairs: a prompt, a chosen answer and a rejected one, for DPO and reward models."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from sft_assets.chat.answer_encoder import Asked
from sft_assets.core.errors import ROW_ERRORS, UserError
from sft_assets.core.layouts import PAIRS, Parts
from sft_assets.core.notes import Finding, Note
from sft_assets.kinds.base import FirstRows
from sft_assets.kinds.prompted import Prompted, idle_text_keys
from sft_assets.kinds.text import text_column
from sft_assets.recipe.source import ChatOptions, SourceSpec
from sft_assets.rows import dialects
from sft_assets.rows.answered import Pair
from sft_assets.rows.conversation import Conversation, Message
from sft_assets.rows.dialects.fields import Row
from sft_assets.rows.prompted.pair_sides import side_columns
from sft_assets.rows.prompted.read import to_pair
from sft_assets.sources.raw import Shape

PAIRS_AS_CHAT = Note(
    "pairs_as_chat",
    "the rows are also preference pairs, and are read as chat",
    "kind",
    "Set `kind: chat` if that is meant. For pairs, set `kind: preference`, and remove any `column` and `completion`.",
    unit="source",
)
PAIRS_AS_IDS = Note(
    "pairs_as_ids",
    "the rows are also preference pairs, and only their token ids are read",
    "kind",
    "Set `kind` to `chat` or `text` if that is meant. For pairs, set `kind: preference`.",
    unit="source",
)


class Preference(Prompted):
    layout = PAIRS
    has_mask = True

    def row_parser(self, options: ChatOptions) -> Callable[[Any], Pair]:
        return lambda row: to_pair(row, options)

    def prompt_and_answers(self, content: Pair) -> Asked:
        return content.prompt, (content.chosen, content.rejected)

    def with_parts(self, content: Pair, prompt: Conversation, answers: Sequence[list[Message]]) -> Pair:
        return Pair(prompt, *answers)

    def balance_groups(self, parts: Parts) -> dict[str, np.ndarray]:
        _, chosen, rejected = parts.lengths.T
        return {
            "chosen_longer": chosen > rejected,
            "same_length": chosen == rejected,
            "rejected_longer": chosen < rejected,
        }


def detect_pairs(first: FirstRows) -> Shape | None:
    """Finds pairs, unless their rows also hold a conversation or the source's keys choose one: those stay chat."""
    spec = first.spec
    columns = _pair_columns(first)
    if spec.kind is None:
        is_chosen = spec.column or spec.prompt or spec.dialect == "text"
        if not columns or is_chosen or any(_reads_as_chat(row, spec) for row in first.objects):
            return None
        if columns[0] != "chosen" and text_column(first):  # 0.1.0 knew no other pairs, and read these as text
            return None
    elif not columns:
        raise UserError(
            f"{first.file} has no pairs among the columns {first.listed_columns}. They need "
            "`chosen` and `rejected`, which a `transform` can make of other columns."
        )
    if spec.column and spec.column.lower() in columns:
        raise UserError(f"`column: {spec.column}` names one side of the pairs. Remove it, or set `kind: chat`.")
    if spec.split_turns:
        raise UserError(f"{first.file} holds pairs, which `split_turns` can't split. Remove it, or set `kind: chat`.")
    findings = idle_text_keys(spec, ["dialect", "label"], "pairs")
    return Shape("preference", description=f"preference pairs in {_sides_in_words(columns)}", findings=findings)


def detect_chosen_sides(first: FirstRows) -> Shape | None:
    """Finds the pairs of a source that says `kind: chat`."""
    columns = _pair_columns(first)
    if not columns or not first.spec.reads_chosen_sides:
        return None
    findings = idle_text_keys(first.spec, [], "chat")
    return Shape("chat", description=f"chat: the chosen side of {_sides_in_words(columns)}", findings=findings)


def doubts_about_pairs(first: FirstRows, shape: Shape) -> tuple[Finding, ...]:
    """Returns a finding if rows that are read as chat or ids could be pairs, and the source doesn't say which."""
    if first.spec.kind or not (shape.kind == "chat" or shape.tokenized):
        return ()
    stored = dict.fromkeys(finding.note.subject for finding in first.unused([]))
    return (Finding(PAIRS_AS_IDS if shape.tokenized else PAIRS_AS_CHAT),) if side_columns(stored) else ()


def _pair_columns(first: FirstRows) -> tuple[str, ...] | None:
    return next(filter(None, map(side_columns, first.objects)), None)


def _sides_in_words(columns: Sequence[str]) -> str:
    return f"`{columns[0]}` and `{columns[1]}`" + "".join(f", by `{column}`" for column in columns[2:])


def _reads_as_chat(row: Row, spec: SourceSpec) -> bool:
    try:
        messages = dialects.to_conversation(row, spec).messages
    except ROW_ERRORS:
        return False
    return bool(messages) and messages[-1].role == "assistant"
