"""A few of the rows that changed between two builds, described for people."""

from dataclasses import dataclass

import numpy as np

from sft_assets.core.errors import Damaged
from sft_assets.core.ragged import in_blocks
from sft_assets.core.shortening import first_difference, shortened
from sft_assets.published.row_table import ROW_TABLE, RowFate
from sft_assets.questions.dataset_texts import texts_of
from sft_assets.questions.diff import Diff
from sft_assets.questions.published_folder import Published
from sft_assets.questions.row_pairing import Change
from sft_assets.questions.search import excerpt_of
from sft_assets.questions.token_texts import TokenTexts
from sft_assets.questions.trace import record_at, trace

_OPENING = 100  # characters


@dataclass(frozen=True)
class Sample:
    change: str
    source: str  # these three are of the new build, unless the row was removed
    file: str
    row: int
    text: str  # its first question, or its start
    detail: list[str]


class _Build:
    def __init__(self, dataset: Published) -> None:
        self.dataset = dataset
        self.texts = texts_of(dataset)

    def first_piece(self, record: np.void) -> tuple[str, int]:
        """Returns the split of a written row, and its first piece there."""
        split = RowFate(record["fate"]).name
        index = self.dataset.indexes.get(split)
        pieces = next(index.pieces_from(int(record["file"]), int(record["row"])), None) if index else None
        if pieces is None:
            raise Damaged(f"{self.dataset.folder / ROW_TABLE} puts a row in the {split} split that is not there.")
        return split, int(pieces[0])


def samples_of(diff: Diff, old: Published, new: Published) -> list[Sample]:
    before, after = _Build(old), _Build(new)
    samples = []
    for change, was, now in diff.drawn:
        side, record = (before, was) if now is None else (after, now)
        assert record is not None
        if was is None or now is None:
            detail = [] if diff.lacks else _why_absent(side.dataset, record, new if now is None else old, change)
        elif change == Change.moved:
            detail = [f"{RowFate(was['fate']).name} → {RowFate(now['fate']).name}"]
        else:
            detail = _how_tokens_differ(before, was, after, now)
        text = shortened(side.texts.opening(*side.first_piece(record)).strip(), _OPENING)
        source, file = side.dataset.files[int(record["file"])]
        samples.append(Sample(change.name, source, file, int(record["row"]), text, detail))
    return samples


def _why_absent(holder: Published, record: np.void, other: Published, change: Change) -> list[str]:
    """Returns what the other build did with a row that only `holder` wrote, if it read it at all."""
    found = _unwritten(holder, record, other)
    if found is None:
        return []
    traced = trace(other, int(found["file"]), int(found["row"]))
    when = "is now" if change == Change.removed else "was"
    subject = "it " if traced.id else f"row {traced.row} of that file "  # which may be another, if the file was edited
    return [f"{subject}{when} {traced.fate}, {traced.reason}: {traced.detail}"]


def _unwritten(holder: Published, record: np.void, other: Published) -> np.void | None:
    """Finds a row among those that `other` left out: by its id, or by its origin if it got no id there."""
    rows, file = other.rows, holder.files[record["file"]]
    assert rows is not None
    in_place = record_at(rows, other.files.index(file), int(record["row"])) if file in other.files else None
    if in_place is not None and in_place["fate"] > RowFate.val and in_place["id"] == record["id"]:
        return in_place
    for block in in_blocks(len(rows)):
        found = np.flatnonzero((rows["id"][block] == record["id"]) & (rows["fate"][block] > RowFate.val))
        if len(found):
            return rows[block.start + found[0]]
    return in_place if in_place is not None and not in_place["id"] else None


def _how_tokens_differ(before: _Build, was: np.void, after: _Build, now: np.void) -> list[str]:
    """Compares a row's first piece in two builds, if both have tokens and neither cuts documents apart."""
    seen = []
    for side, record in ((before, was), (after, now)):
        if not (isinstance(side.texts, TokenTexts) and side.dataset.manifest.has_whole_rows):
            return []
        place = side.first_piece(record)
        piece = side.texts.piece(*place)
        seen.append(("".join(side.texts.stretches(*place)), len(piece.ids.values), int(piece.full_mask.sum())))
    (old_text, old_tokens, old_trained), (new_text, new_tokens, new_trained) = seen
    figures = f"tokens {old_tokens:,} → {new_tokens:,}, trained {old_trained:,} → {new_trained:,}"
    if old_text == new_text:
        return [f"{figures}; the same text"]
    alike = first_difference(old_text, new_text)
    shown = [excerpt_of(text, alike, alike, context=40) for text in (old_text, new_text)]
    return [figures, *(f"{name} {own.before}{own.after}" for name, own in zip(("old:", "new:"), shown, strict=True))]
