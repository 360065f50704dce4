"""Find a dataset's near-duplicates from its units' signatures, as tasks that pass their results on through files.

each unit: spill its rows' buckets ─▶ each partition of the buckets: pair their rows ─▶ each unit: score its pairs
─▶ one task, unit after unit: choose which rows stay
"""

import math
from dataclasses import dataclass
from functools import partial

import numpy as np

from sft_assets.core.spill import buckets_of, gather, spill
from sft_assets.curation.near_dedup.links import LINK, PAIR, choose_drops, distinct_pairs, find_links, pairs_of
from sft_assets.curation.near_dedup.lsh import Buckets, band_count, band_keys
from sft_assets.curation.scans import ScannedUnit, UnitSignatures, open_scan
from sft_assets.curation.unit_list import UnitList
from sft_assets.workers.executor import Executor
from sft_assets.workers.progress import Advance

_MEMBER = np.dtype([("key", "<u8"), ("row", "<i8")])
PARTITION_MEMBERS = 1 << 20


@dataclass(frozen=True)
class _Search:
    unit_list: UnitList
    threshold: float
    partitions: int


def find_near_duplicates(unit_list: UnitList, threshold: float, executor: Executor, advance: Advance) -> None:
    """Leaves each unit's near-duplicates in the list's folder. It advances by a unit's rows once they are linked."""
    units = unit_list.units
    members = sum(unit.rows for unit in units) * band_count(threshold)
    search = _Search(unit_list, threshold, max(math.ceil(members / PARTITION_MEMBERS), 1))
    list(executor.map(partial(_spill_buckets, search), range(len(units))))
    list(executor.map(partial(_pair_across_units, search), range(search.partitions)))
    for unit, _ in zip(units, executor.map(partial(_link_unit, search), range(len(units))), strict=True):
        advance(unit.rows)
    list(executor.map(_choose_drops_in_order, [search]))


def _spill_buckets(search: _Search, number: int) -> None:
    """Pairs a unit's rows among themselves, and spills those that rows of other units may be paired with.

    Those are a few of each bucket, so a million rows that are alike don't all go to one partition.
    """
    units = search.unit_list.units
    table = search.unit_list.signature_table()
    scan, start = table.unit(number), table.starts[number]
    rows, copies = _without_copies(scan, _clean_rows(scan, units[number]))
    pairs, members = [copies], []
    for keys in band_keys(scan.signatures, rows, search.threshold):
        buckets = Buckets.of(keys)
        later, earlier = buckets.pairs()
        pairs.append(pairs_of(rows[later], rows[earlier]))
        own = np.empty(len(rows), _MEMBER)
        own["key"], own["row"] = keys, rows + start
        members.append(np.delete(own, buckets.inner()))
    local = distinct_pairs(np.concatenate(pairs))
    pairs_of(local["row"] + start, local["earlier"] + start).tofile(search.unit_list.file("local", number))
    outer = np.concatenate(members)
    spill(
        search.unit_list.file("members", number), outer, buckets_of(outer["key"], search.partitions), search.partitions
    )


def _clean_rows(scan: UnitSignatures, unit: ScannedUnit) -> np.ndarray:
    """Returns the positions of the rows that are not contaminated."""
    if unit.contaminated is None:
        return np.arange(len(scan.keys))
    return np.flatnonzero(~np.isin(scan.keys, np.from_dlpack(open_scan(unit.contaminated)["key"])))


def _without_copies(scan: UnitSignatures, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Returns the rows that copy no earlier one, and a pair from each of the others to its original."""
    digests = scan.signatures.digests[rows]
    buckets = Buckets.of(digests)
    members, firsts = buckets.members, buckets.firsts()
    is_copy = (members != firsts) & (digests[members] == digests[firsts])
    return np.delete(rows, members[is_copy]), pairs_of(rows[members[is_copy]], rows[firsts[is_copy]])


def _pair_across_units(search: _Search, partition: int) -> None:
    units = search.unit_list.units
    table = search.unit_list.signature_table()
    files = (search.unit_list.file("members", number) for number in range(len(units)))
    members = gather(files, _MEMBER, partition, search.partitions)
    later, earlier = Buckets.of(members["key"]).pairs()
    pairs = pairs_of(members["row"][later], members["row"][earlier])
    own_units = table.units_of(pairs["row"])
    is_across = pairs["earlier"] < table.starts[own_units]
    spill(search.unit_list.file("pairs", partition), pairs[is_across], own_units[is_across], len(units))


def _link_unit(search: _Search, number: int) -> None:
    units = search.unit_list.units
    files = (search.unit_list.file("pairs", partition) for partition in range(search.partitions))
    across = distinct_pairs(gather(files, PAIR, number, len(units)))
    pairs = np.concatenate([across, np.fromfile(search.unit_list.file("local", number), PAIR)])
    links = find_links(pairs, search.unit_list.signature_table(), search.threshold)
    links.tofile(search.unit_list.file("links", number))


def _choose_drops_in_order(search: _Search) -> None:
    """Goes through the units in turn, since a row's fate rests on those before it."""
    units = search.unit_list.units
    table = search.unit_list.signature_table()
    matches = np.memmap(search.unit_list.folder / "matches", np.int64, "w+", shape=int(table.starts[-1]) + 1)
    for number in range(len(units)):
        links = np.fromfile(search.unit_list.file("links", number), LINK)
        dropped = choose_drops(links, np.asarray(matches), table, search.threshold)
        dropped.tofile(search.unit_list.file("dropped", number))
