"""Which build of a dataset a reader opened, so that it is never handed another's examples."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

import xxhash

from sft_assets.core.errors import Damaged, UserError
from sft_assets.published.manifest import Manifest, read_manifest

T = TypeVar("T")

NAME_DIGITS = 12
KEPT_BUILDS = 2  # by `clean`: the published one, and the one before it


class Replaced(UserError):
    """The files that a reader opened are no longer where they were."""


def replaced(path: Path) -> Replaced:
    return Replaced(
        f"{path} was built again or removed since it was opened, and the build that it held is gone. Open it again."
    )


def build_name(manifest: Manifest) -> str:
    """Returns the name of a build's own folder. Release 0.1 gave none."""
    return manifest.fingerprints.get("build") or manifest.fingerprints.get("dataset", "")[:NAME_DIGITS]


@dataclass(frozen=True)
class Build:
    """One format of one build. It is known by its checksums, so a later build with the same files serves as well."""

    homes: tuple[Path, ...]  # where its manifest was, then where a root keeps it
    format: str
    digest: str  # of the checksums of its files and its index

    @classmethod
    def of(cls, home: Path, manifest: Manifest, format: str) -> "Build":
        roots = (own.parent.parent for own in (home, home.resolve()))
        kept = (root / "builds" / manifest.dataset / build_name(manifest) for root in roots)
        return cls(tuple(dict.fromkeys([home, *kept])), format, _digest(manifest, format))

    def open(self, opener: Callable[[Path], T]) -> T:
        """Returns what `opener` makes of the folder that now has this build's formats and index."""
        for home in self.homes:
            if files := self._files_in(home):
                # It is looked at again afterwards, since it may have been replaced meanwhile.
                try:
                    opened = opener(files)
                except Exception:
                    if self._files_in(home):
                        raise
                else:
                    if self._files_in(home):
                        return opened
        raise replaced(self.homes[0])

    def _files_in(self, home: Path) -> Path | None:
        try:
            manifest = read_manifest(home)
        except (FileNotFoundError, NotADirectoryError, Damaged):
            return None
        return home / manifest.folder if _digest(manifest, self.format) == self.digest else None


def _digest(manifest: Manifest, format: str) -> str:
    folders = (f"{format}/", "index/")
    lines = sorted(f"{entry.xxh128} {name}\n" for name, entry in manifest.files.items() if name.startswith(folders))
    return xxhash.xxh3_128_hexdigest("".join(lines).encode())
