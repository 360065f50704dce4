"""Read a benchmark's items: the texts that a dataset must not hold."""

from collections.abc import Iterator
from typing import Any

import msgspec

from sft_assets.core.errors import ROW_ERRORS, RowRejected, UserError, as_rejection
from sft_assets.core.notes import Finding, Note, merge_findings
from sft_assets.curation.decontamination.item_column import item_column, items_in
from sft_assets.curation.decontamination.ngram_index import MIN_WORDS, Item
from sft_assets.curation.words import words_of
from sft_assets.recipe.source import SourceSpec
from sft_assets.rows.dialects.fields import lower_keys
from sft_assets.sources.files import DataFile
from sft_assets.sources.readers import format_of, read_units
from sft_assets.sources.units import Blank, naming_file_in_errors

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


def read_benchmark(benchmark: str, files: list[DataFile], spec: SourceSpec) -> Items:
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
    numbered = list(_rows(file, spec, findings))
    rows = [row for _, row in numbered]
    _require_documents_key(file, rows, spec)
    column = item_column(file, rows, spec)
    for number, row in numbered:
        try:
            texts = items_in(row, column)
        except ROW_ERRORS as error:
            raise _unreadable(file, number, as_rejection(error)) from None
        yield from ((number, text) for text in texts)


def _rows(file: DataFile, spec: SourceSpec, findings: list[Finding]) -> Iterator[tuple[int, Any]]:
    number = 0
    is_nested = "." in (spec.column or "")
    for unit in read_units(file, spec, None if is_nested else spec.column):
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


def _require_documents_key(file: DataFile, rows: list[Any], spec: SourceSpec) -> None:
    """Raises `UserError` for a text file that may hold many items. Read as one, none of them would be found."""
    is_said = "documents" in spec.model_fields_set or (file.card and file.card.documents)
    if format_of(file, spec) == "text" and not is_said and any("\n" in row["text"].strip() for row in rows):
        raise UserError(f"{file} has several lines. Set `documents` to what is one item: line, paragraph or file.")


def _unreadable(file: DataFile, number: int, rejection: RowRejected) -> UserError:
    return UserError(f"{file}, row {number}, can't be read, so its copies would not be found: {rejection.detail}")
