"""Rows of different lengths in one flat array: the shape that tokens have at every stage."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import ArrayLike, DTypeLike


def offsets_of(lengths: ArrayLike) -> np.ndarray:
    """Returns where each row starts, and where the last stops: [3, 2] -> [0, 3, 5]."""
    lengths = np.asarray(lengths)
    offsets = np.zeros(len(lengths) + 1, np.int64)
    offsets[1:] = lengths
    return np.cumsum(offsets, out=offsets)


def positions_in(lengths: np.ndarray) -> np.ndarray:
    """Returns each value's position in its row: [3, 2] -> [0, 1, 2, 0, 1]."""
    offsets = offsets_of(lengths)
    return np.arange(offsets[-1]) - np.repeat(offsets[:-1], lengths)


def owners_of(lengths: np.ndarray) -> np.ndarray:
    """Returns each value's row: [3, 2] -> [0, 0, 0, 1, 1]."""
    return np.repeat(np.arange(len(lengths)), lengths)


def owners_at(offsets: np.ndarray, positions: ArrayLike) -> np.ndarray:
    """Returns the row that holds each position, given where the rows start: [0, 3, 5], [2, 3] -> [0, 1]."""
    return np.searchsorted(offsets, positions, side="right") - 1


def in_blocks(count: int, size: int = 1 << 20) -> Iterator[slice]:
    """Yields the slices in which to go through an array that may not fit in memory."""
    return (slice(start, min(start + size, count)) for start in range(0, count, size))


def run_starts(values: np.ndarray) -> np.ndarray:
    """Returns where each run of equal values starts: [7, 7, 4] -> [0, 2]."""
    opens = np.ones(len(values), bool)
    opens[1:] = values[1:] != values[:-1]
    return np.flatnonzero(opens)


def distinct(values: np.ndarray) -> np.ndarray:
    """Returns each value once, sorted. `np.unique` uses a hash table, which is far slower where most are distinct."""
    values = np.sort(values)
    return values.take(run_starts(values))


def are_among(values: np.ndarray, in_order: np.ndarray) -> np.ndarray:
    """Returns whether each value is in a sorted array."""
    if not len(in_order):
        return np.zeros(len(values), bool)
    return in_order.take(np.searchsorted(in_order, values), mode="clip") == values


def runs_of(values: np.ndarray) -> Iterator[tuple[int, slice]]:
    """Yields each run of equal numbers, as the number and its place: [7, 7, 4] -> (7, 0:2), (4, 2:3)."""
    for start, stop in pairwise([*run_starts(values).tolist(), len(values)]):
        yield int(values[start]), slice(start, stop)


def groups_of(numbers: np.ndarray) -> Iterator[tuple[int, np.ndarray]]:
    """Yields each distinct number, from the lowest, with its indexes: [7, 4, 7] -> (4, [1]), (7, [0, 2])."""
    numbers = numbers.astype(np.min_scalar_type(numbers.max(initial=0)))  # NumPy sorts up to 16 bits by radix
    order = np.argsort(numbers, kind="stable")
    for number, run in runs_of(numbers.take(order)):
        yield number, order[run]


@dataclass(frozen=True)
class Ragged:
    values: np.ndarray
    offsets: np.ndarray  # int64 [rows + 1], from 0 to len(values)

    @classmethod
    def from_rows(cls, rows: Sequence[Any], dtype: DTypeLike) -> "Ragged":
        values = np.concatenate(rows, dtype=dtype, casting="unsafe") if len(rows) else np.empty(0, dtype)
        lengths = np.fromiter(map(len, rows), np.int64, len(rows))
        return cls(values, offsets_of(lengths))

    @classmethod
    def from_arrow(cls, lists: pa.Array) -> "Ragged":
        offsets = lists.offsets.to_numpy().astype(np.int64, copy=False)
        if offsets[0]:  # a slice of a longer array
            offsets = offsets - offsets[0]
        return cls(lists.flatten().to_numpy(), offsets)

    @classmethod
    def concatenate(cls, parts: Sequence["Ragged"], dtype: DTypeLike) -> "Ragged":
        if len(parts) == 1:
            return cls(parts[0].values.astype(dtype), parts[0].offsets)
        values = cls.from_rows([part.values for part in parts], dtype).values
        lengths = cls.from_rows([part.lengths for part in parts], np.int64).values
        return cls(values, offsets_of(lengths))

    def __len__(self) -> int:
        return len(self.offsets) - 1

    def __getitem__(self, row: int) -> np.ndarray:
        return self.values[self.offsets.item(row) : self.offsets.item(row + 1)]

    def __iter__(self) -> Iterator[np.ndarray]:
        return (self.values[start:stop] for start, stop in pairwise(self.offsets.tolist()))

    @property
    def lengths(self) -> np.ndarray:
        return self.offsets[1:] - self.offsets[:-1]

    def equals(self, other: "Ragged") -> bool:
        return np.array_equal(self.offsets, other.offsets) and np.array_equal(self.values, other.values)

    def slice(self, start: int, stop: int) -> "Ragged":
        offsets = self.offsets[start : stop + 1]
        return Ragged(self.values[offsets[0] : offsets[-1]], offsets - offsets[0])

    def take(self, rows: np.ndarray) -> "Ragged":
        """Returns a copy of these rows, in this order."""
        lengths = self.offsets[rows + 1] - self.offsets[rows]
        picks = np.repeat(self.offsets[rows], lengths) + positions_in(lengths)
        return Ragged(self.values.take(picks), offsets_of(lengths))

    def replace(self, rows: dict[int, np.ndarray]) -> "Ragged":
        """Returns all the rows, with these in place of the ones at their indexes."""
        if not rows:
            return self
        return Ragged.from_rows([rows[i] if i in rows else self[i] for i in range(len(self))], self.values.dtype)

    def sums(self) -> np.ndarray:
        """Returns the sum of each row, as int64."""
        return np.diff(offsets_of(self.values)[self.offsets])

    def rows_at(self, positions: np.ndarray) -> np.ndarray:
        """Returns the distinct rows that hold these positions of `values`."""
        return np.unique(owners_at(self.offsets, positions))

    def to_arrow(self) -> pa.Array:
        return pa.LargeListArray.from_arrays(self.offsets, self.values)
