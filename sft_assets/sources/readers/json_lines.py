"""JSON Lines, parsed row by row: a schema inferred over many rows would merge their tool arguments."""

import codecs
import gc
import json
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from itertools import chain, islice
from typing import Any

import msgspec

from sft_assets.core.errors import RowRejected
from sft_assets.core.notes import Note
from sft_assets.core.utf8_texts import Utf8Texts
from sft_assets.sources import units
from sft_assets.sources.files import DataFile, suffix_of
from sft_assets.sources.readers.json_table import table_like
from sft_assets.sources.readers.lines import Block, ByteRange, cut_lines
from sft_assets.sources.stream import Stream
from sft_assets.sources.units import (
    CONTAINERS,
    MAX_NESTING,
    Batch,
    Blank,
    TextBatch,
    Unit,
    bad_encoding,
    in_batches,
    limit_junk_in_batches,
    too_large,
)

_SHALLOW_BYTES = 2 * MAX_NESTING  # a row no longer than this has no room for too many brackets
_FEWEST_TABLE_BYTES = 1 << 15  # below this, calling Arrow costs more than it saves
_JOINED_BYTES, _MOST_JOINED = 1 << 19, 7  # of the batches that may be joined to one
_decode = msgspec.json.Decoder().decode


@dataclass(frozen=True)
class JsonLines:
    file: DataFile
    piece: ByteRange | Block
    notes: tuple[Note, ...] = ()

    @property
    def size(self) -> int:
        return self.piece.size

    @property
    def unpacked_size(self) -> int:
        return len(self.piece.data) if isinstance(self.piece, Block) else self.piece.size

    def rows(self) -> Iterator[Any]:
        return chain.from_iterable(limit_junk_in_batches(self.file, map(_parse_lines, in_batches(self.piece.lines()))))

    def text_batches(self, column: str) -> Iterator[Batch]:
        """Yields the items in batches. Of a batch whose rows are all alike, it makes no more than the column's text."""
        return limit_junk_in_batches(self.file, self._text_batches(column))

    def _text_batches(self, column: str) -> Iterator[Batch]:
        lines = self.piece.lines()
        for batch in in_batches(lines, units.BATCH_ROWS):
            # Short rows go several batches at a time, since each call of Arrow or the engine has its price.
            batch += islice(lines, units.BATCH_ROWS * min(_JOINED_BYTES // sum(map(len, batch)), _MOST_JOINED))
            if texts := _texts_of(batch, column):
                yield texts
            else:
                yield from map(_parse_lines, in_batches(batch, units.BATCH_ROWS))


def jsonl_units(file: DataFile, stream: Stream, unit_bytes: int) -> Iterator[Unit]:
    return (JsonLines(file, piece) for piece in cut_lines(file, stream, unit_bytes))


def is_json_lines(head: bytes, name: str) -> bool:
    """Returns whether a file that starts with `head` is JSON Lines, and not an array or indented objects."""
    first, _, rest = head.strip().partition(b"\n")
    if first.startswith(b"["):  # each line may be a bare list of messages
        starts_with_message = re.match(rb'\[\s*\{\s*"(role|from|content|value)"', first) is not None
        named_jsonl = suffix_of(name) != ".json"
        return (bool(rest) and isinstance(parse_row(first), list)) or (named_jsonl and starts_with_message)
    if not first.startswith(b"{") or not rest or isinstance(parse_row(first), dict):
        return True
    return any(line.startswith(b"{") and isinstance(parse_row(line), dict) for line in rest.split(b"\n", 20)[:20])


def _texts_of(lines: list[bytes], column: str) -> TextBatch | None:
    first = parse_row(lines[0])
    is_worth_it = len(lines) >= units.BATCH_ROWS or sum(map(len, lines)) >= _FEWEST_TABLE_BYTES
    if not is_worth_it or type(first) is not dict or type(first.get(column)) is not str:
        return None
    table = table_like(first, lines)
    if table is None or table[column].null_count:
        return None
    texts = Utf8Texts.of(table[column])
    return TextBatch(first, texts) if all(texts.encoded) else None


def _parse_lines(lines: list[bytes]) -> list[Any]:
    """Returns what `parse_row` makes of each line. Where all are valid and shallow, they need none of its care."""
    if max(map(len, lines)) <= units.MAX_ROW_BYTES:
        with suppress(ValueError, RecursionError):
            rows = values = list(map(_decode, lines))
            for _ in range(MAX_NESTING):
                if not (values := gc.get_referents(*values)):  # those of the next level
                    return rows
    return list(map(parse_row, lines))


def parse_row(data: bytes) -> Any:
    """Returns the value that `data` holds, or `Blank`, or a `RowRejected` that says what is wrong."""
    if len(data) > units.MAX_ROW_BYTES:
        return too_large()
    if not data or data.isspace():
        return Blank
    try:
        row = _decode(data)
    except RecursionError:
        return _too_deep()
    except ValueError as error:
        row = _parse_leniently(data.removeprefix(codecs.BOM_UTF8), str(error))
    return _too_deep() if len(data) > _SHALLOW_BYTES and _nests_deeper(row, MAX_NESTING) else row


def _parse_leniently(data: bytes, complaint: str) -> Any:
    """Parses a row that msgspec refused with `json`, which also reads the NaN and Infinity that Python writes."""
    if not data.strip():
        return Blank
    try:
        row = json.loads(data.decode())
        json.dumps(row, ensure_ascii=False).encode()  # raises on a lone surrogate
    except UnicodeDecodeError as error:
        return bad_encoding(error)
    except UnicodeEncodeError:
        return RowRejected("bad_encoding", "a string has half of a surrogate pair")
    except RecursionError:
        return _too_deep()
    except ValueError:
        return RowRejected("invalid_json", f"{complaint}: {data[:60].decode(errors='replace').strip()!r}")
    return row


def _nests_deeper(row: Any, levels: int) -> bool:
    level = [row] if type(row) in CONTAINERS else []
    while level and levels:
        level = [
            item
            for outer in level
            for item in (outer.values() if type(outer) is dict else outer)
            if type(item) in CONTAINERS
        ]
        levels -= 1
    return bool(level)


def _too_deep() -> RowRejected:
    return RowRejected("too_deep", f"the row is nested more than {MAX_NESTING} levels deep")
