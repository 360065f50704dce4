"""The signatures of a dataset's rows, which stay on disk, a file for each unit."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from sft_assets.core.ragged import Ragged, groups_of, in_blocks, owners_at
from sft_assets.curation.near_dedup.signatures import BATCH_ROWS, MINHASHES, similarities
from sft_assets.curation.scans import ScannedUnit, UnitSignatures

_MAX_OPEN_UNITS = 64
_PAIRS_AT_ONCE = BATCH_ROWS // 4


@dataclass(frozen=True)
class _Group:
    """Those of some rows that are in one unit."""

    unit: UnitSignatures
    positions: np.ndarray  # among the rows asked for
    rows: np.ndarray  # within the unit


class SignatureTable:
    """Numbers the rows from 0 through all the units, and fetches what is known of any of them."""

    def __init__(self, units: list[ScannedUnit], starts: np.ndarray) -> None:
        self.starts = starts  # [units + 1]
        self.unit = lru_cache(_MAX_OPEN_UNITS)(lambda number: UnitSignatures.open(str(units[number].signatures)))

    def units_of(self, rows: np.ndarray) -> np.ndarray:
        return owners_at(self.starts, rows)

    def keys(self, rows: np.ndarray) -> np.ndarray:
        return self._take(rows, lambda unit: unit.keys, np.empty(len(rows), np.int64))

    def are_copies(self, first: np.ndarray, second: np.ndarray) -> np.ndarray:
        """Returns whether the rows of each pair have the same sample."""
        return self._digests(first) == self._digests(second)

    def agreements(self, first: np.ndarray, second: np.ndarray) -> np.ndarray:
        """Returns how many MinHashes each pair has in common, which is a quick and rough similarity."""
        return (self._minhashes(first) == self._minhashes(second)).sum(axis=1, dtype=np.uint8)

    def similarities(self, first: np.ndarray, second: np.ndarray) -> np.ndarray:
        scores = np.ones(len(first))
        differing = np.flatnonzero(~self.are_copies(first, second))
        differing = differing[np.argsort(second[differing], kind="stable")]  # so that each unit is opened once
        for part in in_blocks(len(differing), _PAIRS_AT_ONCE):
            pairs = differing[part]
            scores[pairs] = similarities(self._samples(first[pairs]), self._samples(second[pairs]))
        return scores

    def _digests(self, rows: np.ndarray) -> np.ndarray:
        return self._take(rows, lambda unit: unit.signatures.digests, np.empty(len(rows), np.uint64))

    def _minhashes(self, rows: np.ndarray) -> np.ndarray:
        return self._take(rows, lambda unit: unit.signatures.minhashes, np.empty((len(rows), MINHASHES), np.uint16))

    def _samples(self, rows: np.ndarray) -> Ragged:
        groups = list(self._groups(rows))
        samples = [group.unit.signatures.samples.take(group.rows) for group in groups]
        if len(groups) == 1:
            return samples[0]
        positions = np.concatenate([group.positions for group in groups])
        return Ragged.concatenate(samples, np.uint64).take(np.argsort(positions))

    def _take(self, rows: np.ndarray, array: Callable[[UnitSignatures], np.ndarray], into: np.ndarray) -> np.ndarray:
        for group in self._groups(rows):
            into[group.positions] = array(group.unit).take(group.rows, axis=0)
        return into

    def _groups(self, rows: np.ndarray) -> Iterator[_Group]:
        for number, positions in groups_of(self.units_of(rows)):
            yield _Group(self.unit(number), positions, rows[positions] - self.starts[number])
