"""The faults that `verify` looks for in examples, such as a doubled BOS or an untrained stop token."""

from collections.abc import Iterator

import numpy as np

from sft_assets.checks.vocabulary import Vocabulary
from sft_assets.core.batch import Batch
from sft_assets.core.errors import Damaged
from sft_assets.core.layouts import Parts
from sft_assets.core.ragged import Ragged, offsets_of


def faults_of(batch: Batch, vocab_size: int | None, vocabulary: Vocabulary | None) -> Iterator[tuple[str, np.ndarray]]:
    """Yields each kind of fault, with the examples that have it."""
    ids, mask = batch.ids, batch.mask
    values = ids.values.astype(np.int64, copy=False)

    def examples_with(is_faulty: np.ndarray) -> np.ndarray:
        return ids.rows_at(np.flatnonzero(is_faulty))

    outside = f"outside the vocabulary of {vocab_size:,}" if vocab_size else "below zero"
    yield f"have an id {outside}", examples_with((values < 0) | (values >= (vocab_size or 2**62)))
    yield "are empty", np.flatnonzero(ids.lengths == 0)
    if mask is not None:
        if len(mask) != len(values):
            raise Damaged("A mask has another length than its ids.")
        yield "have a mask that is neither 0 nor 1", examples_with((mask != 0) & (mask != 1))
    if batch.parts:
        yield from _faults_of_parts(batch, batch.parts, vocabulary)
    elif mask is not None:
        trained_counts = Ragged(mask != 0, ids.offsets).sums()
        yield "have nothing trained", np.flatnonzero((trained_counts == 0) & (ids.lengths > 0))
    if vocabulary is None:
        return
    lengths = batch.full_sequences.values
    starts = offsets_of(lengths)[:-1]
    if vocabulary.bos_id is not None:
        yield "start with BOS twice", ids.rows_at(_double_bos(values, starts[lengths > 1], vocabulary.bos_id))
    if mask is not None:
        missed = _untrained_stops(np.isin(values, vocabulary.stop_ids), mask != 0)
        missed[starts[lengths > 0]] = False  # the token before belongs to another sequence
        yield "don't train the stop token after an answer", examples_with(missed)


def _faults_of_parts(batch: Batch, parts: Parts, vocabulary: Vocabulary | None) -> Iterator[tuple[str, np.ndarray]]:
    """Yields each kind of fault that only a pair, a vote or a prompt can have, with the examples that have it."""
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


def _double_bos(ids: np.ndarray, starts: np.ndarray, bos_id: int) -> np.ndarray:
    """Returns those of `starts` at which two BOS tokens stand."""
    return starts[(ids[starts] == bos_id) & (ids[starts + 1] == bos_id)]


def _untrained_stops(is_stop: np.ndarray, is_trained: np.ndarray) -> np.ndarray:
    """Marks each stop token that is not trained, straight after a trained token that is no stop itself."""
    # The arguments and the result are [tokens].
    follows_answer = is_trained[:-1] & ~is_stop[:-1]
    return np.append(False, is_stop[1:] & ~is_trained[1:] & follows_answer)
