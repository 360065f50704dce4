"""The bytes of a record: a JSON object whose last member is a checksum of all the bytes before it."""

from typing import Any, TypeVar

import msgspec
import xxhash

T = TypeVar("T")

# A record has a checksum if it has either mark, so that no one flip makes it pass for one of release 0.1, with none.
_KEY, _ALGORITHM = b',\n  "checksum": ', b'"xxh128:'
_TRAILER = _KEY + _ALGORITHM + b'%s"\n}\n'
_TRAILER_BYTES = len(_TRAILER % bytes(32))
_BARE = "bare_value"  # the key of a record that is no object itself, such as a number


def encode_record(record: Any) -> bytes:
    text = msgspec.json.encode(record)
    if not text.startswith(b'{"'):
        text = msgspec.json.encode({_BARE: record})
    body = msgspec.json.format(text).removesuffix(b"\n}")
    return body + _trailer(body)


def decode_record(data: bytes, kind: type[T]) -> T:
    """Returns a record's value. Raises `ValueError` if it is damaged, and `ValidationError` if of another kind."""
    if is_damaged(data):
        raise ValueError("its checksum doesn't match")
    if data.startswith(b'{\n  "%s":' % _BARE.encode()):
        data = bytes(msgspec.json.decode(data, type=dict[str, msgspec.Raw])[_BARE])
    return msgspec.json.decode(data, type=kind)


def has_checksum(data: bytes) -> bool:
    end = data[-_TRAILER_BYTES - 2 :]
    return _KEY in end or _ALGORITHM in end


def is_damaged(data: bytes) -> bool:
    """Returns whether a record has a checksum that doesn't match."""
    return has_checksum(data) and data[-_TRAILER_BYTES:] != _trailer(data[:-_TRAILER_BYTES])


def _trailer(body: bytes) -> bytes:
    return _TRAILER % xxhash.xxh3_128_hexdigest(body).encode()
