"""A reader for each kind of file. Each cuts a file into units."""

from collections.abc import Iterator

import msgspec
import pyarrow.parquet as pq

from sft_assets.core.errors import UserError
from sft_assets.core.notes import Note
from sft_assets.recipe.source import FileOptions, SourceSpec
from sft_assets.sources import units
from sft_assets.sources.files import FORMAT_OF_SUFFIX, DataFile, suffix_of
from sft_assets.sources.readers import arrow, delimited, event_log, json_array, json_lines, parquet, plain_text
from sft_assets.sources.readers.other_formats import refuse_other_formats
from sft_assets.sources.stream import Stream
from sft_assets.sources.units import Batch, Blank, ParsedRows, Unit, in_batches, naming_file_in_errors

_SAMPLE_UNIT_BYTES = 1 << 18
_SPLIT_GROWTH = 16


def unit_bytes_of(spec: SourceSpec) -> int:
    """Returns the size of a source's units. A worker holds a unit's tokens, which `split_turns` multiplies."""
    return units.UNIT_BYTES // _SPLIT_GROWTH if spec.split_turns else units.UNIT_BYTES


def read_units(file: DataFile, spec: SourceSpec, column: str | None, unit_bytes: int | None = None) -> Iterator[Unit]:
    """Cuts a file into units, with the reader for its format.

    Given a `column`, Parquet and Arrow files are read for that column, and any that the source's keys name.
    Passing `unit_bytes` says that the caller may stop early, so a Hub file is not downloaded whole.
    """
    kind, spec = format_of(file, spec), _with_card(file, spec)
    whole = unit_bytes is None
    unit_bytes = unit_bytes or unit_bytes_of(spec)
    with naming_file_in_errors(file):
        if kind == "parquet" and not file.is_local:  # a look at its start would cost a request
            yield from parquet.parquet_units(file, spec.columns_to_read(column), unit_bytes, whole)
            return
        with file.open(whole) as source:
            stream = Stream(file, source, spec.encoding)
            refuse_other_formats(file, stream.magic, is_text=kind == "text")
            if kind == "parquet" or (stream.magic.startswith(b"PAR1") and kind != "text"):
                if stream.is_compressed:
                    raise UserError(f"{file} is Parquet inside a compressed file. Unpack it.")
                yield from parquet.parquet_units(file, spec.columns_to_read(column), unit_bytes, whole)
            elif kind == "arrow":
                yield from arrow.arrow_units(file, stream, spec.columns_to_read(column), unit_bytes)
            elif kind == "csv":
                yield from delimited.csv_units(file, stream, spec, unit_bytes)
            elif kind == "text":
                yield from plain_text.text_units(stream, spec.documents, unit_bytes)
            elif kind is None and stream.head.lstrip()[:1] not in (b"{", b"[", b""):
                raise UserError(f"{file}: can't tell its format. Set `format` to json, parquet, arrow, csv or text.")
            elif kind == "jsonl" or (spec.field is None and json_lines.is_json_lines(stream.head, file.name)):
                if event_log.is_event_log(stream.head, spec.with_templates_as_columns()):
                    yield event_log.event_log_unit(file, stream)
                else:
                    yield from json_lines.jsonl_units(file, stream, unit_bytes)
            else:
                yield from json_array.array_units(file, stream, spec.field, unit_bytes)


def read_batches(unit: Unit, text_column: str | None) -> Iterator[Batch]:
    """Yields a unit's items in batches. A `text_column` says that nothing else of a row is needed."""
    if text_column and isinstance(unit, json_lines.JsonLines):
        return unit.text_batches(text_column)
    return in_batches(unit.rows(), units.BATCH_ROWS)


def read_first(file: DataFile, spec: SourceSpec, column: str | None, limit: int) -> Iterator[ParsedRows]:
    """Yields the file's first `limit` rows, reading little more than those."""
    items, size = [], 0
    notes: tuple[Note, ...] = ()
    unit_bytes = unit_bytes_of(spec)
    for unit in read_units(file, spec, column, _SAMPLE_UNIT_BYTES):
        size += unit.size
        notes += unit.notes
        with naming_file_in_errors(file):
            for item in unit.rows():
                items.append(item)
                if item is not Blank:
                    limit -= 1
                if limit == 0:
                    yield ParsedRows(items, size, notes)
                    return
        if size >= unit_bytes // 8 or len(items) * units.ROW_OVERHEAD >= unit_bytes:
            yield ParsedRows(items, size, notes)
            items, size, notes = [], 0, ()
    if items or notes:
        yield ParsedRows(items, size, notes)


def stored_columns(file: DataFile, spec: SourceSpec) -> list[str] | None:
    """Returns the top-level columns in the schema of a Parquet or Arrow file, or None for another format."""
    kind = format_of(file, spec)
    if kind == "text":
        return None
    with naming_file_in_errors(file), file.open(whole=False) as source:
        if kind == "parquet" or source.read(4) == b"PAR1":
            return pq.ParquetFile(source).schema_arrow.names
        source.seek(0)
        return arrow.open_arrow(Stream(file, source, None)).schema.names if kind == "arrow" else None


def format_of(file: DataFile, spec: SourceSpec) -> str | None:
    return spec.format or FORMAT_OF_SUFFIX.get(suffix_of(file.name))


def _with_card(file: DataFile, spec: SourceSpec) -> SourceSpec:
    """Returns the source's keys, with those that the dataset's card adds."""
    if file.card is None:
        return spec
    given = msgspec.to_builtins(file.card)
    return spec.model_copy(update={key: given[key] for key in FileOptions.model_fields if key in given})
