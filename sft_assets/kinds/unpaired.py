"""Unpaired preferences: a prompt and one answer that is voted good or bad, for KTO."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from sft_assets.chat.answer_encoder import Asked
from sft_assets.core.errors import UserError
from sft_assets.core.layouts import VOTES, Parts
from sft_assets.kinds.base import FirstRows
from sft_assets.kinds.chat import detect_conversations
from sft_assets.kinds.prompted import Prompted
from sft_assets.recipe.source import ChatOptions
from sft_assets.rows.answered import Vote
from sft_assets.rows.conversation import Conversation, Message
from sft_assets.rows.dialects.label import vote_column
from sft_assets.rows.prompted.read import to_vote, unlabelled
from sft_assets.rows.texts import RoleText
from sft_assets.sources.raw import Shape


class Unpaired(Prompted):
    layout = VOTES
    has_mask = True

    def row_parser(self, options: ChatOptions) -> Callable[[Any], Vote]:
        as_chat = unlabelled(options)
        return lambda row: to_vote(row, options, as_chat)

    def prompt_and_answers(self, content: Vote) -> Asked:
        return content.prompt, (content.completion,)

    def with_parts(self, content: Vote, prompt: Conversation, answers: Sequence[list[Message]]) -> Vote:
        return Vote(prompt, answers[0], content.label)

    def curated_texts(self, content: Vote) -> list[RoleText]:
        return self.texts(content) if content.label else [*self.texts(content), ("bad_vote", "")]

    def label_of(self, content: Vote) -> bool:
        return content.label

    def balance_groups(self, parts: Parts) -> dict[str, np.ndarray]:
        assert parts.labels is not None
        return {"good": parts.labels, "bad": ~parts.labels}


def detect_votes(first: FirstRows) -> Shape | None:
    """Finds the conversations of a source that says `kind: unpaired`."""
    column = vote_column(dict.fromkeys(first.columns), first.spec)
    if column not in first.columns:
        raise UserError(
            f"{first.file} has no column `label`, only {first.listed_columns}. "
            "Name the column that is true for a good answer with `label`."
        )
    if found := detect_conversations(first, as_turns=unlabelled(first.spec).as_chat):
        description, findings = found
        return Shape("unpaired", description=f"unpaired: {description}, voted on in `{column}`", findings=findings)
    return None
