"""Read `messages` back from its bytes: each line is a row of a known shape, from where the index says."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path

import msgspec
import numpy as np
from xxhash import xxh3_64_intdigest

from sft_assets.core.array_files import size_of
from sft_assets.core.errors import Damaged
from sft_assets.core.ragged import in_blocks
from sft_assets.published.example_index import ExampleIndex

SPAN_BYTES = 1 << 24
_PIECES_AT_ONCE = 1 << 16
_ABSENT = msgspec.Raw()
_Origin = tuple[str, str, int]


class _Line(msgspec.Struct, gc=False):
    source: str
    file: str
    row: int
    messages: msgspec.Raw = _ABSENT
    prompt: msgspec.Raw = _ABSENT
    text: msgspec.Raw = _ABSENT


_decode = msgspec.json.Decoder(_Line).decode


@dataclass
class Lines:
    """What a span of the file holds, up to the first line that is wrong."""

    origins: list[_Origin] = field(default_factory=list)
    digest: int = 0  # the sum of the lines' hashes
    problem: str | None = None  # with the line after these


def spans_of(path: Path) -> list[tuple[Path, int, int]]:
    return [(path, start, start + SPAN_BYTES) for start in range(0, size_of(path), SPAN_BYTES)]


def read_span(span: tuple[Path, int, int]) -> Lines:
    """Reads the lines that start within these bytes."""
    (path, position, stop), found = span, Lines()
    names: dict[str, str] = {}  # one object for each, which is then pickled once
    with path.open("rb", buffering=1 << 20) as file:
        if position:
            file.seek(position - 1)
            position += len(file.readline()) - 1
        while position < stop and (text := file.readline()):
            position += len(text)
            try:
                line = _read_line(text)
            except (ValueError, RecursionError) as error:
                found.problem = f"is no row: {error}"
                break
            source, name = names.setdefault(line.source, line.source), names.setdefault(line.file, line.file)
            found.origins.append((source, name, line.row))
            found.digest += xxh3_64_intdigest(text)
    return found


def _read_line(text: bytes) -> _Line:
    line = _decode(text)
    if not (line.messages or line.prompt or line.text):
        raise ValueError("it has no `messages`, `prompt` or `text`")
    if not text.endswith(b"\n"):
        raise ValueError("it has no end")
    return line


def check_lines(path: Path, spans: Iterable[Lines], planned: Iterator[_Origin], all_of_them: bool) -> tuple[int, int]:
    """Returns the number of lines and their digest. Raises `Damaged` unless they are the planned rows, in order.

    Without `all_of_them`, some of `planned` are later pieces of a document, and have no line.
    """
    count = digest = 0
    for span in spans:
        for origin in span.origins:
            count += 1
            is_planned = origin == next(planned, None) if all_of_them else origin in planned
            if not is_planned:
                raise Damaged(f"{path}: line {count:,} is not the row that the index has there.")
        if span.problem:
            raise Damaged(f"{path}: line {count + 1:,} {span.problem}.")
        digest += span.digest
    if all_of_them and next(planned, None):
        raise Damaged(f"{path} ends after {count:,} lines, and the index has more rows.")
    return count, digest


def planned_origins(index: ExampleIndex, starts: np.ndarray | None = None) -> Iterator[_Origin]:
    """Yields the origin of each piece, or, given where each starts in its row, of those that start one."""
    files = index.files
    for block in in_blocks(len(index.pieces), _PIECES_AT_ONCE):
        pieces = index.pieces[block] if starts is None else index.pieces[block][starts[block] == 0]
        if len(pieces) and pieces["file"].max() >= len(files):
            raise Damaged("The index names a file that it doesn't list.")
        yield from ((*files[file], row) for row, file, _ in pieces.tolist())
