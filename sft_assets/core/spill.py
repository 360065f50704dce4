"""Group records on disk: each of many tasks writes one file, and each later task reads one bucket from all of them.

A file has the offset of each bucket and of the end, counted in records, and then the records.
"""

from collections.abc import Iterable
from pathlib import Path

import numpy as np

from sft_assets.core.ragged import offsets_of

_OFFSET = np.dtype("<i8")


def spill(path: Path, records: np.ndarray, buckets: np.ndarray, count: int) -> None:
    """Writes each record into its bucket, of `count`. Those of one bucket keep their order."""
    buckets = buckets.astype(np.min_scalar_type(count))  # NumPy sorts up to 16 bits by radix
    with path.open("wb") as file:
        file.write(offsets_of(np.bincount(buckets, minlength=count)).astype(_OFFSET).data)
        file.write(records.take(np.argsort(buckets, kind="stable")).view(np.uint8).data)


def gather(paths: Iterable[Path], dtype: np.dtype, bucket: int, count: int) -> np.ndarray:
    """Returns one bucket's records, file after file."""
    data = bytearray()
    for path in paths:
        with path.open("rb") as file:
            file.seek(bucket * _OFFSET.itemsize)
            start, stop = np.frombuffer(file.read(2 * _OFFSET.itemsize), _OFFSET).tolist()
            file.seek((count + 1) * _OFFSET.itemsize + start * dtype.itemsize)
            data += file.read((stop - start) * dtype.itemsize)
    return np.frombuffer(data, dtype)


def buckets_of(hashes: np.ndarray, count: int) -> np.ndarray:
    """Returns the bucket of each 64-bit hash, by its high bits."""
    return (hashes >> 32) * np.uint64(count) >> 32
