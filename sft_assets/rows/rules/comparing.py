"""How `where` compares. A CSV holds only text, so "3" is a number when it is compared with one. So is "true"."""

import datetime
import operator
import re
from decimal import Decimal
from typing import Any

import jinja2

from sft_assets.rows.columns import spelled_data

_NUMBER = re.compile(r"[+-]?(\d{1,100}\.?\d{0,100}|\.\d{1,100})([eE][+-]?\d{1,3})?", re.ASCII)
_FLAGS = {"true": True, "false": False}
_LONGEST_SPELLING = 256
_ORDERS = {"gt": operator.gt, "gteq": operator.ge, "lt": operator.lt, "lteq": operator.le}


def compare(left: Any, how: str, right: Any) -> bool:
    """Compares as Jinja's operator of this name does. Null equals only null, and is neither more nor less."""
    if how in ("in", "notin"):
        return _contains(right, left) == (how == "in")
    left, right = _comparable(left, right), _comparable(right, left)
    if how in ("eq", "ne"):
        return bool(left == right) == (how == "eq")
    if left is None or right is None:
        return False
    try:
        return _ORDERS[how](left, right)
    except TypeError:
        raise TypeError(f"can't tell which is larger, {left!r:.40} or {right!r:.40}") from None


def is_missing(value: Any) -> bool:
    """Tells whether a value is null or an empty text, which is a CSV's only way to write null."""
    return isinstance(value, jinja2.Undefined | None) or value == ""


def is_true(value: Any) -> bool:
    return bool(_spelled(value) if isinstance(value, str) else value)


def unless_false(value: Any) -> Any:
    """Returns a value as it is, unless it is a text that spells false or 0."""
    return _spelled(value) if isinstance(value, str) and value and not is_true(value) else value


def as_number(value: Any) -> Any:
    """Returns the number that a text spells, and any other value as it is."""
    if not (isinstance(value, str) and len(value) < _LONGEST_SPELLING and _NUMBER.fullmatch(text := value.strip())):
        return value
    return int(text) if text.lstrip("+-").isdigit() else float(text)


def _spelled(text: str) -> Any:
    """Returns the number or the flag that a text spells, None for an empty one, or else the text."""
    if len(text) >= _LONGEST_SPELLING:
        return text
    return _FLAGS.get(text.strip().lower(), as_number(text)) if text else None


def _comparable(value: Any, other: Any) -> Any:
    """Returns a value in the form in which it can be compared with another."""
    if isinstance(value, str):
        return _spelled(value) if isinstance(other, int | float | Decimal) else value
    if isinstance(value, jinja2.Undefined):
        return None
    if isinstance(value, Decimal):
        return float(value)
    return value.isoformat() if isinstance(value, datetime.date) else value


def _contains(container: Any, item: Any) -> bool:
    if isinstance(container, str):
        if isinstance(item, str):
            return item in container
        container = spelled_data(container)
    if isinstance(container, str):
        return not isinstance(item, jinja2.Undefined | None) and str(item) in container
    return container is not None and any(compare(item, "eq", member) for member in container)
