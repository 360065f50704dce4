"""The record shapes of chat datasets. To add one, write a module and list it in `DIALECTS`."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from itertools import dropwhile
from typing import Any

from msgspec.structs import replace

from sft_assets.core.errors import RowRejected
from sft_assets.recipe.source import ChatOptions
from sft_assets.rows.conversation import Conversation, Message
from sft_assets.rows.dialects import (
    agent_log,
    alpaca,
    bedrock,
    completion,
    gemini,
    messages,
    oasst,
    responses,
    swift,
    xlam,
)
from sft_assets.rows.dialects.accounting import with_unused
from sft_assets.rows.dialects.bookkeeping import BOOKKEEPING
from sft_assets.rows.dialects.doubts import doubts_about
from sft_assets.rows.dialects.fields import Row, lower_keys
from sft_assets.rows.dialects.label import read_label


@dataclass(frozen=True)
class Dialect:
    """A shape of row. `read` raises `RowRejected` for a row that it can't read, and may ignore keys it doesn't know."""

    matches: Callable[[Row, ChatOptions], bool]
    read: Callable[[Row, ChatOptions], Conversation]
    bookkeeping: frozenset[str] = frozenset()  # keys of its own that say nothing to train on, in lower case


# The first that matches a row reads it.
DIALECTS = {
    "bedrock": Dialect(bedrock.matches, bedrock.read, bedrock.BOOKKEEPING),
    "gemini": Dialect(gemini.matches, gemini.read, gemini.BOOKKEEPING),
    "responses": Dialect(responses.matches, responses.read, responses.BOOKKEEPING),
    "oasst": Dialect(oasst.matches, oasst.read, oasst.BOOKKEEPING),
    "agent_log": Dialect(agent_log.matches, agent_log.read, agent_log.BOOKKEEPING),
    "messages": Dialect(messages.matches, messages.read),
    "alpaca": Dialect(alpaca.matches, alpaca.read),
    "xlam": Dialect(xlam.matches, xlam.read),
    "prompt_completion": Dialect(completion.matches, completion.read),
    swift.NAME: Dialect(swift.matches, swift.read),
}
_MEDIA_COLUMNS = frozenset({"image", "images", "audio", "audios", "video", "videos"})


def detect_dialect(row: Any, options: ChatOptions) -> str | None:
    """Returns the name of the row's dialect, or None if it has none."""
    return _detect(_as_row(row, options), options) if isinstance(row, dict | list) else None


def to_conversation(row: Any, options: ChatOptions) -> Conversation:
    """Reads a row of any dialect. Raises `RowRejected` if it holds no conversation to train on."""
    row, notes = read_label(text_row(row, options), options)
    name = _detect(row, options)
    if name is None or not DIALECTS[name].matches(row, options):
        if name is None and "chosen" in row and "rejected" in row:
            raise RowRejected("preference_pair", messages.PAIR_AMONG_CHAT)
        raise RowRejected("unknown_shape", f"found no conversation in the columns {', '.join(row) or '(none)'}")
    dialect = DIALECTS[name]
    try:
        conversation = dialect.read(row, options)
    except (AttributeError, LookupError) as error:  # so that one odd row can't stop a build
        raise RowRejected("unknown_shape", f"it looks like `{name}`, but can't be read so: {error!r:.100}") from None
    require_prompt(conversation.messages)
    notes += doubts_about(conversation)
    if notes:
        conversation = replace(conversation, notes=conversation.notes + notes)
    return with_unused(conversation, row, _bookkeeping(dialect.bookkeeping, options.role_field), options)


def text_row(row: Any, options: ChatOptions) -> Row:
    """Returns a stored row as an object with lower-case keys. Rejects one that is none, or that is not all text."""
    if not isinstance(row, dict | list):
        raise RowRejected("unknown_shape", f"expected an object or a list of messages, not {row!r:.60}")
    columns = _as_row(row, options)
    for column in sorted(_MEDIA_COLUMNS & columns.keys()):
        if columns[column]:
            raise RowRejected("multimodal", f"the row has `{column}`; only text is supported")
    return columns


def require_prompt(turns: list[Message]) -> None:
    """Rejects answers that have nothing before them. A greeting that opens a longer conversation is no fault."""
    if not turns or turns[0].role != "assistant":
        return
    if len(turns) == 1:
        raise RowRejected("single_message", "the conversation is an answer alone")
    after_greeting = dropwhile(lambda message: message.role == "assistant", turns)
    if not any(message.role == "assistant" for message in after_greeting):
        raise RowRejected(
            "no_prompt", "nothing comes before the answers. No key helps, unless `roles` was set wrongly."
        )


@cache
def _bookkeeping(own: frozenset[str], role_field: str | None) -> frozenset[str]:
    """Returns a dialect's quiet keys, with those of the messages that every dialect may hold."""
    return own | BOOKKEEPING | {(role_field or "role").lower()}


def message_bookkeeping(options: ChatOptions) -> frozenset[str]:
    """Returns the quiet keys of a list of messages."""
    return _bookkeeping(frozenset(), options.role_field)


def _as_row(row: dict[str, Any] | list[Any], options: ChatOptions) -> Row:
    return lower_keys(row) if isinstance(row, dict) else {(options.column or "messages").lower(): row}


def _detect(row: Row, options: ChatOptions) -> str | None:
    if options.dialect in DIALECTS:
        return options.dialect
    if options.prompt:
        return "prompt_completion"
    for name, dialect in DIALECTS.items():
        if dialect.matches(row, options):
            return name
    return None
