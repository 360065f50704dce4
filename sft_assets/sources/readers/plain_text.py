"""Plain text: a document for each file, line or paragraph."""

from collections.abc import Iterator
from typing import Any

from sft_assets.sources import units
from sft_assets.sources.readers.lines import line_blocks
from sft_assets.sources.stream import BLOCK_BYTES, Stream
from sft_assets.sources.units import ROW_OVERHEAD, Blank, ParsedRows, Unit, bad_encoding, limit_junk, too_large


def text_units(stream: Stream, documents: str, unit_bytes: int) -> Iterator[Unit]:
    items, size = [], 0
    for data in _documents(stream, documents):
        items.append(Blank if documents == "line" and not data.strip() else _row(data))
        size += len(data)
        if size + ROW_OVERHEAD * len(items) >= unit_bytes:
            yield ParsedRows(list(limit_junk(stream.file, items)), stream.stored_size(size), text_size=size)
            items, size = [], 0
    if items:
        yield ParsedRows(list(limit_junk(stream.file, items)), stream.stored_size(size), text_size=size)


def _documents(stream: Stream, documents: str) -> Iterator[bytes]:
    if documents == "file":
        return _whole_file(stream)
    lines = (line for block in line_blocks(stream, BLOCK_BYTES) for line in block.lines())
    return lines if documents == "line" else _paragraphs(lines)


def _whole_file(stream: Stream) -> Iterator[bytes]:
    """Yields the file as one document, unless it is empty. Reading stops once it is too large to be a row."""
    document = bytearray()
    for block in stream.blocks():
        if len(document) > units.MAX_ROW_BYTES:
            break
        document += block
    if document:
        yield bytes(document)


def _paragraphs(lines: Iterator[bytes]) -> Iterator[bytes]:
    """Yields each run of lines that are not blank. One that is too large to be a row is cut just past the limit."""
    paragraph = bytearray()
    for line in lines:
        if not line.strip():
            if paragraph:
                yield bytes(paragraph)
            paragraph.clear()
        elif len(paragraph) <= units.MAX_ROW_BYTES:
            paragraph += line
    if paragraph:
        yield bytes(paragraph)


def _row(data: bytes) -> Any:
    if len(data) > units.MAX_ROW_BYTES:
        return too_large()
    try:
        return {"text": data.decode().replace("\r\n", "\n").strip("\n")}
    except UnicodeDecodeError as error:
        return bad_encoding(error)
