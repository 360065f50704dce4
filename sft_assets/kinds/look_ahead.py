"""Read past a source's first rows, to find some that its rules keep, and to try its `transform`."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice
from typing import Any

from sft_assets.core.errors import ROW_ERRORS, RowRejected, UserError, as_rejection
from sft_assets.core.notes import Finding, Note
from sft_assets.kinds.row_steps import RowSteps
from sft_assets.recipe.source import SourceSpec
from sft_assets.rows.columns import as_columns
from sft_assets.rows.rules.base import RuleFailed
from sft_assets.sources.files import DataFile
from sft_assets.sources.readers import read_units
from sft_assets.sources.units import Blank, naming_file_in_errors

# Shared among the files, since which columns a row has depends mostly on its file.
MOST_BYTES, _MOST_FILES = 64 << 20, 256
_UNIT_BYTES = 1 << 18
_ROWS_TRIED_TWICE = 20

_UNSTEADY = Note(
    "unsteady_transform",
    "`transform` gave two results for one row, so the data depends on the run and on the number of workers",
    "transform",
    "Keep no state between rows. Use the dataset's `dedup` for copies, and `random.Random(str(row))` for chance.",
    unit="source",
)
_NEIGHBOUR = Note(
    "transform_import",
    "`transform` imports {subject} from beside its file, and a change there won't be noticed",
    "transform",
    "Move that code into its file.",
    unit="source",
)


@dataclass
class LookAhead:
    """A bounded pass over a source's rows."""

    files: list[DataFile]
    spec: SourceSpec
    steps: RowSteps
    read: int = 0  # stored rows, in the latest pass
    is_whole: bool = True  # that pass skipped nothing

    def stored_rows(self) -> Iterator[tuple[DataFile, int, Any]]:
        """Yields each row that can be parsed, with its file and its number there."""
        every = 1 if self.spec.limit else max(math.ceil(len(self.files) / _MOST_FILES), 1)
        files = self.files[::every]
        self.read, self.is_whole = 0, len(files) == len(self.files)
        bytes_left = MOST_BYTES
        for index, file in enumerate(files):
            share = bytes_left if self.spec.limit else bytes_left // (len(files) - index)
            bytes_left -= min(file.size, share)
            for number, item in enumerate(self._items(file, share), 1):
                self.read += item is not Blank
                if item is not Blank and not isinstance(item, RowRejected):
                    yield file, number, item
                if self.read == self.spec.limit:
                    self.is_whole = False
                    return

    def transformed_rows(self) -> Iterator[tuple[DataFile, int, Any]]:
        for file, number, row in self.stored_rows():
            yield from ((file, number, own) for own in self.transformed(file, number, row))

    def transformed(self, file: DataFile, number: int, row: Any) -> list[Any]:
        try:
            outcome = self.steps.transform and self.steps.transform.apply(as_columns(row))
        except RuleFailed as failure:
            raise failure.in_file(file, number) from None
        except ROW_ERRORS:
            return []
        return outcome.value if outcome else [row]

    def _items(self, file: DataFile, size: int) -> Iterator[Any]:
        for unit in read_units(file, self.spec, None, _UNIT_BYTES):
            if size < 0:
                self.is_whole = False
                return
            size -= unit.size
            with naming_file_in_errors(file):
                yield from unit.rows()


def doubts_about_transform(ahead: LookAhead) -> list[Finding]:
    """Returns a finding for each thing, besides its file and the row, that `transform` is seen to depend on."""
    if ahead.steps.transform is None:
        return []
    unsteady = [] if _gives_the_same_twice(ahead) else [Finding(_UNSTEADY)]
    return unsteady + [Finding(_NEIGHBOUR.about(name)) for name in ahead.steps.transform.neighbours]


def _gives_the_same_twice(ahead: LookAhead) -> bool:
    rows = islice(ahead.stored_rows(), _ROWS_TRIED_TWICE)
    return all(repr(ahead.transformed(*row)) == repr(ahead.transformed(*row)) for row in rows)


def rows_after_rules(ahead: LookAhead, count: int) -> tuple[DataFile, list[Any]] | None:
    """Returns the first rows that the source's rules keep, as a kind will see them, and the first one's file.

    If `where` keeps none, it returns those that `where` was given. If `transform` leaves none, it returns None.
    """
    kept: list[tuple[DataFile, Any]] = []
    left_out: list[tuple[DataFile, Any]] = []
    failure = None
    for seen, (file, number, row) in enumerate(ahead.transformed_rows(), 1):
        ruled, is_kept = _after_rules(row, ahead.steps)
        if isinstance(ruled, RowRejected):
            failure = failure or UserError(f"its rules fail on every row. The first is {file}, row {number}: {ruled}")
        elif is_kept or len(left_out) < count:
            (kept if is_kept else left_out).append((file, ruled))
        if len(kept) >= count or (kept and seen >= 10 * count):
            break
    if found := kept or left_out:
        return found[0][0], [row for _, row in found]
    if failure:
        raise failure
    return None


def _after_rules(row: Any, steps: RowSteps) -> tuple[Any, bool]:
    """Returns a row after the rules over its columns, or its rejection, and whether the filters keep it."""
    is_kept = True
    try:
        for rule in steps.rules:
            if outcome := rule.apply(as_columns(row)):
                row, is_kept = outcome.value, is_kept and not outcome.left_out
    except ROW_ERRORS as error:
        return as_rejection(error), False
    return row, is_kept
