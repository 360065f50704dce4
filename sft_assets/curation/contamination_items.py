"""A benchmark's files to its items: the texts that a dataset must not hold."""

from collections.abc import Iterator
from itertools import chain
from typing import Any

import msgspec

from sft_assets.core.errors import ROW_ERRORS, RowRejected, UserError, as_rejection, suggest
from sft_assets.core.notes import Finding, Note, merge_findings
from sft_assets.curation.contamination_index import MIN_WORDS, Item
from sft_assets.curation.words import words_of
from sft_assets.recipe.source import SourceSpec
from sft_assets.rows import dialects
from sft_assets.rows.dialects.fields import lower_keys
from sft_assets.rows.documents import DocumentReader
from sft_assets.sources.files import DataFile
from sft_assets.sources.readers import read_units
from sft_assets.sources.units import Blank, naming_file_in_errors

_USUAL_COLUMNS = ("text", "content")

NO_WORDS = Note(
    "empty_item",
    "the item has no words, so nothing can match it",
    advice="No key settles it: fill or remove those rows.",
)
SHORT = Note(
    "short_item",
    f"the item has under {MIN_WORDS} words, so it is found only as a whole turn or document",
    advice="No key changes that: so few words come together by chance.",
)


class Items(msgspec.Struct, frozen=True):
    items: list[Item]
    findings: list[Finding]


def read_items(benchmark: str, files: list[DataFile], spec: SourceSpec) -> Items:
    """Returns a benchmark's items. A row that can't be read is an error, since its copies would be trained on."""
    findings: list[Finding] = []
    read = [Item(benchmark, file.name, row, text) for file in files for row, text in _texts(file, spec, findings)]
    lengths = words_of([item.text for item in read]).lengths.tolist()
    for item, length in zip(read, lengths, strict=True):
        if length < MIN_WORDS:
            findings.append(Finding(SHORT if length else NO_WORDS, 1, item.file, item.row))
    if not any(lengths):
        lack = "no row has a word" if read else "there are no rows"
        raise UserError(f"the benchmark is empty: {lack} in {', '.join(map(str, files[:3]))}.")
    return Items([item for item, length in zip(read, lengths, strict=True) if length], merge_findings(findings))


def _texts(file: DataFile, spec: SourceSpec, findings: list[Finding]) -> Iterator[tuple[int, str]]:
    """Yields each item of a file with its row's number, and adds what the reader noticed to `findings`."""
    rows = list(_rows(file, spec, findings))
    column = _column(file, [row for _, row in rows], spec)
    documents = DocumentReader(spec, column)
    options = spec.chat_options
    for number, row in rows:
        try:
            if _is_conversation(row, column):
                turns = dialects.to_conversation(row, options).messages
                texts = [turn.content for turn in turns if turn.role == "user"] or [""]
            else:
                texts = documents.read(row)
        except ROW_ERRORS as error:
            raise _unreadable(file, number, as_rejection(error)) from None
        yield from ((number, text) for text in texts)


def _rows(file: DataFile, spec: SourceSpec, findings: list[Finding]) -> Iterator[tuple[int, Any]]:
    number = 0
    for unit in read_units(file, spec, spec.column):
        findings += [Finding(note, 1, file.name) for note in unit.notes]
        with naming_file_in_errors(file):
            rows = list(unit.rows())
        for row in rows:
            number += 1
            if isinstance(row, RowRejected):
                raise _unreadable(file, number, row)
            if row is not Blank:
                yield number, lower_keys(row) if isinstance(row, dict) else row
    file.require_unchanged()


def _column(file: DataFile, rows: list[Any], spec: SourceSpec) -> str | None:
    """Returns the column that holds the items, or None if the rows are strings or conversations as a whole."""
    objects = [row for row in rows if isinstance(row, dict)]
    columns = list(dict.fromkeys(chain.from_iterable(objects)))
    if not objects:
        return None
    if spec.column:
        if spec.column.lower() not in columns:
            hint = suggest(spec.column, columns)
            raise UserError(f"{file} has no column `{spec.column}`, which `column` names. {hint}")
        return spec.column.lower()
    if dialects.detect_dialect(objects[0], spec.chat_options):
        return None
    usual = [column for column in columns if column in _USUAL_COLUMNS or len(columns) == 1]
    if not usual:
        raise UserError(f"{file}: set `column` to the one that holds the items, of {', '.join(columns[:20])}.")
    return usual[0]


def _is_conversation(row: Any, column: str | None) -> bool:
    value = row.get(column) if column and isinstance(row, dict) else row
    is_messages = isinstance(value, list) and any(isinstance(entry, dict) for entry in value)
    return is_messages or (column is None and isinstance(row, dict))


def _unreadable(file: DataFile, number: int, rejection: RowRejected) -> UserError:
    return UserError(f"{file}, row {number}, can't be read, so its copies would not be found: {rejection.detail}")
