"""Parquet and Arrow files. Only the columns that are needed are read."""

import io
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from itertools import islice
from typing import Any, BinaryIO

import pyarrow as pa
import pyarrow.parquet as pq

from sft_assets.core.column_names import plain_name
from sft_assets.core.errors import RowRejected
from sft_assets.core.notes import Note
from sft_assets.sources import units
from sft_assets.sources.excerpt import Excerpt, Span, merge_spans, read_span
from sft_assets.sources.files import DataFile
from sft_assets.sources.readers.json_values import Decode, row_decoder
from sft_assets.sources.readers.parquet_spans import chunk_spans, footer_span
from sft_assets.sources.stream import BLOCK_BYTES, CautiousReader, Stream, refuse_bomb
from sft_assets.sources.units import NullsDropped, ParsedRows, Unit, bad_encoding, too_large

SHORT_STREAM = Note(
    "short_arrow_stream",
    "the Arrow stream has no end-of-stream mark, so it may have been cut short between two batches",
    advice="No key settles it: copy the file again, or have its writer close it.",
    unit="file",
)
_ARGUMENT_KEYS = ("arguments", "args", "input")
_BATCH_ROWS = 256
_Names = tuple[str, ...]  # of columns, as `plain_name` gives them
_SMALL_ENCODED_ROW = 1024
_END_OF_STREAM = b"\xff\xff\xff\xff\0\0\0\0"


@dataclass(frozen=True)
class RowGroups:
    """A unit of whole Parquet row groups, which the worker reads from the file itself, unless that is on the Hub."""

    file: DataFile
    groups: list[int]
    columns: list[str] | None
    size: int
    notes: tuple[Note, ...] = ()
    excerpt: Excerpt | None = None  # of a Hub file, so that a worker needs neither a request nor the driver's cache

    def rows(self) -> Iterator[Any]:
        with self.excerpt.open() if self.excerpt else self.file.open(whole=False) as source:
            parquet = pq.ParquetFile(source, page_checksum_verification=True)
            for batch in _read_groups(self.file, parquet, self.groups, self.columns):
                yield from _rows(batch)


@dataclass(frozen=True)
class Batches:
    """A unit of Arrow record batches. They are serialized, since a pickled slice carries its parent's buffers."""

    data: pa.Buffer
    size: int
    notes: tuple[Note, ...] = ()

    def rows(self) -> Iterator[Any]:
        return (row for batch in pa.ipc.open_stream(self.data) for row in _rows(batch))


def parquet_units(file: DataFile, wanted: _Names | None, unit_bytes: int, whole: bool) -> Iterator[Unit]:
    with _open_parquet(file, wanted, whole) as source:
        parquet = pq.ParquetFile(source, buffer_size=BLOCK_BYTES, pre_buffer=False, page_checksum_verification=True)
        columns, metadata = _wanted_columns(file, parquet.schema_arrow, wanted), parquet.metadata
        footer = read_span(source, footer_span(source, file.size)) if file.hub else b""

        def unit_of(groups: list[int]) -> RowGroups:
            unit = RowGroups(file, groups, columns, _stored_size(file, metadata, groups))
            if file.hub is None:
                return unit
            spans = chunk_spans(metadata, groups, columns, file.size)
            return replace(unit, excerpt=_excerpt(source, footer, spans, file.size))

        sizes = [metadata.row_group(group).total_byte_size for group in range(metadata.num_row_groups)]
        refuse_bomb(file, file.size, sum(sizes), metadata.num_rows)
        if row_bytes := _bytes_of_sharing_rows(parquet, columns, sum(sizes)):
            sizes = [metadata.row_group(group).num_rows * row_bytes for group in range(len(sizes))]
        groups: list[int] = []
        gathered = 0
        for group, size in enumerate(sizes):
            if groups and gathered + size > unit_bytes:
                yield unit_of(groups)
                groups, gathered = [], 0
            if size <= 2 * unit_bytes:
                groups.append(group)
                gathered += size
            else:  # too large for one worker
                batches = _read_groups(file, parquet, [group], columns)
                yield from _batch_units(batches, unit_bytes, file.size / max(metadata.num_rows, 1))
        if groups:
            yield unit_of(groups)


def _open_parquet(file: DataFile, wanted: _Names | None, whole: bool) -> BinaryIO:
    """Opens a Parquet file. Of a Hub file that will be read to its end, what is needed is downloaded and kept."""
    if not (file.hub and whole and wanted):
        return file.open(whole)
    from sft_assets.sources.hub_parts import open_needed_parts

    return open_needed_parts(file, f"{wanted} {file.card}", partial(_needed_spans, file, wanted))


def _needed_spans(file: DataFile, wanted: _Names, source: BinaryIO) -> list[Span]:
    parquet = pq.ParquetFile(source)
    columns, metadata = _wanted_columns(file, parquet.schema_arrow, wanted), parquet.metadata
    chunks = chunk_spans(metadata, range(metadata.num_row_groups), columns, file.size)
    return [*chunks, footer_span(source, file.size)]


def _excerpt(source: BinaryIO, footer: bytes, spans: list[Span], size: int) -> Excerpt:
    parts = [(span[0], read_span(source, span)) for span in merge_spans(spans)]
    return Excerpt(size, [*parts, (size - len(footer), footer)])


def _wanted_columns(file: DataFile, schema: pa.Schema, wanted: _Names | None) -> list[str] | None:
    return _matching_columns(schema, wanted) or _card_columns(file, schema)


def _bytes_of_sharing_rows(parquet: pq.ParquetFile, columns: list[str] | None, encoded_bytes: int) -> int:
    """Returns about how large a row is, if rows share so much that the file's own sizes understate it; else 0."""
    encoded_row = encoded_bytes / max(parquet.metadata.num_rows, 1)
    if not 0 < encoded_row < _SMALL_ENCODED_ROW:
        return 0
    first_rows = islice(parquet.iter_batches(1, columns=columns, use_threads=False), 3)
    smallest = min((row.nbytes for row in first_rows), default=0)
    return smallest if smallest > 4 * _SMALL_ENCODED_ROW else 0


def arrow_units(file: DataFile, stream: Stream, wanted: _Names | None, unit_bytes: int) -> Iterator[Unit]:
    reader = open_arrow(stream)
    is_stream = isinstance(reader, pa.ipc.RecordBatchStreamReader)
    batches = reader if is_stream else map(reader.get_batch, range(reader.num_record_batches))
    columns = _matching_columns(reader.schema, wanted) or reader.schema.names
    slices = (
        batch.select(columns).slice(start, _BATCH_ROWS)
        for batch in _unless_bomb(file, map(_within_its_buffers, batches))
        for start in range(0, len(batch), _BATCH_ROWS)
    )
    last: Batches | None = None  # held back, since only the end of the file shows whether it is whole
    for unit in _batch_units(slices, unit_bytes, 0):
        if last:
            yield last
        last = Batches(unit.data, unit.data.size)
    if is_stream and not _has_end_mark(stream):
        yield replace(last, notes=(SHORT_STREAM,)) if last else ParsedRows([], 0, (SHORT_STREAM,))
    elif last:
        yield last


def _within_its_buffers(batch: pa.RecordBatch) -> pa.RecordBatch:
    """Returns the batch, or raises if an offset is damaged. Arrow would follow it, and crash or read other memory."""
    batch.validate()
    for column in batch.columns:
        _check_offsets(column)
    return batch


def _check_offsets(array: pa.Array) -> None:
    try:
        array.validate(full=True)
    except pa.ArrowInvalid as error:
        if re.search("(?i)offset|bounds|null.count|view", str(error)):
            raise
        # A bad value, such as text that isn't UTF-8, costs only its row. But it ended the check of the other fields.
        if isinstance(array, pa.StructArray):
            for number in range(array.type.num_fields):
                _check_offsets(array.field(number))
        elif hasattr(array, "values"):
            _check_offsets(array.values)


def open_arrow(stream: Stream) -> Any:
    """Returns pyarrow's reader for an Arrow file or an Arrow stream."""
    stream.content.seek(0)
    content = pa.PythonFile(CautiousReader(stream.content), "r")
    return (pa.ipc.open_file if stream.magic.startswith(b"ARROW1") else pa.ipc.open_stream)(content)


def _has_end_mark(stream: Stream) -> bool:
    stream.content.seek(-len(_END_OF_STREAM), io.SEEK_CUR)
    return stream.content.read() == _END_OF_STREAM


def _read_groups(
    file: DataFile, parquet: pq.ParquetFile, groups: list[int], columns: list[str] | None
) -> Iterator[pa.RecordBatch]:
    """Yields the row groups as batches that start at one row and grow.

    Parquet stores a repeated value once, so only the rows read so far can tell how many fit in a batch.
    """
    for batch in _unless_bomb(file, parquet.iter_batches(1, groups, columns, use_threads=False)):
        yield batch
        fitting = len(batch) * units.MAX_ROW_BYTES // max(batch.nbytes, 1)
        parquet.reader.set_batch_size(max(min(fitting, 4 * len(batch), _BATCH_ROWS), 1))


def _unless_bomb(file: DataFile, batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
    unpacked = rows = 0
    for batch in batches:
        unpacked += batch.nbytes
        rows += len(batch)
        refuse_bomb(file, file.size, unpacked, rows)
        yield batch


def _matching_columns(schema: pa.Schema, wanted: _Names | None) -> list[str] | None:
    """Returns the names that are wanted but for case and punctuation, or None to read every column."""
    return [name for name in schema.names if wanted and plain_name(name) in wanted] or None


def _card_columns(file: DataFile, schema: pa.Schema) -> list[str] | None:
    wanted = (file.card and file.card.columns) or ()
    return [name for name in schema.names if name in wanted] or None


def _stored_size(file: DataFile, metadata: pq.FileMetaData, groups: list[int]) -> int:
    """Estimates the bytes of the file that these row groups take, by their share of its rows."""
    rows = sum(metadata.row_group(group).num_rows for group in groups)
    return int(file.size * rows / max(metadata.num_rows, 1))


def _batch_units(batches: Iterable[pa.RecordBatch], unit_bytes: int, stored_bytes_per_row: float) -> Iterator[Batches]:
    def unit(gathered: list[pa.RecordBatch]) -> Batches:
        sink = pa.BufferOutputStream()
        with pa.ipc.new_stream(sink, gathered[0].schema) as writer:
            for batch in gathered:
                writer.write_batch(batch)
        return Batches(sink.getvalue(), int(sum(map(len, gathered)) * stored_bytes_per_row))

    gathered, size = [], 0
    for batch in batches:
        gathered.append(batch)
        size += batch.nbytes
        if size >= unit_bytes:
            yield unit(gathered)
            gathered, size = [], 0
    if gathered:
        yield unit(gathered)


def _rows(batch: pa.RecordBatch) -> Iterator[Any]:
    """Yields each row, or its rejection. A batch that fails is read again by row, so that only the bad ones go."""
    rows = _to_python(batch)
    if isinstance(rows, RowRejected):
        if len(batch) > 1:
            for index in range(len(batch)):
                yield from _rows(batch.slice(index, 1))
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
