"""CSV and TSV. Every cell stays the text that was typed."""

import csv
import io
import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import chain, islice, pairwise
from typing import Any

from sft_assets.core.errors import RowRejected, UserError
from sft_assets.core.notes import Note
from sft_assets.recipe.source import SourceSpec
from sft_assets.sources import units
from sft_assets.sources.files import CardOptions, DataFile, suffix_of
from sft_assets.sources.readers.lines import line_blocks
from sft_assets.sources.stream import BLOCK_BYTES, Stream
from sft_assets.sources.units import ROW_OVERHEAD, ParsedRows, Unit, bad_encoding, limit_junk, too_large

TITLE = Note(
    "csv_title",
    "line {subject} was taken as the header, and what is above it as a title",
    "header_line",
    "`header_line: {subject}` settles it.",
    unit="file",
)
SWALLOWED_ROWS = Note(
    "csv_quotes",
    "a quoted cell takes in what look like rows",
    "quotes",
    "If quotes are just text, set `quotes: false`.",
    unit="file",
)
_EXCEL_DELIMITER_LINE = re.compile(r'"?sep=."?')
_FAMILIAR_COLUMNS = {
    "text",
    "content",
    "messages",
    "conversations",
    "instruction",
    "prompt",
    "input",
    "output",
    "query",
}
_TITLE_LINES = 10
_UNDECODED = re.compile("[\udc80-\udcff]")

_Record = tuple[int, list[str]]  # the line that it starts on, and its cells


def csv_units(file: DataFile, stream: Stream, spec: SourceSpec, unit_bytes: int) -> Iterator[Unit]:
    csv.field_size_limit(max(csv.field_size_limit(), 2 * units.MAX_ROW_BYTES))
    head = stream.head.decode(errors="replace")
    delimiter, header_line = _sniff(file, head, spec)
    card = file.card or CardOptions()
    notes = [TITLE.about(str(header_line))] if not spec.header_line and _has_title(head, header_line) else []
    records = csv.reader(
        islice(_decoded_lines(stream), header_line - 1, None),
        delimiter=delimiter,
        strict=True,
        skipinitialspace=card.skipinitialspace
        or (card.has_header and _has_spaced_header(head, delimiter, header_line)),
        quotechar=card.quotechar,
        escapechar=card.escapechar,
        doublequote=card.doublequote,
        quoting=csv.QUOTE_MINIMAL if spec.quotes else csv.QUOTE_NONE,
    )
    try:
        first = next(filter(None, records), [])
        body: Iterator[list[str]] = records if card.has_header else chain([first], records)
        names = card.names or (first if card.has_header else map(str, range(len(first))))
        header = _column_names(file, list(names), header_line)
        if delimiter == "\t":
            body = _noting_swallowed_rows(body, notes)
        chosen = set(card.columns or ())
        kept = [name for number, name in enumerate(header) if name in chosen or number in chosen]
        for items, size in _parsed_rows(header, body, unit_bytes):
            items = list(limit_junk(file, items))
            if chosen:
                items = [_only_columns(item, kept) for item in items]
            yield ParsedRows(items, stream.stored_size(size), tuple(notes))
            notes.clear()
    except csv.Error as error:
        raise UserError(
            f"{file}, line {records.line_num + header_line - 1}: {error}. A quote before it is not closed or not "
            f"doubled, or the `delimiter` is not {delimiter!r}. If quotes are just text, set `quotes: false`."
        ) from None


def _has_title(head: str, header_line: int) -> bool:
    lines_above = (line.strip() for line in head.split("\n")[: header_line - 1])
    return any(line.strip(",;|\t") and not _EXCEL_DELIMITER_LINE.fullmatch(line) for line in lines_above)


def _decoded_lines(stream: Stream) -> Iterator[str]:
    """Yields the lines as text. Bad bytes are kept as surrogates, so that `_row` rejects only their row."""
    is_crlf = stream.head.partition(b"\n")[0].endswith(b"\r")
    for block in line_blocks(stream, BLOCK_BYTES):
        for line in block.lines():
            if is_crlf:
                line = line.replace(b"\r\n", b"\n")
            yield line.decode(errors="surrogateescape")


def _has_spaced_header(head: str, delimiter: str, header_line: int) -> bool:
    """Returns whether the header is typed as `a, b`, which says that the space belongs to the delimiter."""
    lines = head.split("\n")
    if header_line > len(lines):
        return False
    header = lines[header_line - 1]
    return 0 < header.count(delimiter) == header.count(f"{delimiter} ")


def _column_names(file: DataFile, cells: list[str], header_line: int) -> list[str]:
    names = [cell.strip() for cell in cells]
    for name, count in Counter(names).items():
        if name and count > 1:
            raise UserError(
                f"{file}, line {header_line}: two columns are named `{name}`. Rename one, or set `header_line`."
            )
    return names


def _noting_swallowed_rows(records: Iterator[list[str]], notes: list[Note]) -> Iterator[list[str]]:
    """Yields a TSV's records, and adds to `notes` at the first quoted cell that holds both a tab and a line break."""
    for cells in records:
        if any("\n" in cell and "\t" in cell for cell in cells):
            notes.append(SWALLOWED_ROWS)
            yield cells
            break
        yield cells
    yield from records


def _only_columns(item: Any, names: list[str]) -> Any:
    if isinstance(item, RowRejected):
        return item
    return {name: item[name] for name in names if name in item}


def _parsed_rows(header: list[str], records: Iterator[list[str]], unit_bytes: int) -> Iterator[tuple[list[Any], int]]:
    """Yields the rows of each unit, with the length of their text."""
    items: list[Any] = []
    size = 0
    fewest_cells = max((number for number, name in enumerate(header, 1) if name), default=0)
    for cells in records:
        # A lone `""` is a row with an empty cell, unlike a blank line or a line of delimiters.
        if "".join(cells).strip() or cells == [""]:
            items.append(_row(header, cells, fewest_cells))
        size += sum(map(len, cells)) + len(cells)
        if size + ROW_OVERHEAD * len(items) >= unit_bytes:
            yield items, size
            items, size = [], 0
    if items:
        yield items, size


def _row(header: list[str], cells: list[str], fewest_cells: int) -> Any:
    text = "".join(cells)
    if len(text) > units.MAX_ROW_BYTES:
        return too_large()
    if not text.isascii() and _UNDECODED.search(text):
        try:
            text.encode(errors="surrogateescape").decode()
        except UnicodeDecodeError as error:
            return bad_encoding(error)
    if len(cells) < fewest_cells or any(cells[len(header) :]):
        return RowRejected("bad_columns", f"{len(cells)} cells under {len(header)} columns: {text[:60]!r}")
    return {name: cell for name, cell in zip(header, cells, strict=False) if name or cell}


@dataclass(frozen=True, order=True)
class _Fit:
    """How well a delimiter makes a table of the first records. The fields are in order of importance."""

    has_known_header: bool
    is_regular: bool  # at least half of the records have the same width, of several cells
    records_of_width: int
    width: int  # the commonest number of cells


def _sniff(file: DataFile, head: str, spec: SourceSpec) -> tuple[str, int]:
    """Returns the delimiter and the line of the header, which may have a title above it."""
    usual = "\t,;|" if suffix_of(file.name) == ".tsv" else ",;\t|"
    candidates = spec.delimiter or (usual[0] if file.card and file.card.header_line else usual)
    named_columns = (spec.column, spec.prompt, spec.completion, *(spec.columns or ()))
    known = {name.lower() for name in named_columns if name} or _FAMILIAR_COLUMNS

    tables = {delimiter: _first_records(head, delimiter, spec.header_line) for delimiter in candidates}
    fits = {delimiter: _fit(table, known) for delimiter, table in tables.items()}
    best = max(fits, key=lambda delimiter: fits[delimiter])
    if fits[best].has_known_header or fits[best].is_regular:
        return best, spec.header_line or _find_header(tables[best], fits[best].width, known)

    # No delimiter makes a table, so the file has one column.
    default = candidates[0]
    for line, cells in tables[default][:2]:
        if _names_a_column(cells, known):
            return default, spec.header_line or line
    first_line = tables[best][0][0] if tables[best] else 1
    return default, spec.header_line or first_line


def _fit(table: list[_Record], known: set[str]) -> _Fit:
    widths = Counter(len(cells) for _, cells in table)
    width = max(widths, key=lambda width: (widths[width], width), default=0)
    return _Fit(
        has_known_header=any(len(cells) > 1 and _names_a_column(cells, known) for _, cells in table[:_TITLE_LINES]),
        is_regular=width > 1 and 2 * widths[width] >= len(table),
        records_of_width=widths[width],
        width=width,
    )


def _find_header(table: list[_Record], width: int, known: set[str]) -> int:
    """Returns the first line that names a known column or is full, so that no row of data is taken for the header.

    A full line is a title after all if a gap and a known header follow it.
    """
    for (line, cells), (next_line, next_cells) in pairwise([*table, (0, [])]):
        if len(cells) > 1 and _names_a_column(cells, known):
            return line
        is_full = len(cells) >= width and (bool(cells[width - 1]) or sum(map(bool, cells)) > 1)
        is_title = next_line > line + 1 and _names_a_column(next_cells, known)
        if is_full and not is_title:
            return line
    return 1


def _names_a_column(cells: list[str], known: set[str]) -> bool:
    return any(cell.strip().lower() in known for cell in cells)


def _first_records(head: str, delimiter: str, header_line: int | None) -> list[_Record]:
    """Returns the records among the first hundred that are not empty, from `header_line` on."""
    reader = csv.reader(io.StringIO(head, newline="\n"), delimiter=delimiter)
    records = []
    line = 1
    try:
        for cells in islice(reader, 100):
            if any(cells) and line >= (header_line or 1):
                records.append((line, cells))
            line = reader.line_num + 1
    except csv.Error:
        pass
    return records
