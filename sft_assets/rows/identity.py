"""A row's id: 64 bits of a hash of what it says.

The id doesn't depend on the file's format, the row's position, the dialect, the tokenizer or the template. So what is
hashed leaves out whatever those can change: key order, nulls, 1.0 for 1, and whether JSON came as an object or as
a string. Ids are stored and compared across builds, so a new field may enter the hash only where a row has it.
"""

from functools import lru_cache
from itertools import repeat
from operator import add
from typing import Any

import msgspec
import numpy as np
from xxhash import xxh3_64_intdigest

from sft_assets.rows.conversation import Conversation, Message

NO_ID = 0  # of a row that can't be read, and so says nothing

# The seed of the hash, which keeps a document from having the id of a conversation.
_TEXT, _CONVERSATION, _TOKENS, _PROMPT, _ANSWERS = 1, 2, 3, 4, 5
_pack = msgspec.msgpack.Encoder().encode
_sorted_json = msgspec.json.Encoder(order="sorted", enc_hook=str).encode


def text_id(documents: list[str]) -> int:
    if not all(documents):
        documents = list(filter(None, documents))
    return xxh3_64_intdigest(_pack(documents), _TEXT)


def text_ids(documents: list[bytes]) -> list[int]:
    """Returns the `text_id` of rows that have one document each, which is in UTF-8 and not empty."""
    packed = map(add, map(_packed_start, map(len, documents)), documents)
    return list(map(xxh3_64_intdigest, packed, repeat(_TEXT)))


@lru_cache(maxsize=1 << 16)
def _packed_start(size: int) -> bytes:
    """Returns what MessagePack writes before the bytes of a list's only string."""
    if size < 32:
        return bytes([0x91, 0xA0 | size])
    mark, width = (0xD9, 1) if size < 2**8 else (0xDA, 2) if size < 2**16 else (0xDB, 4)
    return bytes([0x91, mark]) + size.to_bytes(width)


def conversation_id(conversation: Conversation) -> int:
    """Returns a hash of the messages, the tools and the template's arguments. Call ids and the like are left out."""
    said: list[Any] = [_what_it_says(message) for message in conversation.messages]
    if conversation.tools or conversation.template_args:
        said.append(canonical_json([conversation.tools, conversation.template_args]))
    return xxh3_64_intdigest(_pack(said), _CONVERSATION)


def answers_id(prompt: Conversation, answers: list[list[Message]], label: bool | None = None) -> int:
    """Returns the id of a pair, a vote or a prompt. The order of the answers counts, and so does the label."""
    said = [list(map(_what_it_says, answer)) for answer in answers]
    return xxh3_64_intdigest(_pack((conversation_id(prompt), said, label)), _ANSWERS)


def prompt_hash(conversation: Conversation) -> int:
    """Returns a hash of the first thing that the user says, which is never 0.

    A conversation that asks nothing has its id, since it shares a question with no other.
    """
    for message in conversation.messages:
        if message.role == "user" and (question := message.content.strip()):
            return xxh3_64_intdigest(question.encode(), _PROMPT) or 1
    return conversation_id(conversation) or 1


def tokens_id(ids: np.ndarray, mask: np.ndarray | None) -> int:
    """Returns the id of a row that came as tokens."""
    data = (ids.astype("<i8").data, None if mask is None else mask.tobytes())
    return xxh3_64_intdigest(_pack(data), _TOKENS)


def _what_it_says(message: Message) -> tuple[Any, ...]:
    is_context = message.role == "assistant" and not message.trainable
    name = message.extra.get("name") if message.extra else None
    if not (
        is_context
        or name
        or message.reasoning
        or message.tool_calls
        or message.functions
        or message.function_calls
        or message.untrained
    ):
        return message.role, message.content
    details = {
        "context": is_context,
        "name": name and str(name),
        "reasoning": message.reasoning,
        "tool_calls": [(call.name, canonical_json(call.arguments)) for call in message.tool_calls],
        "functions": message.functions and canonical_json(message.functions),
        "function_calls": message.function_calls,
        "untrained": message.untrained,
    }
    return message.role, message.content, {key: value for key, value in details.items() if value}


def canonical_json(value: Any) -> bytes:
    """Returns the same bytes for JSON data however it was stored. A string that is not JSON stays a string."""
    if isinstance(value, str):
        try:
            return stored_json(msgspec.json.decode(value))
        except (ValueError, RecursionError):
            return _sorted_json(value)
    return stored_json(value)


def stored_json(value: Any) -> bytes:
    """Returns the same JSON for a value from any format of file."""
    return _sorted_json(_without_storage_traces(value))


def _without_storage_traces(value: Any) -> Any:
    """Drops nulls and writes 1.0 as 1, since a Parquet column gives all rows one set of keys and one type of number."""
    kind = type(value)
    if kind is dict:
        return {
            str(key): item if type(item) is str else _without_storage_traces(item)
            for key, item in value.items()
            if item is not None
        }
    if kind is list:
        return [_without_storage_traces(item) for item in value]
    return int(value) if kind is float and value.is_integer() else value
