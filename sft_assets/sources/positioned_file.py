"""The base of files that fetch their bytes on demand."""

import io


class PositionedFile(io.RawIOBase):
    """A read-only file in which seeking only moves `_position`. A subclass reads from there, in `readinto`."""

    def __init__(self, size: int | None) -> None:
        self._size = size
        self._position = 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._position = offset + {io.SEEK_SET: 0, io.SEEK_CUR: self._position, io.SEEK_END: self._size or 0}[whence]
        return self._position
