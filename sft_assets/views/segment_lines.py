"""Lay out an example's segments as labelled lines, for the terminal and the Dagster UI."""

import textwrap
from collections.abc import Iterator, Sequence

from sft_assets.tokenizer.decode import DecodedSegment
from sft_assets.views.escaping import printable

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
