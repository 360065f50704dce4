"""Runs of consecutive examples: the portions in which tokens are written and read."""

from bisect import bisect_left
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from sft_assets.core.layouts import Layout, Parts
from sft_assets.core.ragged import Ragged, offsets_of

BATCH_TOKENS = 1 << 21


@dataclass(frozen=True)
class Batch:
    """Consecutive examples, as a format writes them and as it reads them back."""

    ids: Ragged
    mask: np.ndarray | None = None  # uint8, beside `ids.values`; None if everything is trained
    sequences: Ragged | None = None  # the lengths of the conversations in each example, if they are packed
    parts: Parts | None = None  # of pairs, votes and prompts

    @classmethod
    def of_parts(cls, layout: Layout, ids: Sequence[Ragged], labels: np.ndarray | None = None) -> "Batch":
        """Joins each example's prompt and answers. `ids` has them in the layout's order."""
        parts = Parts(layout, np.stack([own.lengths for own in ids], axis=1), labels)
        offsets = offsets_of(parts.lengths.sum(axis=1))
        types = {own.values.dtype for own in ids}  # another tool's columns may differ
        values = np.empty(offsets[-1], types.pop() if len(types) == 1 else np.int64)
        for name, own in zip(layout.parts, ids, strict=True):
            values[parts.tokens_in(name)] = own.values
        return cls(Ragged(values, offsets), parts.tokens_in(*layout.answers).view(np.uint8), parts=parts)

    def part(self, name: str) -> Ragged:
        """Returns the ids of one part of each example, such as `chosen`."""
        return self._only(name).ids

    def with_answer(self, name: str) -> "Batch":
        """Returns each prompt with one of its answers, as a plain sequence in which that answer is trained."""
        return self._only("prompt", name)

    def _only(self, *names: str) -> "Batch":
        assert self.parts is not None
        is_kept = self.parts.tokens_in(*names)
        lengths = self.parts.lengths[:, list(map(self.parts.layout.parts.index, names))].sum(axis=1)
        return Batch(Ragged(self.ids.values[is_kept], offsets_of(lengths)), self.full_mask[is_kept])

    @property
    def full_mask(self) -> np.ndarray:
        """The mask, or all ones if there is none."""
        return np.ones(len(self.ids.values), np.uint8) if self.mask is None else self.mask

    @property
    def full_sequences(self) -> Ragged:
        """The conversations' lengths, with one conversation an example if they aren't packed."""
        if self.sequences is None:
            return Ragged(self.ids.lengths, np.arange(len(self.ids) + 1))
        return self.sequences


def cut_by_tokens(token_offsets: np.ndarray, examples: range, tokens: int) -> list[range]:
    """Cuts `examples` into runs with about this many tokens each."""
    first, last = int(token_offsets[examples.start]), int(token_offsets[examples.stop])
    targets = range(first + tokens, last, tokens)
    # `bisect` and not `searchsorted`, which would copy this strided view of a mapped file.
    cuts = {bisect_left(token_offsets, target, examples.start, examples.stop) for target in targets}
    bounds = sorted({examples.start, *cuts, examples.stop})
    return [range(start, stop) for start, stop in pairwise(bounds)]
