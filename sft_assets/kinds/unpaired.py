"""Unpaired preferences: a prompt and one answer that is voted good or bad, for KTO."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa

from sft_assets.chat.answer_encoder import AnswerEncoder, Asked
from sft_assets.core.encoded_rows import EncodedRows
from sft_assets.core.errors import UserError
from sft_assets.core.layouts import VOTES, Parts
from sft_assets.kinds.base import FirstRows, RowReader
from sft_assets.kinds.chat import detect_conversations
from sft_assets.kinds.prompted import Prompted
from sft_assets.recipe.source import ChatOptions, SourceSpec
from sft_assets.rows.answered import Vote
from sft_assets.rows.conversation import Conversation, Message
from sft_assets.rows.dialects.label import vote_column
from sft_assets.rows.identity import answers_id
from sft_assets.rows.prompted.read import to_vote, unlabelled
from sft_assets.rows.texts import RoleText
from sft_assets.sources.raw import Shape


class Unpaired(Prompted):
    layout = VOTES
    has_mask = True

    def reader(self, spec: SourceSpec, shape: Shape) -> RowReader:
        return _VoteReader(spec.chat_options)

    def asked(self, content: Vote) -> Asked:
        return content.prompt, (content.completion,)

    def with_parts(self, content: Vote, prompt: Conversation, answers: Sequence[list[Message]]) -> Vote:
        return Vote(prompt, answers[0], content.label)

    def curated_texts(self, content: Vote) -> list[RoleText]:
        return self.texts(content) if content.label else [*self.texts(content), ("bad_vote", "")]

    def encode(self, encoder: AnswerEncoder, contents: Sequence[Vote]) -> EncodedRows:
        encoded, lengths = encoder.encode_answers(list(map(self.asked, contents)), 1)
        labels = pa.array([contents[row].label for row in encoded.rows], pa.bool_())
        return replace(encoded, columns=pa.table({"prompt_length": lengths[:, 0].astype(np.uint32), "label": labels}))

    def leanings(self, parts: Parts) -> dict[str, np.ndarray]:
        assert parts.labels is not None
        return {"good": parts.labels, "bad": ~parts.labels}


class _VoteReader:
    def __init__(self, options: ChatOptions) -> None:
        self._options, self._as_chat = options, unlabelled(options)

    def read(self, row: Any) -> Vote:
        return to_vote(row, self._options, self._as_chat)

    def identify(self, content: Vote) -> int:
        return answers_id(content.prompt, [content.completion], content.label)


def detect_votes(first: FirstRows) -> Shape | None:
    """Finds the conversations of a source that says `kind: unpaired`."""
    column = vote_column(dict.fromkeys(first.columns), first.spec)
    if column not in first.columns:
        raise UserError(
            f"{first.file} has no column `label`, only {', '.join(first.columns[:20]) or '(none)'}. "
            "Name the column that is true for a good answer with `label`."
        )
    if found := detect_conversations(first, as_turns=unlabelled(first.spec).as_chat):
        description, findings = found
        return Shape("unpaired", description=f"unpaired: {description}, voted on in `{column}`", findings=findings)
    return None
