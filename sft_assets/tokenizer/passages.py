"""An example as text, segment by segment, for people to look at."""

import re
import textwrap
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from sft_assets.examples import Example
from sft_assets.segments import Segment
from sft_assets.tokenizer.reference import Reference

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


@dataclass(frozen=True)
class Passage:
    segment: Segment
    text: str


def passages(example: Example, reference: Reference, most_characters: int | None = None) -> list[Passage]:
    segments = example.segments or (Segment(0, len(example.input_ids), 0, "text", True),)
    return [
        Passage(segment, shorten(_decode(example.input_ids, segment, reference, most_characters), most_characters))
        for segment in segments
    ]


def _decode(ids: np.ndarray, segment: Segment, reference: Reference, most_characters: int | None) -> str:
    start, stop = segment.start, segment.stop
    if most_characters and stop - start > 2 * most_characters:
        return reference.decode(ids[start : start + most_characters]) + reference.decode(
            ids[stop - most_characters : stop]
        )
    # With the token before it, since a SentencePiece decoder drops the first space of whatever it is given.
    before = reference.decode(ids[max(start - 1, 0) : start])
    text = reference.decode(ids[max(start - 1, 0) : stop])
    return text[len(before) :] if text.startswith(before) else reference.decode(ids[start:stop])


def shorten(text: str, most_characters: int | None) -> str:
    if most_characters is None or len(text) <= most_characters:
        return text
    return f"{text[: most_characters * 3 // 4]} […] {text[-most_characters // 4 :]}"


def marked_lines(shown: Sequence[Passage], width: int, figures: str = "") -> list[tuple[str, Passage, str]]:
    """Wrapped lines of text, each behind a label with `+` if it is trained: plain to see without colour."""
    lines = []
    for passage in shown:
        name = f"{passage.segment.kind:<11}{figures}"
        texts = printable(passage.text).replace("\n", "↵\n").removesuffix("\n").split("\n")
        room = max(width - len(name) - 5, 20)
        wrapped = (part for text in texts for part in textwrap.wrap(text, room, drop_whitespace=False) or [""])
        for number, text in enumerate(wrapped):
            lines.append(
                (f"{'+' if passage.segment.trained else ' '} {' ' * len(name) if number else name} │ ", passage, text)
            )
    return lines


def printable(text: str) -> str:
    """With the characters that could drive a terminal, or reorder a line, spelled out."""
    return _CONTROL.sub(lambda match: match[0].encode("unicode_escape").decode(), text)
