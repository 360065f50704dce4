"""Names that change when, and only when, the thing named would."""

import hashlib
import os
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import msgspec
import xxhash


def fingerprint(*inputs: Any) -> str:
    """Returns a hash of JSON-like values and dataclasses. Key order counts, since templates can see it."""
    return xxhash.xxh3_128_hexdigest(msgspec.json.encode(inputs))


def checksum(path: Path) -> str:
    """Returns the XXH3-128 of a file, as `xxh128sum` prints it."""
    with path.open("rb", buffering=0) as file:
        try:
            return hashlib.file_digest(file, xxhash.xxh3_128).hexdigest()
        except OSError as error:  # one from reading names no file
            raise OSError(error.errno, error.strerror, str(path)) from None


def checksum_of_bytes(content: bytes) -> str:
    return xxhash.xxh3_128_hexdigest(content)


def checksums(paths: Sequence[Path]) -> list[str]:
    """Returns each file's checksum. Links to one file are read once."""
    inodes = [(stat.st_dev, stat.st_ino) for stat in map(os.stat, paths)]
    one_path = dict(zip(inodes, paths, strict=True))
    with ThreadPoolExecutor(4) as threads:
        found = dict(zip(one_path, threads.map(checksum, one_path.values()), strict=True))
    return [found[inode] for inode in inodes]
