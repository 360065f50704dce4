"""Record batches to units and rows, for Parquet and Arrow alike."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import pyarrow as pa

from sft_assets.core.column_names import plain_name
from sft_assets.core.errors import RowRejected
from sft_assets.core.notes import UNUSED_COLUMN, Note
from sft_assets.sources import units
from sft_assets.sources.files import DataFile
from sft_assets.sources.readers.json_values import Decode, row_decoder
from sft_assets.sources.stream import refuse_bomb
from sft_assets.sources.units import NullsDropped, bad_encoding, too_large

_ARGUMENT_KEYS = ("arguments", "args", "input")
BATCH_ROWS = 256
ColumnNames = tuple[str, ...]  # of columns, as `plain_name` gives them


@dataclass(frozen=True)
class Batches:
    """A unit of Arrow record batches. They are serialized, since a pickled slice carries its parent's buffers."""

    data: pa.Buffer
    size: int
    notes: tuple[Note, ...] = ()

    @property
    def unpacked_size(self) -> int:
        return int(self.data.size)

    def rows(self) -> Iterator[Any]:
        return (row for batch in pa.ipc.open_stream(self.data) for row in rows_of(batch))


def unless_bomb(file: DataFile, batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
    unpacked = rows = 0
    for batch in batches:
        unpacked += batch.nbytes
        rows += len(batch)
        refuse_bomb(file, file.size, unpacked, rows)
        yield batch


def matching_columns(schema: pa.Schema, wanted: ColumnNames | None) -> list[str] | None:
    """Returns the names that are wanted but for case and punctuation, or None to read every column."""
    return [name for name in schema.names if wanted and plain_name(name) in wanted] or None


def batch_units(
    batches: Iterable[pa.RecordBatch], unit_bytes: int, stored_bytes_per_row: float, notes: tuple[Note, ...]
) -> Iterator[Batches]:
    def unit(gathered: list[pa.RecordBatch]) -> Batches:
        sink = pa.BufferOutputStream()
        with pa.ipc.new_stream(sink, gathered[0].schema) as writer:
            for batch in gathered:
                writer.write_batch(batch)
        return Batches(sink.getvalue(), int(sum(map(len, gathered)) * stored_bytes_per_row), notes)

    gathered, size = [], 0
    for batch in batches:
        gathered.append(batch)
        size += batch.nbytes
        if size >= unit_bytes:
            yield unit(gathered)
            gathered, size = [], 0
    if gathered:
        yield unit(gathered)


def rows_of(batch: pa.RecordBatch) -> Iterator[Any]:
    """Yields each row, or its rejection. A batch that fails is read again by row, so that only the bad ones go."""
    rows = _to_python(batch)
    if isinstance(rows, RowRejected):
        if len(batch) > 1:
            for index in range(len(batch)):
                yield from rows_of(batch.slice(index, 1))
        else:
            yield rows
        return
    is_nested = any(pa.types.is_nested(field.type) for field in batch.schema)
    cleaned = map(_without_nulls, rows) if is_nested else rows
    # JSON is parsed afterwards, since its nulls are real.
    decode = row_decoder(batch.schema)
    yield from (_decoded(decode, row) for row in cleaned) if decode else cleaned


def _decoded(decode: Decode, row: dict[str, Any]) -> Any:
    try:
        return decode(row)
    except RowRejected as rejection:
        return rejection.with_traceback(None)


def _to_python(batch: pa.RecordBatch) -> list[dict[str, Any]] | RowRejected:
    if batch.nbytes > units.MAX_ROW_BYTES:
        return too_large()
    try:
        return batch.to_pylist(maps_as_pydicts="lossy")
    except UnicodeDecodeError as error:
        return bad_encoding(error)
    except (OverflowError, ValueError) as error:
        return RowRejected("bad_field", f"a value can't be read: {error!s:.200}")


def _without_nulls(row: dict[str, Any]) -> dict[str, Any]:
    """Returns the row without the null fields of its structs, as `NullsDropped` if one was a tool's argument.

    A struct has every row's keys, so a null there can't be told from a key that was never given.
    """
    dropped_argument = False

    def clean(value: Any, in_arguments: bool) -> Any:
        nonlocal dropped_argument
        if isinstance(value, dict):
            dropped_argument |= in_arguments and None in value.values()
            return {
                key: clean(item, in_arguments or (key in _ARGUMENT_KEYS and isinstance(item, dict)))
                for key, item in value.items()
                if item is not None
            }
        return [clean(item, in_arguments) for item in value] if isinstance(value, list) else value

    cleaned = {column: clean(value, False) for column, value in row.items()}
    return NullsDropped(cleaned) if dropped_argument else cleaned


def notes_of_unread(schema: pa.Schema, columns: list[str] | None) -> tuple[Note, ...]:
    """Returns a note for each column besides these, since no row will show that the file has it."""
    return tuple(UNUSED_COLUMN.about(name.lower()) for name in schema.names if columns and name not in columns)
