"""CSV and TSV. Every cell stays the text that was typed."""

import csv
import re
from collections import Counter
from collections.abc import Iterator
from itertools import chain, islice
from typing import Any

from sft_assets.core.errors import RowRejected, UserError
from sft_assets.core.notes import Note
from sft_assets.recipe.source import SourceSpec
from sft_assets.sources import units
from sft_assets.sources.files import CardOptions, DataFile
from sft_assets.sources.readers.delimited_layout import find_layout, has_spaced_header, has_title, may_be_data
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
LONE_HEADER = Note(
    "csv_header",
    "the first line was taken as the name of the only column, and not as a row",
    "column",
    "If it is a row, add a line above it that says `text`. If it is the name, give that as `column`.",
    unit="file",
)
REPEATED_HEADER = Note(
    "csv_repeated_header",
    "the header comes again among the rows, as where files were joined, and is skipped there",
    advice="No key settles it: remove those lines.",
    unit="file",
)
SWALLOWED_ROWS = Note(
    "csv_quotes",
    "a quoted cell takes in what look like rows",
    "quotes",
    "If quotes are just text, set `quotes: false`.",
    unit="file",
)
_UNDECODED = re.compile("[\udc80-\udcff]")


def csv_units(file: DataFile, stream: Stream, spec: SourceSpec, unit_bytes: int) -> Iterator[Unit]:
    csv.field_size_limit(max(csv.field_size_limit(), 2 * units.MAX_ROW_BYTES))
    head = stream.head.decode(errors="replace")
    delimiter, header_line = find_layout(file, head, spec)
    card = file.card or CardOptions()
    notes = [TITLE.about(str(header_line))] if not spec.header_line and has_title(head, header_line) else []
    records = csv.reader(
        islice(_decoded_lines(stream), header_line - 1, None),
        delimiter=delimiter,
        strict=True,
        skipinitialspace=card.skipinitialspace or (card.has_header and has_spaced_header(head, delimiter, header_line)),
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
        if not file.card and may_be_data(header, spec):
            notes.append(LONE_HEADER)
        if card.has_header:
            body = _without_repeated_headers(file, body, first, notes)
        if delimiter == "\t":
            body = _noting_swallowed_rows(body, notes)
        chosen = set(card.columns or ())
        kept = [name for number, name in enumerate(header) if name in chosen or number in chosen]
        for items, size in _parsed_rows(header, body, unit_bytes):
            items = list(limit_junk(file, items))
            if chosen:
                items = [_only_columns(item, kept) for item in items]
            yield ParsedRows(items, stream.stored_size(size), tuple(notes), size)
            notes.clear()
    except csv.Error as error:
        raise UserError(
            f"{file}, line {records.line_num + header_line - 1}: {error}. A quote before it is not closed or not "
            f"doubled, or the `delimiter` is not {delimiter!r}. If quotes are just text, set `quotes: false`."
        ) from None


def _decoded_lines(stream: Stream) -> Iterator[str]:
    """Yields the lines as text. Bad bytes are kept as surrogates, so that `_row` rejects only their row."""
    is_crlf = stream.head.partition(b"\n")[0].endswith(b"\r")
    for block in line_blocks(stream, BLOCK_BYTES):
        for line in block.lines():
            if is_crlf:
                line = line.replace(b"\r\n", b"\n")
            yield line.decode(errors="surrogateescape")


def _column_names(file: DataFile, cells: list[str], header_line: int) -> list[str]:
    names = [cell.strip() for cell in cells]
    for name, count in Counter(names).items():
        if name and count > 1:
            raise UserError(
                f"{file}, line {header_line}: two columns are named `{name}`. Rename one, or set `header_line`."
            )
    return names


def _without_repeated_headers(
    file: DataFile, records: Iterator[list[str]], header: list[str], notes: list[Note]
) -> Iterator[list[str]]:
    """Yields the records that are not the header again, and adds to `notes` at the first that is."""
    names, is_noted = [cell.strip() for cell in header], False
    known = set(names) if any(names) else set()
    for cells in records:
        if not cells or len(cells) != len(names) or _as_name(cells[-1]) not in known:  # nearly every record
            yield cells
        elif (repeated := list(map(_as_name, cells))) == names:
            if not is_noted:
                notes.append(REPEATED_HEADER)
            is_noted = True
        elif sorted(repeated) == sorted(names):
            raise UserError(
                f"{file} has its header again among the rows, in another order: {', '.join(repeated)}. "
                "Give each table a file of its own."
            )
        else:
            yield cells


def _as_name(cell: str) -> str:
    """Returns a cell as a column's name. A byte order mark before it keeps its quotes from being read."""
    return cell[1:].strip('" ') if cell.startswith("\ufeff") else cell.strip()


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
