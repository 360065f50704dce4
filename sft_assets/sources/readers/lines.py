"""Cut a file into whole lines: by byte range where it can be sought, else from one sequential reader."""

import io
from collections.abc import Iterator
from dataclasses import dataclass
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
        with open(self.file.location, "rb", buffering=BLOCK_BYTES) as source:  # noqa: PTH123
            position, stop = self.start, self.start + self.size
            if position:  # a line that starts earlier belongs to the range before
                source.seek(position - 1)
                position += len(source.readline(self.size + 1)) - 1
            while position < stop:
                line = source.readline(units.MAX_ROW_BYTES + 2)
                if not line:
                    break
                position += len(line)
                if not line.endswith(b"\n"):
                    position += _skip_line(source)
                yield line


def _skip_line(source: BinaryIO) -> int:
    """Reads to the end of the line, and returns how many bytes that was."""
    skipped = 0
    while piece := source.readline(BLOCK_BYTES):
        skipped += len(piece)
        if piece.endswith(b"\n"):
            break
    return skipped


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
