"""Read an output back from its bytes, and compare it with the plan."""

import msgspec
import numpy as np

from sft_assets.core.batch import Batch
from sft_assets.core.errors import Damaged
from sft_assets.core.layouts import Parts
from sft_assets.core.ragged import offsets_of
from sft_assets.formats.base import BaseReader
from sft_assets.mixing.plan import Split


class ReadBack(msgspec.Struct, frozen=True):
    """What was found in the files."""

    examples: int = 0
    tokens: int = 0
    trained: int = 0
    problem: str | None = None

    def __add__(self, other: "ReadBack") -> "ReadBack":
        return ReadBack(
            self.examples + other.examples,
            self.tokens + other.tokens,
            self.trained + other.trained,
            self.problem or other.problem,
        )


def read_back(reader: BaseReader, split: Split, examples: range) -> ReadBack:
    """Reads these examples and returns their totals, up to the first that differs from the plan."""
    total = ReadBack()
    try:
        for part, planned in split.batches(examples):
            found = reader.read(part.start, part.stop)
            if problem := _difference(found, planned, split.rules.vocab_size, reader.keeps_first_mask):
                example, what = problem
                return total + ReadBack(problem=f"{split.name} example {part.start + example} has {what}")
            tokens = len(found.ids.values)
            trained = tokens if found.mask is None else int(np.count_nonzero(found.mask))
            total += ReadBack(len(part), tokens, trained)
    except Damaged as error:
        return total + ReadBack(problem=str(error).rstrip("."))
    return total


def _difference(found: Batch, planned: Batch, vocab_size: int, keeps_first_mask: bool) -> tuple[int, str] | None:
    """Returns the first example that differs from the plan and how it does, or None."""

    def first_example(wrong: np.ndarray) -> int:
        return int(planned.ids.rows_at(np.array([wrong.argmax()]))[0])

    if not np.array_equal(found.ids.offsets, planned.ids.offsets) or len(found.ids.values) != len(planned.ids.values):
        wrong = found.ids.lengths != planned.ids.lengths if len(found.ids) == len(planned.ids) else np.zeros(1)
        return int(wrong.argmax()), "another length than planned"
    ids = found.ids.values
    wrong = ids != planned.ids.values
    if wrong.any():
        return first_example(wrong), "other ids than its source row"
    if len(ids) and (ids.min() < 0 or ids.max() >= vocab_size):
        return first_example((ids < 0) | (ids >= vocab_size)), f"an id outside the vocabulary of {vocab_size:,}"
    if found.mask is not None or planned.mask is not None:
        expected = planned.full_mask
        if not keeps_first_mask:
            expected = expected.copy()
            expected[offsets_of(planned.full_sequences.values)[:-1]] = 0
        if len(found.full_mask) != len(expected):
            return 0, "a mask of another length than its ids"
        wrong = found.full_mask != expected
        if wrong.any():
            return first_example(wrong), "another mask than its segments give"
    if found.sequences is not None and not found.sequences.equals(planned.full_sequences):
        return 0, "other pack boundaries than planned, or one after it has"
    return _difference_of_parts(found.parts, planned.parts) if planned.parts else None


def _difference_of_parts(found: Parts | None, planned: Parts) -> tuple[int, str] | None:
    if found is None or found.layout != planned.layout:
        return 0, f"not the parts that {planned.layout.plural} have"
    wrong = (found.lengths != planned.lengths).any(axis=1)
    if wrong.any():
        return int(wrong.argmax()), "other bounds between its parts than planned"
    if not np.array_equal(found.labels, planned.labels):  # type: ignore[arg-type]
        return int(np.argmax(found.labels != planned.labels)), "another label than its source row"
    return None
