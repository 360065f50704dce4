"""A unit's contaminated rows and near-duplicates as drops, with a few of them picked to be shown."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sft_assets.core.splitmix import splitmix
from sft_assets.curation.curated import DROPS, PART_BITS
from sft_assets.curation.scans import ScannedUnit, open_scan
from sft_assets.curation.unit_list import UnitList

CONTAMINATED, NEAR_DUPLICATE = "contaminated", "near_duplicate"
# Of each reason, so many are shown: those nearest the threshold, and some at random.
_NEAREST, _AT_RANDOM = 5, 3
_DETAILS = pa.array([f"it shares {percent}% of its runs of words with " for percent in range(101)])


@dataclass(frozen=True, order=True)
class RowRef:
    unit: int
    key: int


@dataclass(frozen=True)
class ShownDrop:
    """A drop that may be shown beside its match."""

    reason: str
    score: float
    random_key: int
    row: RowRef
    match: str
    kept: RowRef | None  # of a near-duplicate


@dataclass(frozen=True)
class UnitDrops:
    drops: pa.RecordBatch  # of `DROPS`
    counts: Counter[str]
    picks: list[ShownDrop]


@dataclass(frozen=True)
class _Found:
    """One reason's drops in a unit. All arrays are [drops]."""

    reason: str
    keys: np.ndarray
    details: pa.Array
    matches: pa.Array
    scores: np.ndarray
    kept: np.ndarray | None = None  # [drops, 2]: the unit and the key of each match


def unit_drops(unit_list: UnitList, number: int) -> UnitDrops:
    units = unit_list.units
    found = []
    if contaminated := units[number].contaminated:
        found.append(_contaminated(contaminated))
    if units[number].signatures:
        found.append(_near_duplicates(unit_list, number))
    drops = pa.concat_tables(map(_as_table, found)).sort_by([("row", "ascending"), ("part", "ascending")])
    return UnitDrops(
        pa.record_batch([column.combine_chunks() for column in drops.columns], schema=DROPS),
        Counter({own.reason: len(own.keys) for own in found}),
        [pick for own in found for pick in _picks(own, number)],
    )


def choose_shown(picks: Iterable[ShownDrop]) -> list[ShownDrop]:
    """Returns those of the picks that are shown: by reason, and then from the lowest score."""
    by_score = sorted(picks, key=lambda pick: (pick.reason, pick.score, pick.random_key))
    chosen: set[ShownDrop] = set()
    for reason in (CONTAMINATED, NEAR_DUPLICATE):
        own = [pick for pick in by_score if pick.reason == reason]
        others = sorted(own[_NEAREST:], key=lambda pick: pick.random_key)
        chosen.update(own[:_NEAREST], others[:_AT_RANDOM])
    return [pick for pick in by_score if pick in chosen]


def _contaminated(path: str) -> _Found:
    scan = open_scan(path)
    keys, scores = np.from_dlpack(scan["key"]), np.from_dlpack(scan["score"])
    return _Found(CONTAMINATED, keys, scan["detail"], scan["match"], scores)


def _near_duplicates(unit_list: UnitList, number: int) -> _Found:
    links, table = unit_list.near_duplicates(number), unit_list.signature_table()
    kept_units, kept_keys = table.units_of(links["earlier"]), table.keys(links["earlier"])
    matches = _origins(unit_list.units, kept_units, kept_keys)
    scores = np.ascontiguousarray(links["score"])
    percents = np.where(scores < 1, np.rint(scores * 100).clip(max=99), 100).astype(np.int64)  # only a copy has 100
    details = pc.binary_join_element_wise(_DETAILS.take(percents), matches, "")
    kept = np.column_stack([kept_units, kept_keys])
    return _Found(NEAR_DUPLICATE, table.keys(links["row"]), details, matches, scores, kept)


def _origins(units: list[ScannedUnit], numbers: np.ndarray, keys: np.ndarray) -> pa.Array:
    """Returns `SOURCE:FILE:ROW` for the rows that have these keys in the units of these numbers."""
    distinct, which = np.unique(numbers, return_inverse=True)
    places = pa.array([units[number].place for number in distinct], pa.string()).take(which)
    rows = np.array([units[number].row_base for number in distinct], np.int64)[which] + (keys >> PART_BITS)
    return pc.binary_join_element_wise(places, pa.array(rows).cast(pa.string()), ":")


def _as_table(found: _Found) -> pa.Table:
    rows, parts = np.divmod(found.keys, 1 << PART_BITS)
    reasons = pa.repeat(found.reason, len(rows))
    return pa.table([rows, parts, reasons, found.details, found.matches, found.scores], schema=DROPS)


def _picks(found: _Found, unit: int) -> list[ShownDrop]:
    """Returns all that `choose_shown` could choose of a unit's drops."""
    random_keys = splitmix(splitmix(found.keys.astype(np.uint64)) + np.uint64(unit))
    nearest = np.lexsort((random_keys, found.scores))[:_NEAREST]
    picks = []
    for drop in np.union1d(nearest, np.argsort(random_keys)[: _NEAREST + _AT_RANDOM]).tolist():
        row = RowRef(unit, found.keys.item(drop))
        kept = None if found.kept is None else RowRef(*found.kept[drop].tolist())
        score, match = found.scores.item(drop), found.matches[drop].as_py()
        picks.append(ShownDrop(found.reason, score, random_keys.item(drop), row, match, kept))
    return picks
