"""Cutting a prompt and its answers to `max_length`, which bounds the prompt together with each answer.

An example is stored as its prompt and then each answer. A prompt is never cut, since its answers would then answer
something else.
"""

from typing import NamedTuple

import numpy as np
import pyarrow as pa

from sft_assets.core.ragged import Ragged
from sft_assets.core.rules import Rules
from sft_assets.core.segments import windows
from sft_assets.kinds.base import Fate, Fit, StoredExamples

_LENGTH_COLUMNS = ("prompt_length", "chosen_length")  # of each part but the last, as far as a kind has them


class Parts(NamedTuple):
    """The prompt and then each answer, within their stored example. Both arrays are [examples, parts]."""

    starts: np.ndarray
    lengths: np.ndarray

    @classmethod
    def of(cls, lengths: np.ndarray, columns: pa.StructArray | None) -> "Parts":
        """Returns the whole parts of a shard's examples, which have these lengths and columns."""
        known = _numbers(columns, _LENGTH_COLUMNS)
        own = np.stack([*known, lengths.astype(np.int64) - sum(known)], axis=1)
        return cls(np.cumsum(own, axis=1) - own, own)

    @property
    def sequence_lengths(self) -> np.ndarray:
        """The prompt with its longest answer: [examples]."""
        return np.asarray(self.lengths[:, 0] + self.lengths[:, 1:].max(axis=1, initial=0))

    def cut_to(self, max_length: int | None) -> "Parts":
        """Returns the parts with as much of each answer as fits after the prompt."""
        if max_length is None:
            return self
        prompt = self.lengths[:, :1]
        answers = np.minimum(self.lengths[:, 1:], np.maximum(max_length - prompt, 0))
        return Parts(self.starts, np.hstack([prompt, answers]))

    def tokens(self, ids: Ragged, entry: int) -> list[np.ndarray]:
        """Returns each part's ids, of one example."""
        own = ids[entry]
        return [own[start:][:length] for start, length in zip(self.starts[entry], self.lengths[entry], strict=True)]

    def segments(self, stored: Ragged) -> Ragged:
        """Returns each example's segments that lie within its parts."""
        count = self.lengths.shape[1]
        repeated = stored.take(np.repeat(np.arange(len(stored)), count))
        kept = windows(repeated, self.starts.ravel(), (self.starts + self.lengths).ravel())
        return Ragged(kept.values, kept.offsets[::count])


def fit_answers(stored: StoredExamples, rules: Rules) -> Fit:
    """Leaves out each example that is too long, or under `overlong: truncate` cuts its answers."""
    whole = Parts.of(stored.ids.lengths, stored.columns)
    kept = whole.cut_to(rules.max_length)
    answers = kept.lengths[:, 1:]
    overlong = whole.sequence_lengths > (rules.max_length or 2**32)
    can_be_cut = answers.any(axis=1) & (rules.overlong == "truncate")
    fates = np.where(overlong, np.where(can_be_cut, Fate.cut, Fate.too_long), Fate.whole)

    kept_ids = {}
    for entry in np.flatnonzero(fates == Fate.cut).tolist():
        parts = kept.tokens(stored.ids, entry)
        if len(parts) == 3 and np.array_equal(parts[1], parts[2]):
            fates[entry] = Fate.identical_pair
        else:
            kept_ids[entry] = np.concatenate(parts)
    checksums = _checksums(kept, stored.columns) * (fates == Fate.cut)  # a stored hash covers the columns already
    return Fit(kept.lengths.sum(axis=1), answers.sum(axis=1), checksums, fates, kept_ids)


def _checksums(kept: Parts, columns: pa.StructArray | None) -> np.ndarray:
    """Returns a number for each example that tells where its parts end, and what its label is."""
    checksums = np.zeros(len(kept.lengths), np.uint32)
    for numbers in (*kept.lengths.T, *_numbers(columns, ("label",))):
        checksums = checksums * np.uint32(0x9E3779B1) + numbers.astype(np.uint32)
    return checksums


def _numbers(columns: pa.StructArray | None, names: tuple[str, ...]) -> list[np.ndarray]:
    """Returns those of these columns that a shard has."""
    if columns is None:
        return []
    return [np.from_dlpack(columns.field(name).cast(pa.int64())) for name in names if name in columns.type.names]
