"""Names that change when, and only when, the thing named would."""

import hashlib
import os
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import Any

import msgspec
import xxhash

# A copy's file system may keep coarser times than the one that the seal was made on.
_TICKS_NS = (1, 100, 10**3, 10**7, 10**9)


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


class Seal(msgspec.Struct, frozen=True):
    """A file that we wrote, as we left it."""

    size: int
    modified_ns: int
    xxh128: str

    @classmethod
    def of(cls, path: Path) -> "Seal":
        stat = path.stat()
        return cls(stat.st_size, stat.st_mtime_ns, checksum(path))

    def holds(self, path: Path) -> bool:
        """Returns whether the file is as we left it. It is read only if it has been touched.

        One that was only touched, as by `cp -r`, gets its time back, so that it is read once.
        """
        try:
            stat = path.stat()
        except (FileNotFoundError, NotADirectoryError):
            return False
        if stat.st_size != self.size:
            return False
        if any(stat.st_mtime_ns == self.modified_ns - self.modified_ns % tick for tick in _TICKS_NS):
            return True
        if checksum(path) != self.xxh128:
            return False
        with suppress(OSError):  # only its owner may
            os.utime(path, ns=(stat.st_atime_ns, self.modified_ns))
        return True


def all_hold(seals: dict[str, Seal], folder: Path) -> bool:
    return all(seal.holds(folder / name) for name, seal in seals.items())


def seal_folder(folder: Path) -> dict[str, Seal]:
    paths = sorted(path for path in folder.rglob("*") if path.is_file())
    with ThreadPoolExecutor(4) as threads:
        return {
            path.relative_to(folder).as_posix(): seal
            for path, seal in zip(paths, threads.map(Seal.of, paths), strict=True)
        }
