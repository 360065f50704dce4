"""Pair the written rows of two builds by id, in flat memory: each bucket of ids is paired by itself."""

from collections.abc import Iterator
from dataclasses import dataclass
from enum import IntEnum
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

import numpy as np

from sft_assets.core.ragged import in_blocks, positions_in, run_starts
from sft_assets.core.spill import buckets_of, gather, spill
from sft_assets.core.splitmix import splitmix
from sft_assets.published.row_table import RowFate

BUCKET_ROWS = 1 << 20
SAMPLES = 3  # of each change
# A written row, with its position in its table.
_ENTRY = np.dtype([("id", "u8"), ("content", "u8"), ("position", "i8"), ("source", "u4"), ("fate", "u1")])


class Change(IntEnum):
    same = 0
    added = 1
    removed = 2
    retokenized = 3
    moved = 4


# Each round pairs the rows that are left, if they agree in these fields. So a row's copies pair off most alike first.
_ROUNDS = (
    (Change.same, ("content", "fate", "source")),
    (Change.same, ("content", "fate")),
    (Change.retokenized, ("fate", "source")),
    (Change.retokenized, ("fate",)),
    (Change.moved, ()),
)


@dataclass(frozen=True)
class Table:
    rows: np.ndarray  # of ROW
    source_of_file: np.ndarray  # numbered alike in both tables


class Drawn(NamedTuple):
    """A row that changed, by its position in each table that has it."""

    change: Change
    old: int | None
    new: int | None


@dataclass(frozen=True)
class Pairing:
    counts: np.ndarray  # [sources, changes]; by a row's new source, if it has one
    samples: list[Drawn]


class _Changed(NamedTuple):
    """Rows that changed in one way."""

    change: Change
    entries: np.ndarray  # as they are now; or as they were, if they were removed
    partners: np.ndarray | None = None  # their positions in the old table, if both have them

    def draw(self, count: int) -> Iterator[Drawn]:
        """Yields those with the lowest ids, which is a fair draw and the same each time."""
        for index in np.argsort(self.entries["id"], kind="stable")[:count]:
            position = int(self.entries["position"][index])
            if self.change == Change.removed:
                yield Drawn(self.change, position, None)
            else:
                yield Drawn(self.change, None if self.partners is None else int(self.partners[index]), position)


def pair_rows(old: Table, new: Table, sources: int, scratch: Path | None = None) -> Pairing:
    counts, samples = np.zeros((sources, len(Change)), np.int64), list[Drawn]()
    with TemporaryDirectory(prefix="sft-assets-", dir=scratch) as folder:
        for changed in _changes(old, new, Path(folder)):
            wanted = SAMPLES - counts[:, changed.change].sum()
            if wanted > 0 and changed.change != Change.same:
                samples += changed.draw(wanted)
            counts[:, changed.change] += np.bincount(changed.entries["source"], minlength=sources)
    return Pairing(counts, sorted(samples))


def _changes(old: Table, new: Table, folder: Path) -> Iterator[_Changed]:
    blocks = list(in_blocks(max(len(old.rows), len(new.rows)), BUCKET_ROWS))
    count = len(blocks)
    for number, block in enumerate(blocks):
        before, after = _entries(old, block), _entries(new, block)
        # Most rebuilds leave most rows where they were, and those need no sorting.
        unmoved = _are_alike(before, after)
        yield _Changed(Change.same, after[: len(unmoved)].compress(unmoved))
        for side, entries in (("old", before), ("new", after)):
            is_left = entries["fate"] <= RowFate.val
            is_left[: len(unmoved)] &= ~unmoved
            left = entries.compress(is_left)
            spill(folder / f"{side}{number}", left, buckets_of(left["id"], count), count)
    for bucket in range(count):
        before, after = (
            gather((folder / f"{side}{number}" for number in range(count)), _ENTRY, bucket, count)
            for side in ("old", "new")
        )
        yield from _changes_in_bucket(before, after)


def _entries(table: Table, block: slice) -> np.ndarray:
    rows = table.rows[block]
    entries = np.empty(len(rows), _ENTRY)
    for name in ("id", "content", "fate"):
        entries[name] = rows[name]
    entries["position"] = np.arange(block.start, block.start + len(rows))
    entries["source"] = table.source_of_file[rows["file"]]
    return entries


def _are_alike(before: np.ndarray, after: np.ndarray) -> np.ndarray:
    """Returns, for each position that both have, whether both wrote the same row there."""
    before, after = before[: len(after)], after[: len(before)]
    are_equal = [before[name] == after[name] for name in ("id", "content", "fate", "source")]
    return np.logical_and.reduce([*are_equal, after["fate"] <= RowFate.val])


def _changes_in_bucket(before: np.ndarray, after: np.ndarray) -> Iterator[_Changed]:
    for change, fields in _ROUNDS:
        if len(before) and len(after):
            olds, news = _pairs(_keys(before, fields), _keys(after, fields))
            yield _Changed(change, after.take(news), before["position"][olds])
            before, after = _without(before, olds), _without(after, news)
    yield _Changed(Change.removed, before)
    yield _Changed(Change.added, after)


def _without(entries: np.ndarray, indexes: np.ndarray) -> np.ndarray:
    stays = np.ones(len(entries), bool)
    stays[indexes] = False
    return entries.compress(stays)


def _keys(entries: np.ndarray, fields: tuple[str, ...]) -> np.ndarray:
    keys = entries["id"].copy()
    for name in fields:
        keys = splitmix(keys) + entries[name]
    return keys


def _pairs(olds: np.ndarray, news: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Returns the indexes of equal keys, side by side. A key's third copy on one side needs a third on the other."""
    old_order, new_order = np.argsort(olds), np.argsort(news)
    olds, news = olds[old_order], news[new_order]
    copy_numbers = positions_in(np.diff(run_starts(olds), append=len(olds)))
    partners = np.searchsorted(news, olds) + copy_numbers
    is_paired = (partners < len(news)) & (news.take(partners, mode="clip") == olds)
    return old_order[is_paired], new_order[partners[is_paired]]
