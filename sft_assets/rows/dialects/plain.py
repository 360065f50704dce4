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
    if type(row) is not dict:
        return None
    labels = {name: value for name, value in row.items() if name in LABEL_COLUMNS and type(value) in (str, int)}
    if len(row) != 1 + len(labels):
        return None
    if "messages" in row:
        messages = _read_turns(row["messages"], "role", "content", _OPENAI_ROLES)
    else:
        messages = _read_turns(row.get("conversations"), "from", "value", _SHAREGPT_ROLES)
    if not messages or messages[0].role == "assistant":
        return None
    return with_unused_columns(Conversation(messages), labels) if labels else Conversation(messages)


def _read_turns(turns: Any, role_key: str, content_key: str, roles: dict[str, Role]) -> list[Message] | None:
    """Returns the messages, if each turn has just these two keys, with one of the roles and some text."""
    try:
        if type(turns) is not list or sum(map(len, turns)) != 2 * len(turns):
            return None
        messages = [Message(roles[turn[role_key]], turn[content_key]) for turn in turns]
    except (LookupError, TypeError):
        return None
    for message in messages:
        if type(message.content) is not str or not message.content:
            return None
    return messages
