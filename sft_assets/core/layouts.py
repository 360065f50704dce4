"""Pairs, votes and prompts as examples: a prompt and then each answer, joined, with the length of each part."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np


@dataclass(frozen=True)
class Layout:
    """The parts that every example of a kind has."""

    kind: str
    plural: str  # what people call its examples
    answers: tuple[str, ...]
    has_label: bool = False

    @property
    def parts(self) -> tuple[str, ...]:
        return "prompt", *self.answers


PAIRS = Layout("preference", "pairs", ("chosen", "rejected"))
VOTES = Layout("unpaired", "votes", ("completion",), has_label=True)
PROMPTS = Layout("prompts", "prompts", ())
LAYOUTS = {layout.kind: layout for layout in (PAIRS, VOTES, PROMPTS)}

# Their examples are one sequence each, and have no layout.
SEQUENCE_KINDS = ("chat", "text")
ALL_KINDS = (*SEQUENCE_KINDS, *LAYOUTS)


class Part(NamedTuple):
    """Tokens `start` to `stop` of one example."""

    name: str
    start: int
    stop: int

    def title(self, label: bool | None) -> str:
        """Returns what people are shown above the part, in an example with this label."""
        if label is None or self.name == "prompt":
            return self.name
        return f"{self.name}, label {'true (good)' if label else 'false (bad)'}"


@dataclass(frozen=True)
class Parts:
    """How some examples divide into their parts."""

    layout: Layout
    lengths: np.ndarray  # int64 [examples, parts]
    labels: np.ndarray | None = None  # bool [examples]

    @property
    def starts(self) -> np.ndarray:
        """Where each part starts within its example: [examples, parts]."""
        return self.lengths.cumsum(axis=1) - self.lengths

    @property
    def sequence_lengths(self) -> np.ndarray:
        """The longest sequence that a model sees of each example: its prompt with its longer answer."""
        return self.lengths[:, 0] + self.lengths[:, 1:].max(axis=1, initial=0)

    def cut_to(self, max_length: int | None) -> "Parts":
        """Returns the parts with as much of each answer as fits after the prompt."""
        if max_length is None:
            return self
        prompt = self.lengths[:, :1]
        answers = np.minimum(self.lengths[:, 1:], np.maximum(max_length - prompt, 0))
        return replace(self, lengths=np.hstack([prompt, answers]))

    def of(self, example: int) -> tuple[Part, ...]:
        """Returns where each part of one example starts and stops."""
        stops = self.lengths[example].cumsum().tolist()
        return tuple(map(Part, self.layout.parts, [0, *stops], stops))

    def label_of(self, example: int) -> bool | None:
        return None if self.labels is None else bool(self.labels[example])

    def tokens_in(self, *names: str) -> np.ndarray:
        """Returns, for each token of all the examples, whether it is in one of these parts."""
        is_named = np.isin(self.layout.parts, names)
        return np.repeat(np.tile(is_named, len(self.lengths)), self.lengths.ravel())
