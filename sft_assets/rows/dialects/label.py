"""The column that marks a row as a bad example, as KTO's data has."""

from typing import Any

from sft_assets.core.errors import RowRejected
from sft_assets.core.notes import Note
from sft_assets.recipe.source import ChatOptions
from sft_assets.rows.dialects.fields import Row, without

_LABEL_ZERO = Note(
    "label_zero",
    "`label` is 0, which may mark a bad answer, and the row is trained",
    "label",
    "Set `label: label` to leave such rows out, or `label: null` to ignore the column. "
    "For KTO, `kind: unpaired` keeps every row with its label.",
)
_GOOD, _BAD = ("true", "1", "1.0"), ("false", "0", "0.0")


def read_label(row: Row, options: ChatOptions) -> tuple[Row, tuple[Note, ...]]:
    """Rejects a row that is marked as bad. Returns any other, less its label if that was read, and any doubt."""
    if options.label is None or (options.label == "auto" and "label" not in row):
        return row, ()
    if options.label == "auto":
        label = _spelling(row["label"])
        if label == "false":
            raise RowRejected("marked_bad", "`label` is false, which marks a bad answer")
        if label != "true":  # it may as well be the number of a class
            return row, (_LABEL_ZERO,) if label in _BAD else ()
        return without(row, "label"), ()

    rest, is_good = read_vote(row, options)
    if not is_good:
        column = options.label.lower()
        raise RowRejected("marked_bad", f"`{column}` is {_spelling(row[column])}, which marks a bad answer")
    return rest, ()


def read_vote(row: Row, options: ChatOptions) -> tuple[Row, bool]:
    """Returns the row less its label, and whether that calls the answer good."""
    column = vote_column(row, options)
    label = _spelling(row.get(column))
    if label not in _GOOD and label not in _BAD:
        raise RowRejected("bad_field", f"`{column}` should be true, false, 1 or 0, not {row.get(column)!r:.60}")
    return without(row, column), label in _GOOD


def vote_column(row: Row, options: ChatOptions) -> str:
    """Returns the column that the source names, or `label`, or else LLaMA-Factory's `kto_tag` if the row has that."""
    if options.label not in (None, "auto"):
        return str(options.label).lower()
    return "kto_tag" if "kto_tag" in row and "label" not in row else "label"


def _spelling(value: Any) -> str:
    return str(value).strip().lower()
