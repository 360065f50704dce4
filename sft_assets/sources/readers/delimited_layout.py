"""Find a CSV's delimiter and its header, from its first records."""

import csv
import io
import re
from collections import Counter
from dataclasses import dataclass
from itertools import islice, pairwise

from sft_assets.recipe.source import SourceSpec
from sft_assets.sources.files import DataFile, suffix_of

_EXCEL_DELIMITER_LINE = re.compile(r'"?sep=."?')
_FAMILIAR_COLUMNS = {"text", "content", "messages", "conversations", "instruction", "prompt", "input"}
_FAMILIAR_COLUMNS |= {"output", "query"}
_OTHER_USUAL_NAMES = {"question", "problem", "sentence", "conversation", "chat", "dialogue", "turns"}
_TITLE_LINES = 10
_Record = tuple[int, list[str]]  # the line that it starts on, and its cells


def has_title(head: str, header_line: int) -> bool:
    lines_above = (line.strip() for line in head.split("\n")[: header_line - 1])
    return any(line.strip(",;|\t") and not _EXCEL_DELIMITER_LINE.fullmatch(line) for line in lines_above)


def has_spaced_header(head: str, delimiter: str, header_line: int) -> bool:
    """Returns whether the header is typed as `a, b`, which says that the space belongs to the delimiter."""
    lines = head.split("\n")
    if header_line > len(lines):
        return False
    header = lines[header_line - 1]
    return 0 < header.count(delimiter) == header.count(f"{delimiter} ")


@dataclass(frozen=True, order=True)
class _Fit:
    """How well a delimiter makes a table of the first records. The fields are in order of importance."""

    has_known_header: bool
    is_regular: bool  # at least half of the records have the same width, of several cells
    records_of_width: int
    width: int  # the commonest number of cells


def find_layout(file: DataFile, head: str, spec: SourceSpec) -> tuple[str, int]:
    """Returns the delimiter and the line of the header, which may have a title above it."""
    usual = "\t,;|" if suffix_of(file.name) == ".tsv" else ",;\t|"
    candidates = spec.delimiter or (usual[0] if file.card and file.card.header_line else usual)
    known = _known_columns(spec)

    tables = {delimiter: _first_records(head, delimiter, spec.header_line) for delimiter in candidates}
    fits = {delimiter: _fit(table, known) for delimiter, table in tables.items()}
    best, default = max(fits, key=lambda delimiter: fits[delimiter]), candidates[0]
    lone_header = _lone_header(tables[default], known)
    if fits[best].has_known_header or (fits[best].is_regular and lone_header != 1):
        return best, spec.header_line or _find_header(tables[best], fits[best].width, known)

    # The file has one column, though its cells may hold a delimiter.
    first_line = tables[best][0][0] if tables[best] else 1
    return default, spec.header_line or lone_header or first_line


def may_be_data(header: list[str], spec: SourceSpec) -> bool:
    """Tells whether a header is one unknown name. That column is read whatever its name, so no error would tell."""
    is_said = spec.header_line or spec.text_template or spec.prompt_template
    return len(header) == 1 and not is_said and not _names_a_column(header, _known_columns(spec) | _OTHER_USUAL_NAMES)


def _known_columns(spec: SourceSpec) -> set[str]:
    named = (spec.column, spec.prompt, spec.completion, *(spec.columns or ()))
    return {name.lower() for name in named if name} or _FAMILIAR_COLUMNS


def _lone_header(table: list[_Record], known: set[str]) -> int | None:
    """Returns the line that names a known column, if only comments and one line of title are above it."""
    uncommented = [(line, cells) for line, cells in table[:_TITLE_LINES] if not cells[0].startswith("#")]
    return next((line for line, cells in uncommented[:2] if _names_a_column(cells, known)), None)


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
