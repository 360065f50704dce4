"""Where one row went: the examples that hold it, or why none does."""

import re
from bisect import bisect_left
from dataclasses import dataclass, field, replace

import numpy as np

from sft_assets.core.drops import Drop
from sft_assets.core.errors import Damaged, UserError, suggest
from sft_assets.core.ragged import distinct
from sft_assets.published.ledger import LEDGER, find_drop
from sft_assets.published.row_table import ROW_TABLE, RowFate, require_known
from sft_assets.questions.published_folder import Published

_NO_TABLE = (
    "This dataset is from an earlier release, and has no table of rows. It can't say why a row is unused, "
    "nor tell such a row from a blank line or one past the end of its file. Build it again for that."
)


@dataclass(frozen=True)
class Place:
    split: str
    index: int


@dataclass(frozen=True)
class Trace:
    source: str
    file: str
    row: int
    fate: str  # `written`, `rejected` or `unused`
    reason: str | None = None
    detail: str | None = None
    match: str | None = None  # these two as the ledger has them
    score: float | None = None
    examples: list[Place] = field(default_factory=list)
    id: str | None = None
    lacks: list[str] = field(default_factory=list)


def parse_origin(dataset: Published, text: str) -> tuple[int, int]:
    """Returns the file's number and the row that `SOURCE:ROW` or `SOURCE:FILE:ROW` names. A name may hold a colon."""
    place, _, row = text.rpartition(":")
    if not place or not re.fullmatch("[0-9]{1,18}", row) or not int(row):
        raise UserError(f"{text!r:.80} is not SOURCE:ROW or SOURCE:FILE:ROW, with a row from 1.")
    sources = dataset.manifest.sources
    source = max((key for key in sources if f"{place}:".startswith(f"{key}:")), key=len, default=None)
    if source is None:
        name = place.partition(":")[0]
        raise UserError(f"{dataset.manifest.dataset} has no source `{name}`. {suggest(name, sorted(sources))}")
    files = {name: number for number, (key, name) in enumerate(dataset.files) if key == source}
    return files[_file_named(place[len(source) + 1 :], source, list(files))], int(row)


def _file_named(name: str, source: str, names: list[str]) -> str:
    """Returns the one file that has this name, or ends in it."""
    if name in names:
        return name
    fitting = [own for own in names if not name or own.endswith(f"/{name}")]
    if len(fitting) == 1:
        return fitting[0]
    if fitting:
        raise UserError(f"`{source}` has {len(fitting):,} such files. Name one, as in `{source}:{fitting[0]}:ROW`.")
    raise UserError(f"`{source}` has no file `{name}`. {suggest(name, names)}")


def trace(dataset: Published, file: int, row: int) -> Trace:
    if dataset.rows is None:
        return _trace_without_table(dataset, file, row)
    record = record_at(dataset.rows, file, row)
    if record is None:
        raise UserError(_why_no_such_row(dataset, dataset.rows, file, row))
    require_known(np.array([record]), len(dataset.files), dataset.folder)
    fate = RowFate(record["fate"])
    traced = Trace(*dataset.files[file], row, fate.group, id=f"{record['id']:016x}" if record["id"] else None)
    if fate.group == "unused":
        return replace(traced, reason=fate.name, detail=_why_unused(dataset, fate, traced.source))
    if fate == RowFate.rejected:
        if drop := find_drop(dataset.folder, traced.source, traced.file, row):
            return _rejected(traced, drop)
    elif examples := _examples(dataset, file, row):
        return replace(traced, examples=examples, detail=_what_is_missing(dataset, record))
    raise Damaged(f"{dataset.folder / ROW_TABLE} calls the row {fate.group}, but the index and {LEDGER} don't.")


def record_at(rows: np.ndarray, file: int, row: int) -> np.void | None:
    position = _position(rows, file, row)
    found = rows[position : position + 1]
    return found[0] if len(found) and (found[0]["file"], found[0]["row"]) == (file, row) else None


def _position(rows: np.ndarray, file: int, row: int) -> int:
    return bisect_left(rows, (file, row), key=lambda record: (int(record["file"]), int(record["row"])))


def _why_no_such_row(dataset: Published, rows: np.ndarray, file: int, row: int) -> str:
    source, name = dataset.files[file]
    own = rows[_position(rows, file, 0) : _position(rows, file + 1, 0)]
    if len(own) and row < own[-1]["row"]:
        return f"{source}, {name} has no row {row}: that line is blank."
    last = f"The last that was read is {own[-1]['row']}" if len(own) else "None was read"
    return f"{source}, {name} has no row {row}. {last}: there the file ends, or the source's `limit` is reached."


def _examples(dataset: Published, file: int, row: int) -> list[Place]:
    return [
        Place(split, example)
        for split, index in dataset.indexes.items()
        for pieces in index.pieces_from(file, row)
        for example in distinct(index.examples_holding(pieces)).tolist()
    ]


def _rejected(traced: Trace, drop: Drop) -> Trace:
    return replace(traced, fate="rejected", reason=drop.reason, detail=drop.detail, match=drop.match, score=drop.score)


def _what_is_missing(dataset: Published, record: np.void) -> str | None:
    """Returns what a dataset lacks of a row that it holds."""
    losses = {
        f"it is cut to max_length {dataset.manifest.row_length}": record["cut"],
        "it gave several examples, of which some are left out": record["partial"],
        "it reaches the end of a chunk, and `wrap: false` leaves out any rest of it": (
            dataset.manifest.settings.get("wrap") is False and _ends_a_chunk(dataset, record)
        ),
    }
    return "; ".join(loss for loss, holds in losses.items() if holds) or None


def _ends_a_chunk(dataset: Published, record: np.void) -> bool:
    if not dataset.manifest.settings.get("chunk"):
        return False
    return any(
        (index.starts["piece"][index.examples_holding(pieces) + 1] == pieces + 1).any()
        for index in dataset.indexes.values()
        for pieces in index.pieces_from(int(record["file"]), int(record["row"]))
    )


def _why_unused(dataset: Published, fate: RowFate, source: str) -> str:
    settings = dataset.manifest.settings
    if fate == RowFate.tail:
        return f"it lies in the last tokens of `{source}`, which don't fill a `chunk` of {settings.get('chunk')}"
    draw = f"and the draw with `seed` {settings.get('seed')} passed this row over"
    if fate == RowFate.sample:
        return f"`sample` takes only some rows of `{source}`, {draw}"
    share = dataset.manifest.mix[source].epochs / settings.get("epochs", 1)
    return f"`{fate.name}` takes {share:.1%} of the tokens of `{source}`, {draw}"


def _trace_without_table(dataset: Published, file: int, row: int) -> Trace:
    """Answers from the index and the ledger. A row that is in neither is unused, if the source has any that are."""
    source, name = dataset.files[file]
    if examples := _examples(dataset, file, row):
        return Trace(source, name, row, "written", examples=examples)
    unused = Trace(source, name, row, "unused", lacks=[_NO_TABLE])
    if drop := find_drop(dataset.folder, source, name, row):
        return _rejected(replace(unused, lacks=[]), drop)
    account = dataset.manifest.sources[source]
    if not account.unused:
        raise UserError(f"{source}, {name} has no row {row}: it is a blank line, or was not read.")
    if row > account.read:
        raise UserError(f"{source}, {name}: row {row} is past the source's {account.read:,} rows. {_NO_TABLE}")
    return unused
