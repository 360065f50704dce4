"""Count the work of a template in steps, so that it is stopped at the same place on every machine.

A step is about what one name or operator of a template takes to evaluate. Whatever can make a value far larger than
its arguments is charged before it runs.
"""

import re
from collections.abc import Callable, ItemsView, Mapping, ValuesView
from contextvars import ContextVar
from typing import Any

from sft_assets.core.errors import RowRejected

MAX_TEMPLATE_STEPS = 50_000_000
MAX_OUTPUT_CHARACTERS = 2**27
MAX_INTEGER_BITS = 4096

CHARACTERS_PER_STEP = 16  # of new text
COPIED_PER_STEP = 512  # characters that are only copied or searched
STEPS_PER_ITEM = 8  # of a list or a mapping

_COLLECTIONS = (list, tuple, ItemsView, ValuesView)
_PERCENT_FIELD = re.compile(r"%(?:\([^()]*\))?([-+ #.*\d]*)")
_BRACE_FIELD = re.compile(r"\{[^{}:]*(:[^}]*)?")
_NUMBER = re.compile(r"\d{1,20}")


class Budget:
    """The steps that one rendering has left."""

    __slots__ = ("steps",)

    def __init__(self) -> None:
        self.steps = MAX_TEMPLATE_STEPS


# Unset while a template is compiled, so Jinja leaves a counted operation on constants for the rendering.
BUDGET: ContextVar[Budget] = ContextVar("budget")


def spend(steps: int) -> bool:
    """Takes steps from the rendering's budget and returns True. Raises `RowRejected` if it has too few."""
    budget = BUDGET.get()
    budget.steps -= steps
    if budget.steps < 0:
        raise RowRejected("too_large", f"the template took more than {MAX_TEMPLATE_STEPS:,} steps")
    return True


def check_length(characters: int) -> None:
    if characters > MAX_OUTPUT_CHARACTERS:
        raise RowRejected("too_large", f"the template wrote more than {MAX_OUTPUT_CHARACTERS:,} characters")


def check_bits(bits: int) -> None:
    if bits > MAX_INTEGER_BITS:
        raise RowRejected("too_large", f"the template made a number of more than {MAX_INTEGER_BITS:,} bits")


def spend_on_text(characters: int) -> None:
    """Pays for a new text of this length."""
    check_length(characters)
    spend(max(characters, 0) // CHARACTERS_PER_STEP)


def spend_on_reading(value: Any) -> Any:
    """Pays for copying or searching a value, and returns it."""
    if isinstance(value, str):
        if len(value) >= COPIED_PER_STEP:
            spend(len(value) // COPIED_PER_STEP)
    elif isinstance(value, (list, tuple)):
        spend(len(value) // STEPS_PER_ITEM)
    elif isinstance(value, range):
        spend(len(value))
    return value


def measure(value: Any) -> int:
    """Returns about how many characters a value has when it is written out, and pays for looking.

    A list may hold one text a million times, or hold a list twice that does the same.
    """
    if isinstance(value, (str, bytes)):
        return len(value)
    characters = 0
    pending = [[value]]
    while pending:
        items = pending.pop()
        spend(len(items) * STEPS_PER_ITEM)
        characters += len(items)
        for item in items:
            if isinstance(item, (str, bytes)):
                characters += len(item)
            elif isinstance(item, dict):
                pending.append([*item, *item.values()])
            elif isinstance(item, _COLLECTIONS):
                pending.append(list(item))
    return characters


def _width(value: Any) -> int:
    """Returns the length of a padding that is given as a number or as a text."""
    return abs(value) if isinstance(value, int) else len(value) if isinstance(value, str) else 0


def _padded(text: Any, width: Any = 0, *_: Any, **__: Any) -> int:
    return _width(width)


def _tabs_expanded(text: Any, tabsize: Any = 8) -> int:
    return int(text.count(b"\t" if isinstance(text, bytes) else "\t")) * _width(tabsize)


def _indented(text: Any, width: Any = 4, *_: Any, **__: Any) -> int:
    return (len(str(text).splitlines()) + 1) * _width(width)


def _wrapped(text: Any, width: Any = 79, break_long_words: Any = True, wrapstring: Any = "", *_: Any, **__: Any) -> int:
    return measure(text) * _width(wrapstring)


def _replaced(text: Any, old: Any, new: Any, count: Any = None) -> int:
    if not isinstance(text, bytes):
        text, old, new = str(text), str(old), str(new)
    if len(new) <= len(old):
        return 0
    return len(new) * (count if isinstance(count, int) and 0 <= count < len(text) else text.count(old))


def _translated(text: Any, table: Any) -> int:
    replacements = table.values() if isinstance(table, Mapping) else table
    return len(text) * max((len(each) for each in replacements if isinstance(each, str)), default=1)


def _joined_by_method(separator: Any, items: Any) -> int:
    return _joined_by_filter(items, separator)


def _joined_by_filter(items: Any, d: Any = "", attribute: Any = None) -> int:
    return len(items) * measure(d) if hasattr(items, "__len__") else 0


def _split(text: Any, sep: Any = None, maxsplit: Any = -1) -> int:
    pieces = text.count(sep) if isinstance(sep, str | bytes) else len(text) // 6
    spend((pieces if maxsplit < 0 else min(pieces, maxsplit)) * STEPS_PER_ITEM)
    return 0


def _grouped(items: Any, linecount: Any = 0, fill_with: Any = None, slices: Any = 0) -> int:
    return (_width(linecount) + _width(slices)) * (measure(fill_with) + STEPS_PER_ITEM * CHARACTERS_PER_STEP)


def _rounded(number: Any, precision: Any = 0, method: Any = None) -> int:
    check_bits(_width(precision) * 3)
    return 0


def _summed(items: Any, attribute: Any = None, start: Any = 0) -> int:
    return len(items) * measure(items) // COPIED_PER_STEP if isinstance(start, list | tuple) else 0


def _lorem_ipsum(_: Any, n: Any = 5, html: Any = True, min: Any = 20, max: Any = 100) -> int:
    return _width(n) * (_width(max) + 1) * 1000  # it picks each word at random, which is slow


def _as_json(value: Any, *options: Any, **named: Any) -> int:
    """Returns the most that an indent and separators add to JSON. No real template has either this wide."""
    widest = sum(_width(each) + measure(each) for each in (*options, *named.values()) if each)
    return measure(value) * widest if widest > 16 else 0


def _formatted(specs: list[str], values: tuple[Any, ...]) -> int:
    """Returns the most that the fields of a format string can write, given the spec of each."""
    widths = sum(int(number) for spec in specs for number in _NUMBER.findall(spec))
    given_widths = sum("*" in spec or "{" in spec for spec in specs)
    widest = max(map(_as_width, values), default=0) if given_widths else 0
    return widths + given_widths * widest + len(specs) * max(map(measure, values), default=0)


def _as_width(value: Any) -> int:
    if isinstance(value, str):
        return max(map(int, _NUMBER.findall(value)), default=0)
    return _width(value)


def percent_formatted(form: Any, /, *values: Any, **named: Any) -> int:
    return _formatted(_PERCENT_FIELD.findall(str(form)), (*values, *named.values()))


def _brace_formatted(form: Any, /, *values: Any, **named: Any) -> int:
    return _formatted(_BRACE_FIELD.findall(form), (*values, *named.values()))


# Each takes the arguments of a filter, or the owner and arguments of a method, and returns the characters that it adds.
Growth = Callable[..., int]
FILTER_GROWTH: dict[str, Growth] = {
    "batch": _grouped,
    "center": _padded,
    "format": percent_formatted,
    "indent": _indented,
    "join": _joined_by_filter,
    "replace": _replaced,
    "round": _rounded,
    "slice": _grouped,
    "sum": _summed,
    "tojson": _as_json,
    "wordwrap": _wrapped,
}
METHOD_GROWTH: dict[str, Growth] = {
    "center": _padded,
    "expandtabs": _tabs_expanded,
    "format": _brace_formatted,
    "format_map": lambda form, values: _brace_formatted(form, *values.values()),
    "generate_lorem_ipsum": _lorem_ipsum,
    "join": _joined_by_method,
    "ljust": _padded,
    "replace": _replaced,
    "rjust": _padded,
    "rsplit": _split,
    "split": _split,
    "splitlines": lambda text, keepends=False: _split(text, "\n" if isinstance(text, str) else b"\n"),
    "to_bytes": lambda number, length=1, *_, **__: _width(length),
    "translate": _translated,
    "zfill": _padded,
}
