"""Some of a file's bytes, which can be opened in its place by a reader that needs no others."""

import io
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any, BinaryIO

Span = tuple[int, int]


def merge_spans(spans: Iterable[Span], gap: int = 0) -> list[Span]:
    """Joins the spans that are at most `gap` apart: [(5, 9), (0, 2), (2, 3)] -> [(0, 3), (5, 9)]."""
    merged: list[Span] = []
    for start, stop in sorted(spans):
        if merged and start - merged[-1][1] <= gap:
            merged[-1] = (merged[-1][0], max(merged[-1][1], stop))
        else:
            merged.append((start, stop))
    return merged


def read_span(source: BinaryIO, span: Span) -> bytes:
    source.seek(span[0])
    return source.read(span[1] - span[0])


@dataclass(frozen=True)
class Excerpt:
    size: int  # of the whole file
    parts: list[tuple[int, bytes]] = field(repr=False)  # each with its offset

    def open(self) -> BinaryIO:
        """Opens it as a file of the whole size, which has zeros where the excerpt has nothing."""
        return io.BufferedReader(_ExcerptFile(self))


class _ExcerptFile(io.RawIOBase):
    def __init__(self, excerpt: Excerpt) -> None:
        self._excerpt = excerpt
        self._position = 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._position = offset + {io.SEEK_SET: 0, io.SEEK_CUR: self._position, io.SEEK_END: self._excerpt.size}[whence]
        return self._position

    def readinto(self, buffer: Any) -> int:
        start = self._position
        count = max(min(len(buffer), self._excerpt.size - start), 0)
        buffer[:count] = bytes(count)
        for offset, data in self._excerpt.parts:
            first, last = max(start, offset), min(start + count, offset + len(data))
            if first < last:
                buffer[first - start : last - start] = memoryview(data)[first - offset : last - offset]
        self._position += count
        return count
