"""Refuse a key that names a column which no row has, and suggest the names that rows have in its place."""

from dataclasses import dataclass, field
from itertools import islice
from typing import Any

from sft_assets.core.column_names import plain_name
from sft_assets.core.errors import UserError, suggest
from sft_assets.kinds.look_ahead import LookAhead
from sft_assets.rows.columns import ABSENT, NamedColumn, as_columns, spelled_data

_MOST_NAMES = 1000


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
