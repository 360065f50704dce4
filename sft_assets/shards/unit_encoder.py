"""A unit's rows to a token shard. Every row ends up as examples or as a drop."""

import time
from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from itertools import islice
from typing import Any

import numpy as np
import pyarrow as pa

from sft_assets.core.drops import REASONS, Drop, drops_to_arrow
from sft_assets.core.encoded_rows import EncodedRows
from sft_assets.core.errors import RowRejected, UserError
from sft_assets.core.examples import Example
from sft_assets.core.notes import Finding, Note, merge_findings
from sft_assets.core.ragged import Ragged
from sft_assets.core.segments import SEGMENT, trained_counts
from sft_assets.kinds.base import RowKind
from sft_assets.recipe.source import SourceSpec
from sft_assets.shards.shard import TokenShard, content_hash
from sft_assets.shards.source_reader import Lost, Said, SourceReader
from sft_assets.shards.tally import Tally, length_histogram
from sft_assets.sources.raw import Shape
from sft_assets.sources.units import NULLS_DROPPED, Blank, NullsDropped
from sft_assets.tokenizer.decode import DecodedSegment, decode_segments
from sft_assets.tokenizer.text_encoder import EngineMismatch, TextEncoder

_BATCH_ROWS = 2048


@dataclass(frozen=True)
class EncodedUnit:
    shard: TokenShard
    span: int  # the row numbers that the unit covers, blank lines included
    tally: Tally
    mismatch: str | None = None  # what the audit found, if it caught an engine and the unit was done again


@dataclass
class _Collected:
    """What a unit's batches have given so far."""

    span: int = 0
    read: int = 0
    batches: list[EncodedRows] = field(default_factory=list)
    rows: list[int] = field(default_factory=list)  # [examples]
    row_ids: list[int] = field(default_factory=list)  # [examples]
    prompt_hashes: list[int] = field(default_factory=list)  # [examples], if the kind has prompts
    kept: list[tuple[bytes | None, ...]] = field(default_factory=list)  # [examples], if the source keeps columns
    drops: list[tuple[Drop, int]] = field(default_factory=list)  # each with its row's id
    notes: Counter[Note] = field(default_factory=Counter)
    first_noted: dict[Note, int] = field(default_factory=dict)

    def note(self, row: int, notes: Iterable[Note]) -> None:
        for note in notes:
            self.notes[note] += 1
            self.first_noted.setdefault(note, row)

    def drop(self, row: int, row_id: int, rejection: RowRejected) -> None:
        self.drops.append((Drop(row, rejection.reason, rejection.detail), row_id))
        if note := REASONS[rejection.reason].note:
            self.note(row, [note])


class UnitEncoder:
    def __init__(self, text_encoder: TextEncoder, kind: RowKind, spec: SourceSpec, shape: Shape) -> None:
        self._text = text_encoder
        self._kind = kind
        self._keep_columns = spec.keep_columns
        self._reader = SourceReader(kind, spec, shape)
        self._rows = kind.encoder(text_encoder, spec, shape)
        self._dtype = np.uint16 if text_encoder.info.vocab_size <= 2**16 else np.uint32

    def encode(
        self, read_items: Callable[[], Iterable[Any]], size: int, file_notes: Iterable[Note] = ()
    ) -> EncodedUnit:
        """Encodes a unit's items, and reads them a second time if an engine fails its audit."""
        try:
            return self._encode(read_items(), size, file_notes)
        except EngineMismatch as mismatch:
            return replace(self._encode(read_items(), size, file_notes), mismatch=str(mismatch))

    def decode(self, shard: TokenShard, entry: int, max_characters: int) -> list[DecodedSegment]:
        """Returns one of a shard's examples as text, under the default mask."""
        segments = self._kind.with_default_mask(shard.segments.slice(entry, entry + 1))
        example = Example.from_segments(shard.ids[entry], segments.values)
        return decode_segments(example, self._text.reference, max_characters)

    def _encode(self, items: Iterable[Any], size: int, file_notes: Iterable[Note]) -> EncodedUnit:
        started = time.perf_counter()
        items, unit = iter(items), _Collected()
        unit.note(0, file_notes)
        while batch := list(islice(items, _BATCH_ROWS)):
            self._add_batch(batch, unit)
        unit.drops.sort(key=lambda pair: pair[0].row)
        shard = self._shard(unit)
        return EncodedUnit(shard, unit.span, self._tally(unit, shard, size, time.perf_counter() - started))

    def _add_batch(self, items: list[Any], unit: _Collected) -> None:
        """Reads each row and gives it its id, and then encodes all that could be read."""
        read = self._reader.read
        numbers: list[int] = []
        said: list[Said] = []
        for number, item in enumerate(items, unit.span + 1):
            if item is Blank:
                continue
            unit.read += 1
            for result in read(item):
                if isinstance(result, Lost):
                    unit.drop(number, result.row_id, result.rejection)
                    continue
                if type(item) is NullsDropped:
                    unit.note(number, [NULLS_DROPPED])
                numbers.append(number)
                said.append(result)
        unit.span += len(items)

        encoded = self._rows.encode([result.content for result in said])
        for index, rejection in encoded.rejected.items():
            unit.drop(numbers[index], said[index].row_id, rejection)
        unit.batches.append(encoded)
        unit.rows += [numbers[index] for index in encoded.rows]
        unit.row_ids += [said[index].row_id for index in encoded.rows]
        if self._kind.has_prompts:
            unit.prompt_hashes += [said[index].prompt_hash for index in encoded.rows]
        if self._keep_columns:
            unit.kept += [said[index].kept for index in encoded.rows]
        for index in sorted(encoded.notes):
            unit.note(numbers[index], encoded.notes[index])

    def _shard(self, unit: _Collected) -> TokenShard:
        ids = Ragged.concatenate([batch.ids for batch in unit.batches], self._dtype)
        return TokenShard(
            ids=ids,
            segments=Ragged.concatenate([batch.segments for batch in unit.batches], SEGMENT),
            rows=np.array(unit.rows, np.uint32),
            hashes=np.fromiter(map(content_hash, ids), np.uint64, len(ids)),
            rejected=drops_to_arrow(drop for drop, _ in unit.drops),
            row_ids=np.array(unit.row_ids, np.uint64),
            rejected_row_ids=np.array([row_id for _, row_id in unit.drops], np.uint64),
            columns=_join_columns([batch.columns for batch in unit.batches if batch.columns is not None]),
            prompt_hashes=np.array(unit.prompt_hashes, np.uint64) if self._kind.has_prompts else None,
            kept_columns=_kept_columns(self._keep_columns, unit.kept) if self._keep_columns else None,
        )

    def _tally(self, unit: _Collected, shard: TokenShard, size: int, seconds: float) -> Tally:
        drops = [drop for drop, _ in unit.drops]
        tokens = trained = len(shard.ids.values)
        if self._kind.has_mask:
            trained = int(trained_counts(self._kind.with_default_mask(shard.segments)).sum())
        findings = (Finding(note, count, row=unit.first_noted[note]) for note, count in unit.notes.items())
        return Tally(
            read=unit.read,
            examples=len(shard.ids),
            tokens=tokens,
            trained=trained,
            rejected=dict(Counter(drop.reason for drop in drops)),
            first_rejections={drop.reason: drop for drop in reversed(drops)},
            findings=merge_findings(finding for finding in findings if not self._reader.answers(finding.note)),
            lengths=length_histogram(shard.ids.lengths),
            engines={self._text.engine_name: 1},
            bytes=size,
            seconds=seconds,
        )


def _kept_columns(names: tuple[str, ...], rows: list[tuple[bytes | None, ...]]) -> pa.StructArray:
    return pa.array(rows, pa.struct([(name, pa.large_string()) for name in names]))


def _join_columns(tables: list[pa.Table]) -> pa.StructArray | None:
    if not tables:
        return None
    try:
        return pa.concat_tables(tables, promote_options="permissive").to_struct_array().combine_chunks()
    except pa.ArrowException as error:
        raise UserError(f"a column changes its type, so the rows make no one table: {error}") from None
