"""What a batch of rows becomes in tokenizing."""

from bisect import bisect_left
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from itertools import pairwise
from typing import TypeVar

import pyarrow as pa

from sft_assets.core.errors import RowRejected
from sft_assets.core.notes import Note
from sft_assets.core.ragged import Ragged

T = TypeVar("T")


@dataclass(frozen=True)
class EncodedRows:
    """The examples that a batch of rows gave, and the rows that gave none. A row may give several."""

    ids: Ragged  # [examples]
    segments: Ragged  # [examples]
    rows: list[int]  # [examples]: the index of its row in the batch, in order
    rejected: dict[int, RowRejected]  # by index in the batch
    notes: dict[int, Collection[Note]] = field(default_factory=dict)  # by index in the batch
    columns: pa.Table | None = None  # [examples]: what they carry besides tokens, if their kind has any such thing

    def split(self, bounds: list[int]) -> Iterator["EncodedRows"]:
        """Yields what each stretch of the batch gave, as if it had been a batch. `bounds` run from 0 to its length."""
        if len(bounds) == 2:
            yield self
            return
        by_stretch = zip(pairwise(bounds), _split(self.rejected, bounds), _split(self.notes, bounds), strict=True)
        for (start, stop), rejected, notes in by_stretch:
            first, end = bisect_left(self.rows, start), bisect_left(self.rows, stop)  # of the examples
            rows = [row - start for row in self.rows[first:end]]
            columns = None if self.columns is None else self.columns[first:end]
            yield EncodedRows(
                self.ids.slice(first, end), self.segments.slice(first, end), rows, rejected, notes, columns
            )


def _split(by_index: dict[int, T], bounds: list[int]) -> list[dict[int, T]]:
    """Returns the values of each stretch, by their indexes within it."""
    stretches: list[dict[int, T]] = [{} for _ in bounds[1:]]
    for index, value in by_index.items():
        stretch = bisect_left(bounds, index + 1) - 1
        stretches[stretch][index - bounds[stretch]] = value
    return stretches
