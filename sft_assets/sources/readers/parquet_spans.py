"""Where in a Parquet file the bytes are that a reader of some row groups and columns needs."""

from collections.abc import Iterable
from typing import BinaryIO

import pyarrow.parquet as pq

from sft_assets.core.spans import Span
from sft_assets.sources.partial_file import read_span

_TRAILER_BYTES = 8  # the footer's length, and PAR1
_OLD_WRITERS_SLACK = 100  # parquet-mr before 1.2.9 left a dictionary's header out of a chunk's size


def footer_span(source: BinaryIO, size: int) -> Span:
    length = int.from_bytes(read_span(source, (size - _TRAILER_BYTES, size))[:4], "little")
    return max(size - length - _TRAILER_BYTES, 0), size


def chunk_spans(metadata: pq.FileMetaData, groups: Iterable[int], columns: list[str] | None, size: int) -> list[Span]:
    """Returns the spans of these top-level columns, or of all, in these row groups."""
    paths = [metadata.schema.column(leaf).path for leaf in range(metadata.num_columns)]
    prefixes = tuple(f"{name}." for name in columns or ())
    leaves = [leaf for leaf, path in enumerate(paths) if columns is None or f"{path}.".startswith(prefixes)]
    spans = []
    for group in map(metadata.row_group, groups):
        for chunk in map(group.column, leaves):
            offsets = (chunk.data_page_offset, chunk.dictionary_page_offset)
            start = min((offset for offset in offsets if offset and offset > 0), default=0)
            spans.append((min(start, size), min(start + chunk.total_compressed_size + _OLD_WRITERS_SLACK, size)))
    return spans
