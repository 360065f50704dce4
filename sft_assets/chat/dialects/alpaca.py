"""Alpaca: `instruction`, `input` and `output`, with an optional `system` and `history`."""

from sft_assets.chat.conversation import Conversation, Message
from sft_assets.chat.dialects.fields import Row, as_text, first_present, from_json
from sft_assets.chat.dialects.messages import with_context
from sft_assets.chat.dialects.turns import read_turn
from sft_assets.errors import RowRejected
from sft_assets.recipe.model import ChatOptions


def matches(row: Row, options: ChatOptions) -> bool:
    return "instruction" in row and ("output" in row or "response" in row)


def read(row: Row, options: ChatOptions) -> Conversation:
    history = from_json(row.get("history"), "`history`") or []
    if not isinstance(history, list):
        raise RowRejected("bad_field", f"`history` should be a list, not {history!r:.60}")
    messages = []
    for number, entry in enumerate(history, 1):
        is_pair = isinstance(entry, list) and len(entry) == 2
        messages += read_turn({"user": entry[0], "assistant": entry[1]} if is_pair else entry, number, options)
    parts = [as_text(row["instruction"], "`instruction`"), as_text(first_present(row, "input", "context"), "`input`")]
    answer = as_text(first_present(row, "output", "response"), "`output`")
    messages += [Message("user", "\n".join(filter(None, parts))), Message("assistant", answer)]
    return with_context(messages, row)
