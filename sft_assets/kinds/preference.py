"""Preference pairs: a prompt, a chosen answer and a rejected one, for DPO and reward models."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa

from sft_assets.chat.answer_encoder import AnswerEncoder, Asked
from sft_assets.core.encoded_rows import EncodedRows
from sft_assets.core.errors import ROW_ERRORS, UserError
from sft_assets.core.layouts import PAIRS, Parts
from sft_assets.core.notes import Finding, Note
from sft_assets.kinds.base import FirstRows, RowReader
from sft_assets.kinds.prompted import Prompted, keys_without_effect
from sft_assets.kinds.text import text_column
from sft_assets.recipe.source import ChatOptions, SourceSpec
from sft_assets.rows import dialects
from sft_assets.rows.answered import Pair
from sft_assets.rows.conversation import Conversation, Message
from sft_assets.rows.dialects.fields import Row
from sft_assets.rows.identity import answers_id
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

    def reader(self, spec: SourceSpec, shape: Shape) -> RowReader:
        return _PairReader(spec.chat_options)

    def asked(self, content: Pair) -> Asked:
        return content.prompt, (content.chosen, content.rejected)

    def with_parts(self, content: Pair, prompt: Conversation, answers: Sequence[list[Message]]) -> Pair:
        return Pair(prompt, *answers)

    def encode(self, encoder: AnswerEncoder, contents: Sequence[Pair]) -> EncodedRows:
        encoded, lengths = encoder.encode_answers(list(map(self.asked, contents)), 2)
        prompt, chosen, _ = lengths.T.astype(np.uint32, order="C")
        return replace(encoded, columns=pa.table({"prompt_length": prompt, "chosen_length": chosen}))

    def leanings(self, parts: Parts) -> dict[str, np.ndarray]:
        _, chosen, rejected = parts.lengths.T
        return {
            "chosen_longer": chosen > rejected,
            "same_length": chosen == rejected,
            "rejected_longer": chosen < rejected,
        }


class _PairReader:
    def __init__(self, options: ChatOptions) -> None:
        self._options = options

    def read(self, row: Any) -> Pair:
        return to_pair(row, self._options)

    def identify(self, content: Pair) -> int:
        return answers_id(content.prompt, [content.chosen, content.rejected])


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
            f"{first.file} has no pairs among the columns {', '.join(first.columns[:20]) or '(none)'}. They need "
            "`chosen` and `rejected`, which a `transform` can make of other columns."
        )
    if spec.column and spec.column.lower() in columns:
        raise UserError(f"`column: {spec.column}` names one side of the pairs. Remove it, or set `kind: chat`.")
    if spec.split_turns:
        raise UserError(f"{first.file} holds pairs, which `split_turns` can't split. Remove it, or set `kind: chat`.")
    findings = keys_without_effect(spec, ["dialect", "label"], "pairs")
    return Shape("preference", description=f"preference pairs in {_listed(columns)}", findings=findings)


def detect_chosen_sides(first: FirstRows) -> Shape | None:
    """Finds the pairs of a source that says `kind: chat`."""
    columns = _pair_columns(first)
    if not columns or not first.spec.reads_chosen_sides:
        return None
    findings = keys_without_effect(first.spec, [], "chat")
    return Shape("chat", description=f"chat: the chosen side of {_listed(columns)}", findings=findings)


def doubts_about_pairs(first: FirstRows, shape: Shape) -> tuple[Finding, ...]:
    """Returns a finding if rows that are read as chat or ids could be pairs, and the source doesn't say which."""
    if first.spec.kind or not (shape.kind == "chat" or shape.tokenized):
        return ()
    stored = dict.fromkeys(finding.note.subject for finding in first.unused([]))
    return (Finding(PAIRS_AS_IDS if shape.tokenized else PAIRS_AS_CHAT),) if side_columns(stored) else ()


def _pair_columns(first: FirstRows) -> tuple[str, ...] | None:
    return next(filter(None, map(side_columns, first.objects)), None)


def _listed(columns: Sequence[str]) -> str:
    return f"`{columns[0]}` and `{columns[1]}`" + "".join(f", by `{column}`" for column in columns[2:])


def _reads_as_chat(row: Row, spec: SourceSpec) -> bool:
    try:
        messages = dialects.to_conversation(row, spec).messages
    except ROW_ERRORS:
        return False
    return bool(messages) and messages[-1].role == "assistant"
