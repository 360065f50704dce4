"""The columns of a stored row, as the keys of a source name them."""

from collections.abc import Sequence
from typing import Any

from sft_assets.rows.dialects.fields import lower_keys
from sft_assets.rows.identity import stored_json


def as_columns(row: Any) -> dict[str, Any]:
    """Returns a stored row as an object. A bare list is its `messages`, and anything else its `text`."""
    if isinstance(row, dict):
        return row
    return {"messages" if isinstance(row, list) else "text": row}


def kept_values(row: Any, names: Sequence[str]) -> tuple[bytes | None, ...]:
    """Returns the value of each of these columns as JSON, or None where the row has none."""
    columns = as_columns(row)
    values = (columns[name] if name in columns else lower_keys(columns).get(name.strip().lower()) for name in names)
    return tuple(None if text == b"null" else text for text in map(stored_json, values))
