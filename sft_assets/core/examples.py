"""One training example, as the public interface hands it out."""

from dataclasses import dataclass

import numpy as np

from sft_assets.core.layouts import Part
from sft_assets.core.segments import Segment, describe, loss_mask


@dataclass(frozen=True)
class Origin:
    """Tokens `start` to `stop` of an example came from this row."""

    start: int
    stop: int
    source: str
    file: str
    row: int  # from 1; the line, in JSON Lines


@dataclass(frozen=True, eq=False)
class Example:
    """A sequence of tokens. Of a pair, a vote or a prompt it is the `parts` joined, which no model should be given."""

    input_ids: np.ndarray  # without padding
    loss_mask: np.ndarray  # uint8, unshifted: 1 where the token is a target
    segments: tuple[Segment, ...] = ()  # for chat
    origins: tuple[Origin, ...] = ()  # for a built dataset; several, if the example is packed or a chunk
    parts: tuple[Part, ...] = ()  # the prompt, and then each answer
    label: bool | None = None  # of a vote: true if its completion is good

    @classmethod
    def from_segments(cls, input_ids: np.ndarray, segments: np.ndarray) -> "Example":
        return cls(input_ids, loss_mask(segments), describe(segments))

    @property
    def prompt_ids(self) -> np.ndarray:
        return self._ids_of("prompt")

    @property
    def chosen_ids(self) -> np.ndarray:
        return self._ids_of("chosen")

    @property
    def rejected_ids(self) -> np.ndarray:
        return self._ids_of("rejected")

    @property
    def completion_ids(self) -> np.ndarray:
        return self._ids_of("completion")

    def _ids_of(self, name: str) -> np.ndarray:
        for part in self.parts:
            if part.name == name:
                return self.input_ids[part.start : part.stop]
        own = ", ".join(f"{part.name}_ids" for part in self.parts) or "input_ids"
        raise AttributeError(f"this example has no {name}_ids, only {own}")
