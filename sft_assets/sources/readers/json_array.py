"""A JSON array of rows, or indented objects one after another, streamed.

The reader finds only where each row ends. Workers parse the rows, so a bad one is rejected alone.
"""

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import chain
from typing import Any

import numpy as np

from sft_assets.core.errors import UserError
from sft_assets.core.notes import Note
from sft_assets.sources import units
from sft_assets.sources.files import DataFile
from sft_assets.sources.readers.json_lines import parse_row
from sft_assets.sources.stream import Stream
from sft_assets.sources.units import ROW_OVERHEAD, Blank, Unit, limit_junk

_BETWEEN_OBJECTS = b", \t\r\n"
_STRUCTURAL = np.zeros(256, bool)
_STRUCTURAL[list(b'"[]{},')] = True
_DEPTH_CHANGE = np.zeros(256, np.int8)
_DEPTH_CHANGE[list(b"[{")] = 1
_DEPTH_CHANGE[list(b"]}")] = -1


@dataclass(frozen=True)
class JsonRows:
    file: DataFile
    texts: list[bytes]
    size: int
    notes: tuple[Note, ...] = ()

    @property
    def unpacked_size(self) -> int:
        return sum(map(len, self.texts))

    def rows(self) -> Iterator[Any]:
        return limit_junk(self.file, (row for row in map(parse_row, self.texts) if row is not Blank))


class _Scanner:
    """Follows strings and brackets across blocks."""

    def __init__(self, depth: int = 0) -> None:
        self.depth = depth
        self.in_string = False
        self._ends_in_backslash = False

    def scan(self, block: bytes) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Returns the position, the byte and the depth after it, of each bracket and comma outside strings."""
        data = np.frombuffer(self._blank_escapes(block), np.uint8)
        positions = self._outside_strings(data, np.flatnonzero(_STRUCTURAL[data]))
        characters = data[positions]
        depths = np.cumsum(_DEPTH_CHANGE[characters]) + self.depth
        if len(depths):
            self.depth = int(depths[-1])
        return positions, characters, depths

    def _blank_escapes(self, block: bytes) -> bytes:
        """Overwrites escaped quotes and backslashes, so that every quote left opens or closes a string."""
        if self._ends_in_backslash:
            block = b"_" + block[1:]
        block = block.replace(b"\\\\", b"__").replace(b'\\"', b"__")
        self._ends_in_backslash = block.endswith(b"\\")
        return block

    def _outside_strings(self, data: np.ndarray, positions: np.ndarray) -> np.ndarray:
        # Both are [positions]: a byte is in a string after an odd number of quotes.
        is_quote = data[positions] == ord('"')
        in_string = (np.cumsum(is_quote) + self.in_string) % 2 == 1
        if len(in_string):
            self.in_string = bool(in_string[-1])
        return positions[~(in_string | is_quote)]


def array_units(file: DataFile, stream: Stream, field: str | None, unit_bytes: int) -> Iterator[Unit]:
    texts, size = [], 0
    for text in _row_texts(file, stream, field):
        texts.append(text)
        size += len(text) + 1
        if size + ROW_OVERHEAD * len(texts) >= unit_bytes:
            yield JsonRows(file, texts, stream.stored_size(size))
            texts, size = [], 0
    if texts:
        yield JsonRows(file, texts, stream.stored_size(size))


def _row_texts(file: DataFile, stream: Stream, field: str | None) -> Iterator[bytes]:
    """Yields the JSON text of each row, unparsed."""
    blocks = stream.blocks()
    head = next(blocks).lstrip()
    if field is not None:
        head = _from_field(file, head, field)
    is_array = head.startswith(b"[")
    scanner = _Scanner()
    unfinished = bytearray()  # the start of a row, from earlier blocks
    count = 0
    for block in filter(None, chain([head.removeprefix(b"[")], blocks)):
        stream.refuse_crowded(count, "rows")
        start = 0
        for end, depth in _row_ends(scanner, block, is_array):
            if is_array:
                yield bytes(unfinished) + block[start:end]
            else:
                yield (bytes(unfinished) + block[start : end + 1]).lstrip(_BETWEEN_OBJECTS)
            unfinished.clear()
            start = end + 1
            count += 1
            if depth < 0:
                if not is_array or block[end] != ord("]"):
                    raise UserError(f"{file} is not valid JSON: its brackets don't match, near row {count}.")
                _require_end(file, chain([block[start:]], blocks), in_object=field is not None)
                return
        if len(unfinished) <= units.MAX_ROW_BYTES:
            unfinished += block[start:]
    if is_array or unfinished.strip(_BETWEEN_OBJECTS):
        raise UserError(
            f"{file} is damaged or cut short: a bracket or a quote from row {count + 1} on is never closed."
        )


def _row_ends(scanner: _Scanner, block: bytes, is_array: bool) -> Iterator[tuple[int, int]]:
    """Returns the position of each byte that ends a row, with the depth after it.

    An array's rows end at a comma or at its last bracket; bare objects end with their own brace.
    """
    positions, characters, depths = scanner.scan(block)
    terminator = ord(",") if is_array else ord("}")
    is_end = (depths < 0) | ((depths == 0) & (characters == terminator))
    return zip(positions[is_end].tolist(), depths[is_end].tolist(), strict=True)


def _require_end(file: DataFile, blocks: Iterator[bytes], in_object: bool) -> None:
    """Raises if anything follows the rows, other than the rest of the object that they are in."""
    scanner = _Scanner(depth=1)
    for block in filter(None, blocks):
        if in_object:
            positions, _, depths = scanner.scan(block)
            closing = positions[depths == 0]
            if not len(closing):
                continue
            block = block[closing[0] + 1 :]
            in_object = False
        if block.strip():
            raise UserError(f"{file} goes on after its list of rows. Save each list in a file of its own.")
    if in_object:
        raise UserError(f"{file} is damaged or cut short: its outer object is never closed.")


def _from_field(file: DataFile, head: bytes, field: str) -> bytes:
    """Returns `head` from the opening bracket of the array under the top-level key `field`."""
    key = json.dumps(field, ensure_ascii=False).encode()
    scanner, scanned = _Scanner(), 0
    for match in re.finditer(re.escape(key) + rb"\s*:\s*(?=\[)", head):
        scanner.scan(head[scanned : match.start()])
        scanned = match.start()
        if scanner.depth == 1 and not scanner.in_string:
            return head[match.end() :]
    raise UserError(f"{file}: found no list under the key `{field}` in its first megabyte. Check the source's `field`.")
