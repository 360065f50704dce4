"""Labelled texts to ids and segments, a group of bounded size at a time."""

from collections.abc import Sequence

import numpy as np

from sft_assets.chat.labels.align import LiteralParts, align
from sft_assets.chat.labels.labelled import LabelledText
from sft_assets.core.ragged import Ragged
from sft_assets.core.segments import SEGMENT
from sft_assets.tokenizer.text_encoder import TextEncoder

_ALIGNED_AT_ONCE = 2**21  # characters. Aligning takes some tens of bytes for each token, and is quicker in the cache.
_RUN_CHARACTERS = 16  # what a labelled run costs there, as against a character


class Aligner:
    """Encodes labelled texts in groups of bounded size."""

    def __init__(self, text_encoder: TextEncoder) -> None:
        self._text = text_encoder
        self._context_turns: list[Sequence[int]] = []
        self._texts: list[LabelledText] = []
        self._literal_parts: list[LiteralParts] = []
        self._characters = 0
        self._done: list[tuple[Ragged, Ragged]] = []

    def add(self, text: LabelledText, literal_parts: LiteralParts, context_turns: Sequence[int] = ()) -> None:
        """Adds a text, of which these turns are not trained."""
        if self._characters > _ALIGNED_AT_ONCE:
            self._align()
        self._context_turns.append(context_turns)
        self._texts.append(text)
        self._literal_parts.append(literal_parts)
        self._characters += sum(map(len, text.parts)) + _RUN_CHARACTERS * len(text.lengths)

    def finish(self) -> tuple[Ragged, Ragged]:
        """Returns the ids and the segments of all the texts."""
        self._align()
        if len(self._done) == 1:
            return self._done[0]
        ids, segments = zip(*self._done, strict=True)
        return Ragged.concatenate(ids, np.uint32), Ragged.concatenate(segments, SEGMENT)

    def _align(self) -> None:
        ids, segments = align(self._texts, self._literal_parts, self._text)
        _leave_context_untrained(self._context_turns, segments)
        self._done.append((ids, segments))
        self._context_turns, self._texts, self._literal_parts, self._characters = [], [], [], 0


def _leave_context_untrained(context_turns: list[Sequence[int]], segments: Ragged) -> None:
    for index, context in enumerate(context_turns):
        if context:
            own = segments[index]
            own["trained"][np.isin(own["turn"], context)] = False
