"""ms-swift's `query` and `response`, with an optional `system` and `history`."""

from msgspec.structs import replace

from sft_assets.core.notes import ignorable
from sft_assets.recipe.source import ChatOptions
from sft_assets.rows.conversation import Conversation, Message
from sft_assets.rows.dialects.fields import Row, as_text
from sft_assets.rows.dialects.messages import HISTORY_COLUMNS, read_history, with_context

NAME = "query_response"
_QUERY_COLUMNS = ("query", "prompt", "input", "instruction", "question", "problem")
_RESPONSE_COLUMNS = (
    *("response", "answer", "output", "targets", "target", "answer_key", "answers", "solution"),
    *("text", "completion", "content"),
)

OTHER_RESPONSES = ignorable(
    "other_responses", "{subject} lists several answers, and only the first is trained", "No key trains the others."
)


def matches(row: Row, options: ChatOptions) -> bool:
    """Tells whether the row has a query and a response.

    ms-swift's other names for them are also those of much that is no chat, so they need a `history` or `dialect`.
    """
    has_text = "text" in row or "content" in row
    has_history = not row.keys().isdisjoint(HISTORY_COLUMNS)
    if options.dialect == NAME or (has_history and not has_text):
        return bool(_column(row, _QUERY_COLUMNS) and _column(row, _RESPONSE_COLUMNS))
    return "query" in row and "response" in row and (has_history or not has_text)


def _column(row: Row, names: tuple[str, ...]) -> str:
    """Returns the first of these columns that has a value, or else the first that the row has, or else ""."""
    present = [name for name in names if name in row]
    return next((name for name in present if row[name] is not None), present[0] if present else "")


def read(row: Row, options: ChatOptions) -> Conversation:
    query_column, response_column = _column(row, _QUERY_COLUMNS), _column(row, _RESPONSE_COLUMNS)
    response, others = row[response_column], []
    if isinstance(response, list):
        response, *others = response or [None]
    messages = read_history(row, options)
    if row[query_column] is not None:
        messages.append(Message("user", as_text(row[query_column], f"`{query_column}`")))
    messages.append(Message("assistant", as_text(response, f"`{response_column}`")))
    conversation = with_context(messages, row)
    if not others:
        return conversation
    notes = (*conversation.notes, OTHER_RESPONSES.about(response_column))
    return replace(conversation, notes=notes, set_aside=(*conversation.set_aside, row[response_column]))
