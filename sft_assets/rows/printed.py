"""Data as Python and NumPy print it, which is how pandas and `datasets` write a list into a CSV's cell."""

import ast
import re
import warnings
from typing import Any

# An unclosed one runs to the end, so that no text is scanned twice.
STRING_LITERAL = r"""'(?:[^'\\]|\\.)*+'?|"(?:[^"\\]|\\.)*+"?"""
_NUMPY_SYNTAX = re.compile(
    rf"""
    (?P<end>{STRING_LITERAL}|[\]}})]) (?P<gap>\s++(?=[\[{{'"]|array\())?  # of an entry, where no comma may follow
    | \barray(?=\() | ,\s*+dtype=\w++
    """,
    re.VERBOSE | re.DOTALL,
)


def parse_printed(text: str) -> Any:
    """Returns the value that a text spells: `['a' 'b']` has two entries. It raises what `ast.literal_eval` does."""
    with warnings.catch_warnings(action="ignore"):
        return ast.literal_eval(_NUMPY_SYNTAX.sub(_as_python, text.strip()))


def _as_python(match: re.Match[str]) -> str:
    return (match["end"] or "") + ("," if match["gap"] else "")
