"""Cut a file into whole lines: by byte range where it can be sought, else from one sequential reader."""

import io
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import chain
from typing import BinaryIO

from sft_assets.sources import units
from sft_assets.sources.files import DataFile
from sft_assets.sources.stream import BLOCK_BYTES, Stream


@dataclass(frozen=True)
class ByteRange:
    """The lines that start within these bytes."""

    file: DataFile
    start: int
    size: int

    def lines(self) -> Iterator[bytes]:
        return chain.from_iterable(self._lines_by_block())

    def _lines_by_block(self) -> Iterator[list[bytes]]:
        with open(self.file.location, "rb") as source:  # noqa: PTH123
            stop = self.start + self.size
            if self.start:  # a line that starts earlier belongs to the range before
                source.seek(self.start - 1)
                source.readline(self.size + 1)
            while (left := stop - source.tell()) > 0 and (block := source.read(min(left, BLOCK_BYTES))):
                lines = io.BytesIO(block).readlines()
                if not block.endswith(b"\n"):
                    lines[-1] += _rest_of_line(source)
                yield lines


def _rest_of_line(source: BinaryIO) -> bytes:
    """Reads to the end of the line. Of one that is over the limit, it returns just enough to show that."""
    rest = piece = source.readline(units.MAX_ROW_BYTES + 2)
    while piece and not piece.endswith(b"\n"):
        piece = source.readline(BLOCK_BYTES)
    return rest


@dataclass(frozen=True)
class Block:
    data: bytes
    size: int

    def lines(self) -> Iterator[bytes]:
        return iter(io.BytesIO(self.data))


def cut_lines(file: DataFile, stream: Stream, unit_bytes: int) -> Iterator[ByteRange | Block]:
    if file.is_local and stream.is_verbatim:
        return (ByteRange(file, start, min(unit_bytes, file.size - start)) for start in range(0, file.size, unit_bytes))
    return line_blocks(stream, unit_bytes)


def line_blocks(stream: Stream, unit_bytes: int) -> Iterator[Block]:
    """Yields blocks of whole lines, of about `unit_bytes` each.

    A line over the limit is shortened to just over it, so that it is rejected without being held.
    """
    pieces: list[bytes] = []
    size = 0
    unfinished = 0  # bytes since the last line break
    for block in stream.blocks_of_lines():
        cut = block.rfind(b"\n") + 1
        if not cut and unfinished > units.MAX_ROW_BYTES:
            continue
        size += len(block)
        unfinished = len(block) - cut if cut else unfinished + len(block)
        if cut and size >= unit_bytes:
            yield Block(b"".join([*pieces, block[:cut]]), stream.stored_size(size - unfinished))
            pieces, size = [block[cut:]], unfinished
        else:
            pieces.append(block)
    if size:
        yield Block(b"".join(pieces), stream.stored_size(size))
