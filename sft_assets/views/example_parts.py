"""Divide a pair, a vote or a prompt into its parts, to show each by itself."""

from collections.abc import Sequence
from dataclasses import dataclass

from sft_assets.core.examples import Example
from sft_assets.tokenizer.decode import DecodedSegment


@dataclass(frozen=True)
class ShownPart:
    name: str
    title: str
    tokens: int
    decoded: list[DecodedSegment]


def shown_parts(example: Example, decoded: Sequence[DecodedSegment]) -> list[ShownPart]:
    """Divides an example's decoded segments among its parts. Chat and text are one part, without a name."""
    if not example.parts:
        return [ShownPart("", "", len(example.input_ids), list(decoded))]
    return [
        ShownPart(
            part.name,
            part.title(example.label),
            part.stop - part.start,
            [own for own in decoded if part.start <= own.segment.start < part.stop],
        )
        for part in example.parts
    ]
