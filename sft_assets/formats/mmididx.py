"""One of Megatron's pairs: `.bin` holds sequences back to back, and `.idx` says where they are."""

import struct
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import DTypeLike

from sft_assets.core.array_files import map_array, size_of
from sft_assets.core.errors import Damaged
from sft_assets.core.ragged import Ragged, in_blocks, offsets_of

MAGIC = b"MMIDIDX\0\0"
_HEADER = struct.Struct("<9sQBQQ")
LEGACY_MAGIC = b"TNTIDX\0\0"
LEGACY_HEADER = struct.Struct("<8s6Q")
_CHECKED_AT_ONCE = 1 << 20
_DTYPES = {1: "u1", 2: "i1", 3: "<i2", 4: "<i4", 5: "<i8", 8: "<u2"}
_CODES = {np.dtype(dtype): code for code, dtype in _DTYPES.items()}


def write_index(path: Path, offsets: np.ndarray, dtype: DTypeLike, documents: np.ndarray | None = None) -> None:
    """Writes an `.idx` file. `offsets` counts elements; `documents` is each one's first sequence, then the end."""
    count = len(offsets) if documents is None else len(documents)
    with path.open("wb") as file:
        file.write(_HEADER.pack(MAGIC, 1, _CODES[np.dtype(dtype)], len(offsets) - 1, count))
        for part in in_blocks(len(offsets) - 1):
            file.write(np.diff(offsets[part.start : part.stop + 1]).astype("<i4").data)
        for part in in_blocks(len(offsets) - 1):
            file.write((offsets[part].astype("<i8") * np.dtype(dtype).itemsize).data)
        for part in in_blocks(count):
            firsts = np.arange(part.start, part.stop) if documents is None else documents[part]
            file.write(firsts.astype("<i8").data)


@dataclass(frozen=True)
class _Header:
    is_legacy: bool
    dtype: np.dtype
    sequences: int
    documents: int  # entries in the document index, which are one more than there are documents


def _read_header(path: Path) -> _Header:
    size = size_of(path)
    with path.open("rb") as file:
        data = file.read(LEGACY_HEADER.size)
    if data.startswith(MAGIC) and size >= _HEADER.size:
        _, version, code, sequences, documents = _HEADER.unpack_from(data)
    elif data.startswith(LEGACY_MAGIC) and size >= LEGACY_HEADER.size:
        _, version, code, _, sequences, _, documents = LEGACY_HEADER.unpack(data)
    else:
        raise Damaged(f"{path} doesn't start with an MMIDIDX or TNTIDX header.")
    if version != 1 or code not in _DTYPES:
        raise Damaged(f"{path} has version {version} and dtype code {code}; expected 1 and an integer type.")
    return _Header(data.startswith(LEGACY_MAGIC), np.dtype(_DTYPES[code]), sequences, documents)


def _map_index(path: Path, header: _Header) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Maps the sequences' lengths, their starts and the document index, once the file's size is checked."""
    count = header.sequences
    if header.is_legacy:
        length_dtype = "<i8"
        starts_at = LEGACY_HEADER.size + 8 * (count + 1)  # after `dim_offsets`, which is not needed
        lengths_at = starts_at + 8 * (count + 1)
        documents_at = lengths_at + 8 * count
    else:
        length_dtype = "<i4"
        lengths_at = _HEADER.size
        starts_at = lengths_at + 4 * count
        documents_at = starts_at + 8 * count
    size = size_of(path)
    expected = documents_at + 8 * header.documents
    if size not in (expected, expected + count):  # multimodal files add a byte a sequence
        raise Damaged(f"{path} has {size:,} bytes, but {count:,} sequences need {expected:,}.")
    return (
        map_array(path, length_dtype, lengths_at, count),
        map_array(path, "<i8", starts_at, count),
        map_array(path, "<i8", documents_at, header.documents),
    )


class Pair:
    """A memory-mapped `.bin` and `.idx`. Opening checks their sizes; `check_index` reads all of the index."""

    def __init__(self, prefix: Path) -> None:
        self.index_path = Path(f"{prefix}.idx")
        self.data_path = Path(f"{prefix}.bin")
        header = _read_header(self.index_path)
        self.dtype = header.dtype
        self.lengths, self._starts, self.documents = _map_index(self.index_path, header)
        # MMIDIDX counts its starts in bytes, and the legacy format in tokens.
        self._stride = 1 if header.is_legacy else self.dtype.itemsize
        self._check_data_size()
        self._data = map_array(self.data_path, self.dtype)

    def __len__(self) -> int:
        return len(self.lengths)

    def read(self, start: int, stop: int) -> Ragged:
        lengths = self.lengths[start:stop]
        offsets = offsets_of(lengths)
        first = self._first_token(start)
        end = first + int(offsets[-1])
        expected_starts = (first + offsets[:-1]) * self._stride
        wrong = (lengths < 0) | (self._starts[start:stop] != expected_starts)
        if wrong.any() or first < 0 or end > len(self._data):
            raise Damaged(
                f"{self.index_path}: the offset of sequence {start + wrong.argmax()} doesn't follow from the lengths."
            )
        return Ragged(self._data[first:end], offsets)

    def check_index(self) -> None:
        """Raises unless the sequences lie back to back from 0, and the documents cover them in order."""
        if len(self) and self._starts[0] != 0:
            raise Damaged(f"{self.index_path}: the first offset is {self._starts[0]}, not 0.")
        for start in range(0, len(self), _CHECKED_AT_ONCE):
            # The reads overlap by one sequence, so that the seam between two is checked too.
            self.read(max(start - 1, 0), min(start + _CHECKED_AT_ONCE, len(self)))
        documents = self.documents
        covers_all = len(documents) > 0 and documents[0] == 0 and documents[-1] == len(self)
        if not covers_all or (documents[1:] < documents[:-1]).any():
            raise Damaged(f"{self.index_path}: the document index doesn't rise from 0 to {len(self):,}.")

    def _first_token(self, sequence: int) -> int:
        return int(self._starts[sequence]) // self._stride

    def _check_data_size(self) -> None:
        tokens = self._first_token(-1) + int(self.lengths[-1]) if len(self) else 0
        expected = tokens * self.dtype.itemsize
        size = size_of(self.data_path)
        if size != expected:
            raise Damaged(f"{self.data_path} has {size:,} bytes, but its index needs {expected:,}.")
