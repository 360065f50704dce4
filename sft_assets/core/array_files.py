"""Arrays in files: memory-mapped for reading, and written in place by many workers at once."""

import ctypes
import fcntl
import os
import sys
from contextlib import suppress
from pathlib import Path
from tokenize import TokenError

import numpy as np
import pyarrow as pa
from numpy.typing import DTypeLike

from sft_assets.core.errors import Damaged
from sft_assets.core.paths import stat_of_file

_LIBC = ctypes.CDLL(None)
_SYNC_FILE_RANGE_WRITE = 2


def size_of(path: Path) -> int:
    try:
        return stat_of_file(path).st_size
    except FileNotFoundError:
        raise Damaged(f"{path} is missing.") from None


def map_array(path: Path, dtype: DTypeLike, offset: int = 0, count: int | None = None) -> np.ndarray:
    """Memory-maps `count` elements from byte `offset`, or all the rest of the file."""
    if count is None:
        count = (size_of(path) - offset) // np.dtype(dtype).itemsize
    if not count:  # an empty file can't be mapped
        return np.empty(0, dtype)
    with pa.memory_map(os.fsencode(path)) as file:  # unlike NumPy's, this mapping keeps no descriptor open
        return np.frombuffer(file.read_buffer(), dtype, count, offset)


def write_at(path: Path, offset: int, array: np.ndarray) -> None:
    """Writes an array into an existing file, while other machines may write the bytes beside it.

    Linux's NFS client writes back whole pages, with its stale copy of a neighbour's bytes, unless the range is locked.
    Through a memory map it always does, and a full disk would be a crash and not an error.
    """
    if not array.nbytes:  # a lock of no bytes would reach to the end of the file
        return
    with path.open("r+b") as file:  # closing it sends the bytes, and then frees the lock
        with suppress(OSError):  # a file system without locks, as Lustre may be. The bytes are read back in any case.
            fcntl.lockf(file, fcntl.LOCK_EX, array.nbytes, offset)
        file.seek(offset)
        file.write(np.ascontiguousarray(array).data)
    start_syncing(path, offset, array.nbytes)


def start_syncing(path: Path, offset: int = 0, size: int = 0) -> None:
    """Has Linux start sending a file, or these bytes of it, to the disk while the work goes on.

    Otherwise gigabytes pile up, and the next `fsync`, ours or Dagster's, waits for them all.
    """
    if sys.platform == "linux":
        with path.open("rb", buffering=0) as file:
            _LIBC.sync_file_range(file.fileno(), ctypes.c_int64(offset), ctypes.c_int64(size), _SYNC_FILE_RANGE_WRITE)


def map_records(path: Path, dtype: np.dtype) -> np.ndarray:
    try:
        array = np.lib.format.open_memmap(path, "r")
    except (ValueError, TypeError, ArithmeticError, SyntaxError, TokenError) as error:  # the header is Python's syntax
        raise Damaged(f"{path} is damaged: {error}") from None
    if array.dtype != dtype or array.ndim != 1:
        raise Damaged(f"{path} is damaged: it is not a list of {', '.join(dtype.names or ())}.")
    return array.view(np.ndarray)


def create_array(path: Path, dtype: np.dtype, length: int) -> int:
    """Creates a `.npy` file of zeros, and returns the size of its header."""
    header = {"descr": np.lib.format.dtype_to_descr(dtype), "fortran_order": False, "shape": (length,)}
    with path.open("wb") as file:
        np.lib.format.write_array_header_1_0(file, header)
        file.truncate(file.tell() + length * dtype.itemsize)
        return file.tell()
