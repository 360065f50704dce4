"""What can be wrong with a pair or a vote that can't be with a plain sequence."""

from collections.abc import Iterator

import numpy as np

from sft_assets.checks.vocabulary import Vocabulary
from sft_assets.core.batch import Batch
from sft_assets.core.layouts import Parts
from sft_assets.core.ragged import Ragged


def faults_of_parts(batch: Batch, parts: Parts, vocabulary: Vocabulary | None) -> Iterator[tuple[str, np.ndarray]]:
    """Yields each kind of fault, with the examples that have it."""
    for name, lengths in zip(parts.layout.parts, parts.lengths.T, strict=True):
        yield f"have empty `{name}_ids`", np.flatnonzero(lengths == 0)
    answers = {name: batch.part(name) for name in parts.layout.answers}
    if len(answers) == 2:
        yield "have the same ids on both sides", _equal_rows(*answers.values())
    if vocabulary is None:
        return
    for name, ids in answers.items():
        rows = np.flatnonzero(ids.lengths > 1)
        firsts, stops = ids.offsets[rows], ids.offsets[rows + 1]
        last, before_last = ids.values[stops - 1], ids.values[stops - 2]
        if vocabulary.bos_id is not None:
            yield f"have a BOS at the start of `{name}_ids`", rows[ids.values[firsts] == vocabulary.bos_id]
        is_doubled = (last == before_last) & np.isin(last, vocabulary.stop_ids)
        yield f"have the stop token twice at the end of `{name}_ids`", rows[is_doubled]


def _equal_rows(first: Ragged, second: Ragged) -> np.ndarray:
    rows = np.flatnonzero(first.lengths == second.lengths)
    first, second = first.take(rows), second.take(rows)
    return rows[Ragged(first.values != second.values, first.offsets).sums() == 0]
