"""A short cut past the dialects, for a row that is only turns of a role and a text. They would give the same."""

from typing import Any

from sft_assets.recipe.source import Role
from sft_assets.rows.conversation import Conversation, Message
from sft_assets.rows.dialects.accounting import with_unused_columns

# Columns that public datasets have beside their turns, and that no dialect reads.
LABEL_COLUMNS = frozenset({"id", "uuid", "idx", "index", "source", "dataset", "category", "language"})
_OPENAI_ROLES: dict[str, Role] = {"system": "system", "user": "user", "assistant": "assistant"}
_SHAREGPT_ROLES: dict[str, Role] = {"system": "system", "human": "user", "gpt": "assistant"}


def read_plain_row(row: Any) -> Conversation | None:
    """Returns what `to_conversation` does under the default options, or None if the row is not plain."""
    try:
        if "messages" in row:
            turns = row["messages"]
            messages = [Message(_OPENAI_ROLES[turn["role"]], turn["content"]) for turn in turns]
        else:
            turns = row["conversations"]
            messages = [Message(_SHAREGPT_ROLES[turn["from"]], turn["value"]) for turn in turns]
    except (LookupError, TypeError):
        return None
    if type(turns) is not list or not turns or messages[0].role == "assistant":
        return None
    if sum(map(len, turns)) > 2 * len(turns):  # a turn has a third key
        return None
    for message in messages:
        if type(message.content) is not str or not message.content:
            return None
    if len(row) == 1:
        return Conversation(messages)
    labels = {name: value for name, value in row.items() if name in LABEL_COLUMNS and type(value) in (str, int)}
    return with_unused_columns(Conversation(messages), labels) if len(row) == 1 + len(labels) else None
