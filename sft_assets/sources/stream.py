"""A file's content as UTF-8 blocks, however it was compressed or encoded."""

import bz2
import codecs
import gzip
import io
import json
import lzma
import sys
from collections.abc import Iterator
from typing import Any, BinaryIO

from sft_assets.core.errors import UserError
from sft_assets.sources.files import DataFile

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

BLOCK_BYTES = 1 << 20
# Text packs about five to one. Past both of these figures, an archive is a bomb.
MAX_EXPANSION, EXPANSION_GRACE = 500, 256 << 20
# Rows that share a system prompt pack far better, so each row may add this much.
SHARED_ROW_BYTES = 64 << 10
_MOST_ROWS_PER_BYTE = 2  # rows that differ can't be packed tighter
_SHORTEST_SHARING_LINE = 256
# Each line costs time, however short. Past both of these figures, an archive is little but one line over and over.
MAX_LINES_PER_BYTE, LINES_GRACE = 25, 5_000_000
_LARGEST_READ = 64 << 20
_READ_AHEAD = 128 << 10  # the most that a codec has read and not yet unpacked


def refuse_bomb(file: DataFile, packed: int, unpacked: int, rows: int) -> None:
    if unpacked > max(EXPANSION_GRACE, MAX_EXPANSION * packed) + _allowance(packed, rows):
        raise UserError(
            f"{file} unpacks to over {MAX_EXPANSION} times its size, and not into rows that differ and have under "
            f"{SHARED_ROW_BYTES >> 10} KiB each. If it is real data, save it as plain JSON Lines."
        )


def _allowance(packed: int, rows: int) -> int:
    """Returns how many bytes these rows may add to a file's expansion. Copies of one row take no room, and get none."""
    return rows * SHARED_ROW_BYTES if rows <= _MOST_ROWS_PER_BYTE * packed else 0


def _is_half_control_bytes(head: bytes) -> bool:
    """Tells whether text starts as an alphabet does in UTF-16, which would pass for UTF-8 and be trained as garbage."""
    return b"\0" in head[:1000] and sum(byte < 32 for byte in head[:40]) > 10


def _is_classic_mac(head: bytes) -> bool:
    """Tells whether lines end in a bare carriage return."""
    return b"\r" in head and b"\r\n" not in head and head[:-1].count(b"\r") > head.count(b"\n")


def _distinct_lines(block: bytes) -> int:
    """Counts a block's different whole lines, if they are long enough to share much."""
    if block.count(b"\n") * _SHORTEST_SHARING_LINE > len(block):
        return 0
    return len(set(block.split(b"\n")[1:-1]))


class Stream:
    def __init__(self, file: DataFile, source: BinaryIO, encoding: str | None) -> None:
        self.file = file
        self._source = source
        self._unpacked_bytes = 0
        self._unpacked_lines = 0
        self._head: bytes | None = None
        self.content = _decompressed(file, source)
        first_block = self.content.read(BLOCK_BYTES)
        self.magic = first_block[:512]  # a tar's is at 257
        self.is_compressed = self.content is not source
        self._blocks = self._unpacked(first_block)

        # UTF-8 is left undecoded, with a BOM or without, so that a bad byte costs only its row.
        self._is_encoding_given = encoding is not None
        encoding = encoding or json.detect_encoding(first_block).removesuffix("-sig")
        is_utf8 = codecs.lookup(encoding).name == "utf-8"
        if not is_utf8:
            self._blocks = (text.encode() for text in codecs.iterdecode(self._blocks, encoding))
        # Only then is a byte range of the file a range of its lines.
        self.is_verbatim = is_utf8 and not self.is_compressed

    @property
    def head(self) -> bytes:
        """The first megabyte or so, for telling the format."""
        if self._head is None:
            self._head = next(self._blocks, b"").removeprefix(codecs.BOM_UTF8)
            if not self._is_encoding_given and _is_half_control_bytes(self._head):
                raise UserError(
                    f"{self.file} starts with NUL and control bytes, as UTF-16 does. "
                    "Set `encoding`, such as utf-16-le, or `format` if it is not text."
                )
            if _is_classic_mac(self._head):
                self.is_verbatim = False
                self._head = self._head.replace(b"\r", b"\n")
                self._blocks = (block.replace(b"\r", b"\n") for block in self._blocks)
        return self._head

    def blocks(self) -> Iterator[bytes]:
        yield self.head
        yield from self._blocks

    def blocks_of_lines(self) -> Iterator[bytes]:
        """Yields the blocks for a reader that will look at each line. Raises if there are absurdly many."""
        for block in self.blocks():
            self.refuse_crowded(self._unpacked_lines, "lines")
            yield block

    def refuse_crowded(self, count: int, what: str) -> None:
        """Raises if this many lines or rows are too many for the part of an archive that has been read."""
        if count > LINES_GRACE and count > MAX_LINES_PER_BYTE * self._source.tell():
            raise UserError(
                f"{self.file} unpacks to over {LINES_GRACE:,} {what}, and over {MAX_LINES_PER_BYTE} for each of its "
                "bytes, so nearly all are blank or the same. If it is real data, unpack it."
            )

    def stored_size(self, text_bytes: int) -> int:
        """Estimates how many bytes of the stored file this much of its text took."""
        return round(text_bytes * self._source.tell() / max(self._unpacked_bytes, 1))

    def _unpacked(self, block: bytes) -> Iterator[bytes]:
        """Yields the decompressed blocks, holding back any that expand too much, so that a bomb is never parsed."""
        held, rows = [], 0
        while block:
            held.append(block)
            self._unpacked_bytes += len(block)
            if self.is_compressed:
                self._unpacked_lines += block.count(b"\n") or block.count(b"\r")
            packed = self._source.tell()
            usual = MAX_EXPANSION * max(packed - _READ_AHEAD, 0)
            if self.is_compressed and self._unpacked_bytes > usual:
                rows += _distinct_lines(block)
            refuse_bomb(self.file, packed, self._unpacked_bytes, rows)
            if self._unpacked_bytes <= usual + _allowance(packed, rows):
                yield from held
                held.clear()
            block = self.content.read(BLOCK_BYTES)
        yield from held


class CautiousReader(io.RawIOBase):
    """A file that reserves memory only for bytes that are there. A damaged header may ask it for terabytes."""

    def __init__(self, file: Any) -> None:
        self._file = file

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def read(self, size: int = -1) -> bytes:
        if size <= _LARGEST_READ:
            return bytes(self._file.read(size))
        gathered = io.BytesIO()
        while piece := self._file.read(min(size - gathered.tell(), _LARGEST_READ)):
            gathered.write(piece)
        return gathered.getvalue()

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        return int(self._file.seek(offset, whence))


def _decompressed(file: DataFile, source: BinaryIO) -> Any:
    """Returns a reader of the decompressed content, choosing the codec by the first bytes and not by the name.

    Each codec reads concatenated members, and raises if one is cut short.
    """
    magic = source.read(10)
    source.seek(0)
    if magic.startswith(b"\x1f\x8b"):
        return gzip.GzipFile(fileobj=source)
    if magic.startswith(b"\x28\xb5\x2f\xfd") or magic[1:4] == b"\x2a\x4d\x18":
        return zstd.ZstdFile(source, options={zstd.DecompressionParameter.window_log_max: 31})
    if magic.startswith(b"BZh") and magic[3:4].isdigit() and magic[4:5] in (b"1", b"\x17", b""):
        return bz2.BZ2File(source)
    if magic.startswith(b"\xfd7zXZ"):
        return lzma.LZMAFile(source)
    if magic.startswith(b"PK\x03\x04"):
        raise UserError(f"{file} is a zip archive or a spreadsheet. Unpack it, or save it as CSV.")
    if len(magic) < 10 and file.name.lower().endswith((".gz", ".zst", ".bz2", ".xz")):
        raise UserError(f"{file} is damaged or cut short: it has {len(magic)} bytes.")
    return source
