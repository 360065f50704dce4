"""Rendered text, cut into runs that each have a turn and a kind."""

import re
from collections.abc import Sequence

import msgspec
import numpy as np

from sft_assets.core.notes import Note
from sft_assets.core.segments import SegmentKind
from sft_assets.tokenizer.reference import Span

UNTRAINED = 0x80  # added to the label of a run of an answer that is only context


def pack_label(turn: int, kind: SegmentKind) -> int:
    """Packs a run's turn and kind into one number, so that a batch of labels is one array."""
    return turn << 8 | kind


def turn_of(label: int) -> int:
    return label >> 8


def unpack_labels(labels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Returns the turns and the kinds of packed labels."""
    return labels >> 8, labels & (UNTRAINED - 1)


class LabelledText(msgspec.Struct):
    parts: list[str]  # each is encoded on its own; a Jinja template gives one
    lengths: list[int]  # of the runs of the joined parts, in characters
    labels: list[int]  # of the same runs, from `pack_label`
    # For each part in which the row's text spells a special token: the spans that really are such tokens.
    controls: dict[int, list[Span]] = {}
    notes: tuple[Note, ...] = ()


def template_controls(text: str, row_spans: Sequence[Span], special_tokens: re.Pattern[str]) -> list[Span] | None:
    """Returns the spans of the special tokens that the template wrote, or None if it wrote them all.

    A token that touches one of `row_spans`, which are in order, was spelled by the row instead.
    """
    controls = []
    row_spells_one = False
    index = 0
    for match in special_tokens.finditer(text):
        while index < len(row_spans) and row_spans[index][1] <= match.start():
            index += 1
        if index < len(row_spans) and row_spans[index][0] < match.end():
            row_spells_one = True
        else:
            controls.append(match.span())
    return controls if row_spells_one else None
