"""Seals: the size, time and checksum of a file that we wrote, by which a later build knows that it is untouched."""

import os
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import msgspec

from sft_assets.store.fingerprint import checksum

# A copy's file system may keep coarser times than the one that the seal was made on.
_TICKS_NS = (1, 100, 10**3, 10**7, 10**9)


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


Seals = Mapping[Path, Seal]


def seals_under(folder: Path, seals: Mapping[str, Seal]) -> Seals:
    return {folder / name: seal for name, seal in seals.items()}
