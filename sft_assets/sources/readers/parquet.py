"""Parquet files. Only the columns that are needed are read."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from itertools import islice
from typing import Any, BinaryIO

import pyarrow as pa
import pyarrow.parquet as pq

from sft_assets.core.notes import Note
from sft_assets.core.spans import Span, merge_spans
from sft_assets.sources import units
from sft_assets.sources.files import DataFile
from sft_assets.sources.partial_file import PartialFile, read_span
from sft_assets.sources.readers.parquet_spans import chunk_spans, footer_span
from sft_assets.sources.readers.record_batches import (
    BATCH_ROWS,
    ColumnNames,
    batch_units,
    matching_columns,
    notes_of_unread,
    rows_of,
    unless_bomb,
)
from sft_assets.sources.stream import BLOCK_BYTES, refuse_bomb
from sft_assets.sources.units import ROW_OVERHEAD, Unit

_SMALL_ENCODED_ROW = 1024


@dataclass(frozen=True)
class RowGroups:
    """A unit of whole Parquet row groups, which the worker reads from the file itself, unless that is on the Hub."""

    file: DataFile
    groups: list[int]
    columns: list[str] | None
    size: int
    unpacked_size: int
    notes: tuple[Note, ...] = ()
    fetched: PartialFile | None = None  # of a Hub file, so that a worker needs neither a request nor the driver's cache

    def rows(self) -> Iterator[Any]:
        with self.fetched.open() if self.fetched else self.file.open(whole=False) as source:
            parquet = pq.ParquetFile(source, page_checksum_verification=True)
            for batch in _read_groups(self.file, parquet, self.groups, self.columns):
                yield from rows_of(batch)


def parquet_units(file: DataFile, wanted: ColumnNames | None, unit_bytes: int, whole: bool) -> Iterator[Unit]:
    with _open_parquet(file, wanted, whole) as source:
        parquet = pq.ParquetFile(source, buffer_size=BLOCK_BYTES, pre_buffer=False, page_checksum_verification=True)
        columns, metadata = _wanted_columns(file, parquet.schema_arrow, wanted), parquet.metadata
        unread = notes_of_unread(parquet.schema_arrow, columns)
        footer = read_span(source, footer_span(source, file.size)) if file.hub else b""

        def unit_of(groups: list[int]) -> RowGroups:
            unpacked = sum(sizes[group] + ROW_OVERHEAD * metadata.row_group(group).num_rows for group in groups)
            unit = RowGroups(file, groups, columns, _stored_size(file, metadata, groups), unpacked, unread)
            if file.hub is None:
                return unit
            spans = chunk_spans(metadata, groups, columns, file.size)
            return replace(unit, fetched=_partial_file(source, footer, spans, file.size))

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
                yield from batch_units(batches, unit_bytes, file.size / max(metadata.num_rows, 1), unread)
        if groups:
            yield unit_of(groups)


def _open_parquet(file: DataFile, wanted: ColumnNames | None, whole: bool) -> BinaryIO:
    """Opens a Parquet file. Of a Hub file that will be read to its end, what is needed is downloaded and kept."""
    if not (file.hub and whole and wanted):
        return file.open(whole)
    from sft_assets.sources.hub_parts import open_needed_parts

    return open_needed_parts(file, f"{wanted} {file.card}", partial(_needed_spans, file, wanted))


def _needed_spans(file: DataFile, wanted: ColumnNames, source: BinaryIO) -> list[Span]:
    parquet = pq.ParquetFile(source)
    columns, metadata = _wanted_columns(file, parquet.schema_arrow, wanted), parquet.metadata
    chunks = chunk_spans(metadata, range(metadata.num_row_groups), columns, file.size)
    return [*chunks, footer_span(source, file.size)]


def _partial_file(source: BinaryIO, footer: bytes, spans: list[Span], size: int) -> PartialFile:
    parts = [(span[0], read_span(source, span)) for span in merge_spans(spans)]
    return PartialFile(size, [*parts, (size - len(footer), footer)])


def _wanted_columns(file: DataFile, schema: pa.Schema, wanted: ColumnNames | None) -> list[str] | None:
    return matching_columns(schema, wanted) or _card_columns(file, schema)


def _bytes_of_sharing_rows(parquet: pq.ParquetFile, columns: list[str] | None, encoded_bytes: int) -> int:
    """Returns about how large a row is, if rows share so much that the file's own sizes understate it; else 0."""
    encoded_row = encoded_bytes / max(parquet.metadata.num_rows, 1)
    if not 0 < encoded_row < _SMALL_ENCODED_ROW:
        return 0
    first_rows = islice(parquet.iter_batches(1, columns=columns, use_threads=False), 3)
    smallest = min((row.nbytes for row in first_rows), default=0)
    return smallest if smallest > 4 * _SMALL_ENCODED_ROW else 0


def _read_groups(
    file: DataFile, parquet: pq.ParquetFile, groups: list[int], columns: list[str] | None
) -> Iterator[pa.RecordBatch]:
    """Yields the row groups as batches that start at one row and grow.

    Parquet stores a repeated value once, so only the rows read so far can tell how many fit in a batch.
    """
    for batch in unless_bomb(file, parquet.iter_batches(1, groups, columns, use_threads=False)):
        yield batch
        fitting = len(batch) * units.MAX_ROW_BYTES // max(batch.nbytes, 1)
        parquet.reader.set_batch_size(max(min(fitting, 4 * len(batch), BATCH_ROWS), 1))


def _card_columns(file: DataFile, schema: pa.Schema) -> list[str] | None:
    wanted = (file.card and file.card.columns) or ()
    return [name for name in schema.names if name in wanted] or None


def _stored_size(file: DataFile, metadata: pq.FileMetaData, groups: list[int]) -> int:
    """Estimates the bytes of the file that these row groups take, by their share of its rows."""
    rows = sum(metadata.row_group(group).num_rows for group in groups)
    return int(file.size * rows / max(metadata.num_rows, 1))
