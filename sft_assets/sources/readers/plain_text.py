"""Plain text: a document for each file, line or paragraph."""

from collections.abc import Iterator
from typing import Any

from sft_assets.sources import units as limits
from sft_assets.sources.readers.lines import line_blocks
from sft_assets.sources.stream import BLOCK_BYTES, Stream
from sft_assets.sources.units import ROW_OVERHEAD, Blank, ParsedRows, Unit, bad_encoding, too_large


def units(stream: Stream, documents: str, unit_bytes: int) -> Iterator[Unit]:
    items, size = [], 0
    for data in _documents(stream, documents):
        items.append(Blank if documents == "line" and not data.strip() else _row(data))
        if (size := size + len(data)) + ROW_OVERHEAD * len(items) >= unit_bytes:
            yield ParsedRows(items, stream.stored_size(size))
            items, size = [], 0
    if items:
        yield ParsedRows(items, stream.stored_size(size))


def _documents(stream: Stream, documents: str) -> Iterator[bytes]:
    pieces = (
        stream.blocks()
        if documents == "file"
        else (line for block in line_blocks(stream, BLOCK_BYTES) for line in block.lines())
    )
    if documents == "line":
        yield from pieces
        return
    document = bytearray()
    for piece in pieces:
        if documents == "paragraph" and not piece.strip():
            if document:
                yield bytes(document)
            document.clear()
        elif len(document) <= limits.MAX_ROW_BYTES:
            document += piece
        elif documents == "file":
            break
    if document:
        yield bytes(document)


def _row(data: bytes) -> Any:
    if len(data) > limits.MAX_ROW_BYTES:
        return too_large()
    try:
        return {"text": data.decode().replace("\r\n", "\n").strip("\n")}
    except UnicodeDecodeError as error:
        return bad_encoding(error)
