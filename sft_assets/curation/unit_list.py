"""A dataset's scanned units, in a scratch folder that its tasks share. A task carries the folder, and not the list."""

from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

import msgspec
import numpy as np

from sft_assets.core.ragged import offsets_of
from sft_assets.curation.near_dedup.links import LINK
from sft_assets.curation.near_dedup.signature_table import SignatureTable
from sft_assets.curation.scans import ScannedUnit

_LIST = "units.msgpack"


@dataclass(frozen=True)
class UnitList:
    folder: Path  # of a name that is used once

    @classmethod
    def save(cls, units: list[ScannedUnit], folder: Path) -> "UnitList":
        (folder / _LIST).write_bytes(msgspec.msgpack.encode(units))
        return cls(folder)

    @property
    def units(self) -> list[ScannedUnit]:
        return _load(self.folder)[0]

    def signature_table(self) -> SignatureTable:
        return SignatureTable(*_load(self.folder))

    def file(self, what: str, number: int) -> Path:
        return self.folder / f"{what}-{number}"

    def near_duplicates(self, unit: int) -> np.ndarray:
        """Returns the link of each of a unit's rows that `find_near_duplicates` dropped."""
        return np.fromfile(self.file("dropped", unit), LINK)


@lru_cache(maxsize=1)
def _load(folder: Path) -> tuple[list[ScannedUnit], np.ndarray]:
    """Returns the units, and the number of each one's first row."""
    units = msgspec.msgpack.decode((folder / _LIST).read_bytes(), type=list[ScannedUnit])
    return units, offsets_of([unit.rows for unit in units])
