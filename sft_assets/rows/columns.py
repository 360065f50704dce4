"""The columns of a stored row, as the keys of a source name them."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from sft_assets.core.column_names import plain_name
from sft_assets.core.errors import RowRejected
from sft_assets.core.notes import UNUSED_COLUMN, Note
from sft_assets.rows.dialects.fields import from_json_or_python

ABSENT: Any = object()  # in place of a value, where a row has no such key
EACH = "[]"  # in a path: any of a list's entries


@dataclass(frozen=True)
class NamedColumn:
    """A column that a key of the source names, or a value inside one, such as `meta.score`."""

    key: str
    path: tuple[str | int, ...]
    is_guarded: bool = False  # the key asks whether a row has it

    def __str__(self) -> str:
        first, *rest = self.path
        steps = (f"[{step}]" if isinstance(step, int) else f".{step}" for step in rest)
        return str(first) + "".join(steps).replace(f".{EACH}", EACH)

    def value_in(self, row: dict[str, Any]) -> Any:
        return _value_at(column_of(row, str(self.path[0])), self.path[1:])


def _value_at(value: Any, steps: tuple[str | int, ...]) -> Any:
    """Returns what some steps lead to, or `ABSENT`. Of `EACH` entry it takes the first in which they lead anywhere."""
    if not steps:
        return value
    if steps[0] != EACH:
        return _value_at(child_of(value, steps[0]), steps[1:])
    entries = spelled_data(value)
    found = (_value_at(entry, steps[1:]) for entry in (entries if isinstance(entries, list) else ()))
    return next((own for own in found if own is not ABSENT), ABSENT)


def as_columns(row: Any) -> dict[str, Any]:
    """Returns a stored row as an object. A bare list is its `messages`, and anything else its `text`."""
    if isinstance(row, dict):
        return row
    return {"messages" if isinstance(row, list) else "text": row}


def column_of(row: dict[str, Any], name: str) -> Any:
    """Returns the value of the column with this name, or with one that differs in case and punctuation, or `ABSENT`."""
    if name in row:
        return row[name]
    wanted = plain_name(name)
    return next((value for column, value in row.items() if plain_name(column) == wanted), ABSENT)


def child_of(value: Any, key: Any) -> Any:
    """Returns what a value holds under a key or an index, or `ABSENT`. It may hold it as JSON, as a CSV's cell does."""
    value = spelled_data(value)
    if isinstance(value, dict):
        return value.get(key, ABSENT)
    if isinstance(value, list | str):
        return value[key] if isinstance(key, int) and -len(value) <= key < len(value) else ABSENT
    return getattr(value, key, ABSENT) if isinstance(key, str) and value is not ABSENT else ABSENT  # a date's `year`


def spelled_data(value: Any) -> Any:
    """Returns the object or the list that a string spells, and any other value as it is."""
    if isinstance(value, str) and value.startswith(("{", "[")) and value.endswith(("}", "]")):
        with suppress(RowRejected):
            return from_json_or_python(value, "")
    return value


def is_null(value: Any) -> bool:
    return value is None or value is ABSENT or (type(value) is float and value != value)  # pandas writes NaN


def calls_unused(note: Note, columns: Sequence[NamedColumn]) -> bool:
    """Tells whether a note says of one of these columns that it is not used."""
    if note.topic != UNUSED_COLUMN.topic:
        return False
    names = plain_name(note.subject), plain_name(note.subject.partition(".")[0])
    return any(plain_name(column.path[0]) in names for column in columns)
