"""Some of a file's bytes, which can be opened in its place by a reader that needs no others."""

import io
from dataclasses import dataclass, field
from typing import Any, BinaryIO

from sft_assets.core.spans import Span
from sft_assets.sources.positioned_file import PositionedFile


def read_span(source: BinaryIO, span: Span) -> bytes:
    source.seek(span[0])
    return source.read(span[1] - span[0])


@dataclass(frozen=True)
class PartialFile:
    size: int  # of the whole file
    parts: list[tuple[int, bytes]] = field(repr=False)  # each with its offset

    def open(self) -> BinaryIO:
        """Opens it as a file of the whole size, which has zeros outside the parts."""
        return io.BufferedReader(_ZeroFilled(self))


class _ZeroFilled(PositionedFile):
    def __init__(self, file: PartialFile) -> None:
        super().__init__(file.size)
        self._file = file

    def readinto(self, buffer: Any) -> int:
        start = self._position
        count = max(min(len(buffer), self._file.size - start), 0)
        buffer[:count] = bytes(count)
        for offset, data in self._file.parts:
            first, last = max(start, offset), min(start + count, offset + len(data))
            if first < last:
                buffer[first - start : last - start] = memoryview(data)[first - offset : last - offset]
        self._position += count
        return count
