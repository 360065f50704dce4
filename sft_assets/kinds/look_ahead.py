"""Read past a source's first rows, for rows that its rules keep and for columns that only some rows have."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import islice
from typing import Any

from sft_assets.core.column_names import plain_name
from sft_assets.core.errors import ROW_ERRORS, RowRejected, UserError, as_rejection, suggest
from sft_assets.core.notes import Finding, Note
from sft_assets.kinds.row_steps import RowSteps
from sft_assets.recipe.source import SourceSpec
from sft_assets.rows.columns import ABSENT, NamedColumn, as_columns, spelled_data
from sft_assets.rows.rules.base import RuleFailed
from sft_assets.sources.files import DataFile
from sft_assets.sources.readers import read_units
from sft_assets.sources.units import Blank, naming_file_in_errors

# Shared among the files, since which columns a row has depends mostly on its file.
MOST_BYTES, _MOST_FILES = 64 << 20, 256
_UNIT_BYTES = 1 << 18
_MOST_NAMES = 1000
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
        files = self.files if self.spec.limit else self.files[:: -(-len(self.files) // _MOST_FILES) or 1]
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


def ruled_rows(ahead: LookAhead, count: int) -> tuple[DataFile, list[Any]] | None:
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


@dataclass
class _Search:
    """A column that no row has had so far, and the names that rows had in its place."""

    column: NamedColumn
    depth: int = 0  # how many of its steps some row had
    neighbours: dict[str, None] = field(default_factory=dict)

    def is_found_in(self, row: dict[str, Any]) -> bool:
        path, owner = self.column.path, row
        for depth in range(len(path)):
            value = NamedColumn("", path[: depth + 1]).value_in(row)
            if value is ABSENT:
                self._missed(depth, spelled_data(owner))
                return False
            owner = value
        return True

    def _missed(self, depth: int, owner: Any) -> None:
        if depth > self.depth:
            self.depth, self.neighbours = depth, {}
        if depth == self.depth and isinstance(owner, dict) and len(self.neighbours) < _MOST_NAMES:
            self.neighbours |= dict.fromkeys(map(str, islice(owner, _MOST_NAMES)))

    def error(self, ahead: LookAhead) -> UserError:
        column, name = self.column, str(self.column.path[self.depth])
        is_variable = self.depth == 0 and column.key.endswith(("where", "_template"))
        choices = [own if own.isidentifier() or not is_variable else plain_name(own) for own in self.neighbours]
        rows = "no row" if ahead.is_whole else f"none of the {ahead.read:,} rows that were searched"
        sentences = [f"{rows} has the column `{column}`, which `{column.key}` names."]
        if is_variable and name.lower() == "null":
            sentences.append("Jinja's word for that is `none`.")
        elif choices:
            sentences.append(suggest(name, choices))
        if not ahead.is_whole or ahead.spec.subsets:
            sentences.append(f"If other rows have it, set `ignore_fields: [{name}]`.")
        return UserError(" ".join(sentences))


def require_columns(ahead: LookAhead) -> None:
    """Raises `UserError` if a key names a column that no row has, unless `ignore_fields` says that it may be so."""
    ignored = {name.lower() for name in ahead.spec.ignore_fields}
    searches = [
        _Search(column)
        for column in ahead.steps.columns
        if ignored.isdisjoint(str(step).lower() for step in column.path) and not _was_always_allowed(column)
    ]
    has_rows = False
    for _, _, row in ahead.transformed_rows() if searches else ():
        has_rows = True
        searches = [search for search in searches if not search.is_found_in(as_columns(row))]
        if not searches:
            return
    if has_rows:
        raise searches[0].error(ahead)


def _was_always_allowed(column: NamedColumn) -> bool:
    """Tells whether `text_template` has a default for a column. Recipes of release 0.1 may do that for any."""
    return column.key == "text_template" and column.is_guarded
