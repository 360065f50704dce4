"""The columns that a source of text leaves unused, in whichever file or row they first come."""

from collections.abc import Iterable
from typing import Any

from sft_assets.core.notes import UNUSED_COLUMN, Finding, Note, unused_columns
from sft_assets.recipe.source import SourceSpec
from sft_assets.sources.raw import Shape

PROMPT_COLUMNS = ("prompt", "question", "instruction", "query", "input", "problem")
_TURN_COLUMNS = (*PROMPT_COLUMNS, "completion", "response", "answer", "output")
_TEXT_ALONE = Note(
    "text_alone",
    "the text is trained alone, without {subject} beside it",
    "column",
    "If that is meant, name the text with `column`. If not, name a `prompt` and a `completion`.",
    unit="source",
)


def notes_of_columns(rows: list[Any], spec: SourceSpec, shape: Shape) -> list[Note]:
    """Returns a note for each column of these stored rows that is not their text, if the source is of text."""
    if shape.kind != "text" or shape.tokenized or spec.transform:
        return []
    names = set().union(*filter(dict.__instancecheck__, rows))  # every row passes here, so the loop stays in C
    used = {name.lower() for name in spec.columns or [shape.column] if name}
    return list(map(UNUSED_COLUMN.about, sorted({str(name).strip().lower() for name in names} - used)))


def doubts_about_columns(findings: Iterable[Finding], spec: SourceSpec, shape: Shape) -> list[Finding]:
    """Returns a finding for each unused column that is named like a prompt or an answer, if no key chose the text."""
    if shape.kind != "text" or not shape.column or spec.column or spec.kind or spec.dialect == "text":
        return []
    return [Finding(_TEXT_ALONE.about(name)) for name in unused_columns(findings) if name in _TURN_COLUMNS]
