"""The parts of a pair, a vote or a prompt: how a shard stores their lengths, and how `max_length` cuts them.

An example is stored as its prompt and then each answer. `max_length` bounds the prompt together with each answer. A
prompt is never cut, since its answers would then answer something else.
"""

import numpy as np
import pyarrow as pa

from sft_assets.core.dataset_rules import Rules
from sft_assets.core.layouts import Layout, Parts
from sft_assets.core.ragged import Ragged
from sft_assets.core.segments import windows
from sft_assets.kinds.base import Fate, Fit, StoredExamples


def part_columns(parts: Parts) -> pa.Table:
    """Returns the columns in which a shard stores parts: the length of each but the last, and any label."""
    lengths = parts.lengths.T.astype(np.uint32, order="C")
    columns = {f"{name}_length": own for name, own in zip(parts.layout.parts[:-1], lengths, strict=False)}
    return pa.table(columns if parts.labels is None else columns | {"label": parts.labels})


def stored_parts(layout: Layout, lengths: np.ndarray, columns: pa.StructArray | None) -> Parts:
    """Returns the parts of a shard's examples, given their whole lengths and their `part_columns`."""

    def numbers(name: str) -> np.ndarray:
        assert columns is not None
        return np.from_dlpack(columns.field(name).cast(pa.int64()))

    known = [numbers(f"{name}_length") for name in layout.parts[:-1]]
    last = lengths.astype(np.int64) - sum(known)
    labels = numbers("label") != 0 if layout.has_label else None
    return Parts(layout, np.stack([*known, last], axis=1), labels)


def fit_answers(layout: Layout, stored: StoredExamples, rules: Rules) -> Fit:
    """Leaves out each example that is too long, or under `overlong: truncate` cuts its answers."""
    whole = stored_parts(layout, stored.ids.lengths, stored.columns)
    kept = whole.cut_to(rules.max_length)
    answers = kept.lengths[:, 1:]
    overlong = whole.sequence_lengths > (rules.max_length or 2**32)
    can_be_cut = answers.any(axis=1) & (rules.overlong == "truncate")
    fates = np.where(overlong, np.where(can_be_cut, Fate.cut, Fate.too_long), Fate.whole)

    kept_ids, starts = {}, whole.starts
    for entry in np.flatnonzero(fates == Fate.cut).tolist():
        spans = zip(starts[entry], kept.lengths[entry], strict=True)
        parts = [stored.ids[entry][start : start + length] for start, length in spans]
        if len(parts) == 3 and np.array_equal(parts[1], parts[2]):
            fates[entry] = Fate.identical_pair
        else:
            kept_ids[entry] = np.concatenate(parts)
    checksums = _checksums(kept) * (fates == Fate.cut)  # a stored hash covers the columns already
    return Fit(kept.lengths.sum(axis=1), answers.sum(axis=1), checksums, fates, kept_ids)


def cut_segments(stored: Ragged, whole: Parts, max_length: int | None) -> Ragged:
    """Returns the segments of what is kept of each example."""
    count, starts = len(whole.layout.parts), whole.starts.ravel()
    repeated = stored.take(np.repeat(np.arange(len(stored)), count))
    kept = windows(repeated, starts, starts + whole.cut_to(max_length).lengths.ravel())
    return Ragged(kept.values, kept.offsets[::count])


def _checksums(kept: Parts) -> np.ndarray:
    """Returns a number for each example that tells where its parts end, and what its label is."""
    checksums = np.zeros(len(kept.lengths), np.uint32) if kept.labels is None else kept.labels.astype(np.uint32)
    for lengths in kept.lengths.T:
        checksums = checksums * np.uint32(0x9E3779B1) + lengths.astype(np.uint32)
    return checksums
