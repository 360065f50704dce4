"""Users' text made safe to show, and segments laid out as lines."""

import re
import textwrap
from collections.abc import Iterator, Sequence

from sft_assets.tokenizer.decode import DecodedSegment

# One palette for the terminal, the report and the UI.
COLOURS = {
    "markup": "#8b949e",
    "system": "#a371f7",
    "user": "#388bfd",
    "tool_result": "#1b9aaa",
    "assistant": "#2ea043",
    "reasoning": "#bf8700",
    "tool_call": "#db61a2",
    "end_of_turn": "#f85149",
    "text": "#2ea043",
}
_CONTROL = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")


def marked_lines(
    shown: Sequence[DecodedSegment], width: int, figures: str = ""
) -> list[tuple[str, DecodedSegment, str]]:
    """Returns the label, the segment and the text of each wrapped line.

    A trained line's label starts with `+`, so that it is plain to see without colour.
    """
    lines = []
    for part in shown:
        mark = "+" if part.segment.trained else " "
        name = f"{part.segment.kind:<11}{figures}"
        room = max(width - len(name) - 5, 20)
        for text in _wrap(part.text, room):
            lines.append((f"{mark} {name} │ ", part, text))
            name = " " * len(name)  # only a segment's first line is named
    return lines


def _wrap(text: str, width: int) -> Iterator[str]:
    """Yields the text as lines of at most `width`, with its own line breaks shown as `↵`."""
    visible = printable(text).replace("\n", "↵\n")
    for line in visible.removesuffix("\n").split("\n"):
        yield from textwrap.wrap(line, width, drop_whitespace=False) or [""]


def one_line(text: str) -> str:
    """Returns a text that is safe to show, with its line breaks as `↵`."""
    return printable(text).replace("\n", "↵")


def printable(text: str) -> str:
    """Escapes the characters that could drive a terminal or reorder a line."""
    return _CONTROL.sub(lambda match: match[0].encode("unicode_escape").decode(), text)
