"""Find files whose bytes changed while their size and time did not, which is all that `Seal.holds` looks at."""

import logging
import os
from pathlib import Path

from sft_assets.core.errors import UserError
from sft_assets.store.fingerprint import checksums
from sft_assets.store.seals import Seal, Seals

log = logging.getLogger(__name__)


def warn_of_rot(paths: list[Path]) -> None:
    for path in paths:
        log.warning("%s was damaged on disk, and is made again.", path)


class RotCheck:
    """Reads stored files against their seals, each at most once in a build."""

    def __init__(self) -> None:
        self._sound: set[tuple[Path, Seal]] = set()

    def trust(self, seals: Seals) -> None:
        """Takes files as sound that this build has just sealed."""
        self._sound.update(seals.items())

    def mark_rotten(self, seals: Seals) -> list[Path]:
        """Returns the rotten files. Each is touched, so that from now on its seal doesn't hold and it is made again."""
        unread = [(path, seal) for path, seal in seals.items() if (path, seal) not in self._sound and path.is_file()]
        rotten = []
        for (path, seal), found in zip(unread, checksums([path for path, _ in unread]), strict=True):
            if found == seal.xxh128:
                self._sound.add((path, seal))
            else:
                os.utime(path, ns=(path.stat().st_atime_ns, seal.modified_ns + 10**10))
                rotten.append(path)
        return rotten

    def is_sound(self, path: Path, seal: Seal) -> bool:
        """Reads a file that is about to be used, if it seems to be there. The caller makes a rotten one again."""
        if not seal.holds(path):
            return False
        rotten = self.mark_rotten({path: seal})
        warn_of_rot(rotten)
        return not rotten

    def require_sound(self, seals: Seals) -> None:
        if rotten := self.mark_rotten(seals):
            raise UserError(f"{rotten[0]} was damaged on disk. Build again to restore it.")
