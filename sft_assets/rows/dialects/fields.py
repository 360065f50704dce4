"""Read the fields of a row, whichever way they were stored."""

import json
from typing import Any

import msgspec

from sft_assets.core.errors import RowRejected
from sft_assets.rows.printed import parse_printed

Row = dict[str, Any]  # with lower-case keys

MESSAGE_COLUMNS = ("messages", "conversations", "conversation", "chat", "dialogue")


def lower_keys(row: dict[Any, Any]) -> Row:
    """Returns the row with its keys stripped and in lower case."""
    lowered = {str(key).strip().lower(): value for key, value in row.items()}
    if len(lowered) < len(row):  # both `Text` and `text`: the exact spelling wins
        lowered.update({key: row[key] for key in lowered if key in row})
    return lowered


def first_present(row: Row, *keys: str) -> Any:
    """Returns the value of the first of these keys that isn't missing or None."""
    for key in keys:
        if (value := row.get(key)) is not None:
            return value
    return None


def first_filled(row: Row, *keys: str) -> Any:
    """Returns what `first_present` does, unless that is blank and a later key holds text or a list."""
    first = first_present(row, *keys)
    if first is None or not _is_blank(first):
        return first
    later = (value for value in map(row.get, keys) if isinstance(value, str | list) and not _is_blank(value))
    return next(later, first)


def _is_blank(value: Any) -> bool:
    return not value.strip() if isinstance(value, str) else value == []


def from_json(value: Any, what: str, reason: str = "bad_field") -> Any:
    """Decodes a value that was stored as a JSON string, and returns any other as it is. A blank string is None."""
    if not isinstance(value, str):
        return value
    try:
        return msgspec.json.decode(value) if value.strip() else None
    except (ValueError, RecursionError) as error:
        raise RowRejected(reason, f"{what} is not valid JSON ({error}): {value[:80]!r}") from None


def from_json_or_python(value: Any, what: str, reason: str = "bad_field") -> Any:
    """Decodes as `from_json` does, and also data as Python or NumPy prints it."""
    try:
        return from_json(value, what, reason)
    except RowRejected as rejection:
        try:
            return msgspec.json.decode(json.dumps(parse_printed(value)))
        except (SyntaxError, ValueError, TypeError, RecursionError, MemoryError):
            raise rejection from None


def as_json_text(value: Any) -> str:
    """Returns a string as it is, "" for None, and anything else as JSON."""
    if value is None:
        return ""
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def as_text(value: Any, what: str) -> str:
    """Returns a field as text: "" if it is missing, and digits if a spreadsheet made a number of it."""
    if isinstance(value, str):
        return value
    if value is None or value != value:  # pandas writes a missing value as NaN
        return ""
    if isinstance(value, int | float) and not isinstance(value, bool):
        return str(value)
    raise RowRejected("bad_field", f"{what} should be text, not {value!r:.60}")


def is_false(value: Any) -> bool:
    return value == 0 or (isinstance(value, str) and value.strip().lower() in ("false", "0"))


def without(fields: dict[str, Any], *keys: str) -> dict[str, Any]:
    return {key: value for key, value in fields.items() if key not in keys}
