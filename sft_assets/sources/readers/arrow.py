"""Arrow files and streams, which `save_to_disk` writes."""

import io
import re
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import pyarrow as pa

from sft_assets.core.notes import Note
from sft_assets.sources.files import DataFile
from sft_assets.sources.readers.record_batches import (
    BATCH_ROWS,
    Batches,
    ColumnNames,
    batch_units,
    matching_columns,
    notes_of_unread,
    unless_bomb,
)
from sft_assets.sources.stream import CautiousReader, Stream
from sft_assets.sources.units import ParsedRows, Unit

SHORT_STREAM = Note(
    "short_arrow_stream",
    "the Arrow stream has no end-of-stream mark, so it may have been cut short between two batches",
    advice="No key settles it: copy the file again, or have its writer close it.",
    unit="file",
)
_END_OF_STREAM = b"\xff\xff\xff\xff\0\0\0\0"


def arrow_units(file: DataFile, stream: Stream, wanted: ColumnNames | None, unit_bytes: int) -> Iterator[Unit]:
    reader = open_arrow(stream)
    is_stream = isinstance(reader, pa.ipc.RecordBatchStreamReader)
    batches = reader if is_stream else map(reader.get_batch, range(reader.num_record_batches))
    columns = matching_columns(reader.schema, wanted) or reader.schema.names
    slices = (
        batch.select(columns).slice(start, BATCH_ROWS)
        for batch in unless_bomb(file, map(_within_its_buffers, batches))
        for start in range(0, len(batch), BATCH_ROWS)
    )
    last: Batches | None = None  # held back, since only the end of the file shows whether it is whole
    for unit in batch_units(slices, unit_bytes, 0, notes_of_unread(reader.schema, columns)):
        if last:
            yield last
        last = replace(unit, size=unit.data.size)
    if is_stream and not _has_end_mark(stream):
        yield replace(last, notes=(*last.notes, SHORT_STREAM)) if last else ParsedRows([], 0, (SHORT_STREAM,))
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
