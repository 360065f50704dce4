"""Make users' text safe to show."""

import re

_CONTROL = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")


def one_line(text: str) -> str:
    """Returns a text that is safe to show, with its line breaks as `↵`."""
    return printable(text).replace("\n", "↵")


def printable(text: str) -> str:
    """Escapes the characters that could drive a terminal or reorder a line."""
    return _CONTROL.sub(lambda match: match[0].encode("unicode_escape").decode(), text)
