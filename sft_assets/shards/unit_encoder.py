"""A unit's rows to a token shard. Every row ends up as examples or as a drop."""

import time
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import accumulate, chain, repeat, zip_longest
from typing import Any

import numpy as np
import pyarrow as pa

from sft_assets.core.drops import drops_to_arrow
from sft_assets.core.encoded_rows import EncodedRows
from sft_assets.core.errors import UserError
from sft_assets.core.notes import Note, merge_findings
from sft_assets.core.ragged import Ragged
from sft_assets.core.segments import SEGMENT, trained_counts
from sft_assets.kinds.base import RowKind
from sft_assets.kinds.text_columns import doubts_about_columns, notes_of_columns
from sft_assets.recipe.checks import Checks
from sft_assets.recipe.source import SourceSpec
from sft_assets.rows.columns import calls_unused
from sft_assets.rows.rules.base import RuleFailed
from sft_assets.shards.collected import Collected
from sft_assets.shards.shard import TokenShard, content_hashes
from sft_assets.shards.source_reader import Lost, SaidBatch, SourceReader
from sft_assets.shards.stored import stored_example
from sft_assets.shards.tally import Tally, length_histogram
from sft_assets.sources import units
from sft_assets.sources.raw import Shape
from sft_assets.sources.units import NULLS_DROPPED, Batch, Blank, NullsDropped, TextBatch, in_batches
from sft_assets.tokenizer.decode import DecodedSegment, decode_segments
from sft_assets.tokenizer.text_encoder import TextEncoder


@dataclass(frozen=True)
class UnitBatches:
    batches: Iterable[Batch]
    size: int
    file_notes: Iterable[Note] = ()


@dataclass(frozen=True)
class EncodedUnit:
    shard: TokenShard
    span: int  # the row numbers that the unit covers, blank lines included
    tally: Tally


class UnitEncoder:
    def __init__(self, text_encoder: TextEncoder, kind: RowKind, spec: SourceSpec, shape: Shape) -> None:
        self._text = text_encoder
        self._kind = kind
        self._spec, self._shape = spec, shape
        self._keep_columns = tuple(spec.keep_columns)
        self._has_parts = bool(spec.transform)
        self._reader = SourceReader(kind, spec, shape)
        self.text_column = self._reader.text_column
        self._rows = kind.encoder(text_encoder, spec, shape)
        self._dtype = np.uint16 if text_encoder.info.vocab_size <= 2**16 else np.uint32

    def encode(self, items: Iterable[Any], size: int, file_notes: Iterable[Note] = ()) -> EncodedUnit:
        """Encodes one unit's items, as `encode_together` does."""
        return self.encode_together([UnitBatches(in_batches(items, units.BATCH_ROWS), size, file_notes)])[0]

    def encode_together(self, inputs: Sequence[UnitBatches], checks: Checks | None = None) -> list[EncodedUnit]:
        """Encodes units, with the result that each would have alone. Raises `EngineMismatch` if an audit fails.

        Given the source's `checks`, it gives up on a unit that is far past them.
        """
        started = time.perf_counter()
        units = [Collected() for _ in inputs]
        for unit, own in zip(units, inputs, strict=True):
            unit.note(0, own.file_notes)
        for batches in zip_longest(*(own.batches for own in inputs)):
            self._add_batches([(unit, items) for unit, items in zip(units, batches, strict=True) if items])
            for unit in units:
                _require_some_use(unit, checks)
        shards = list(map(self._shard, units))
        seconds = (time.perf_counter() - started) / len(units)
        return [
            EncodedUnit(shard, unit.span, self._tally(unit, shard, own.size, seconds))
            for own, unit, shard in zip(inputs, units, shards, strict=True)
        ]

    def decode_parts(self, shard: TokenShard, entry: int, max_characters: int) -> dict[str, list[DecodedSegment]]:
        """Returns an example as text, by the title of each part, such as a pair's `chosen`. A lone part has none."""
        decoded = decode_segments(stored_example(shard, entry, self._kind), self._text.reference, max_characters)
        columns = {} if shard.columns is None else shard.columns[entry].as_py()
        return {
            title: [own for own in decoded if start <= own.segment.start < stop]
            for title, start, stop in self._kind.shown_parts(len(shard.ids[entry]), columns)
        }

    def _add_batches(self, batches: list[tuple[Collected, Batch]]) -> None:
        """Reads a batch of each unit, encodes as one batch all the rows that could be read, and accounts for each."""
        read = [self._read_batch(items, unit) for unit, items in batches]
        contents = [said.contents for said, _ in read]
        with self._text.joining([rows for own in contents for rows in _batch_rows(len(own))]):
            encoded = self._rows.encode(contents[0] if len(contents) == 1 else list(chain.from_iterable(contents)))
        bounds = list(accumulate(map(len, contents), initial=0))
        for (unit, _), (said, losses), own in zip(batches, read, encoded.split(bounds), strict=True):
            self._account(unit, said, losses, own)

    def _account(self, unit: Collected, said: SaidBatch, losses: dict[int, list[Lost]], encoded: EncodedRows) -> None:
        for index, rejection in encoded.rejected.items():
            losses.setdefault(said.numbers[index], []).append(Lost(rejection, said.row_ids[index]))
        is_one_for_one = not encoded.rejected and len(encoded.rows) == len(said.numbers)

        def by_example(by_row: list[Any]) -> list[Any]:
            return by_row if is_one_for_one else [by_row[index] for index in encoded.rows]

        rows = by_example(said.numbers)
        with_examples = set(rows) if losses else set()
        for number in sorted(losses):
            unit.lose(number, losses[number], number in with_examples)

        unit.batches.append(encoded)
        unit.rows += rows
        unit.row_ids += by_example(said.row_ids)
        if self._kind.has_prompts:
            unit.prompt_hashes += by_example(said.prompt_hashes)
        if self._keep_columns:
            unit.kept += by_example(said.kept)
        if self._has_parts:
            unit.parts += by_example(said.parts)
        for index in sorted(encoded.notes):
            unit.note(said.numbers[index], encoded.notes[index])

    def _read_batch(self, items: Batch, unit: Collected) -> tuple[SaidBatch, dict[int, list[Lost]]]:
        """Returns what the rows say, and by row number what is lost of them."""
        losses: dict[int, list[Lost]] = {}
        first_number = unit.span + 1
        unit.span += len(items)
        with_every_column = [items.first_row] if isinstance(items, TextBatch) else items
        unit.note(first_number, notes_of_columns(with_every_column, self._spec, self._shape))
        if batch := self._reader.read_all(items, first_number):
            unit.read += len(items)
            return batch, losses
        assert isinstance(items, list), "a batch of texts is always read in one go"
        read, has_rules = self._reader.read, self._reader.has_rules
        numbers, said = [], []
        for number, item in enumerate(items, first_number):
            if item is Blank:
                continue
            unit.read += 1
            try:
                results = read(item)
            except RuleFailed as failure:
                raise RuleFailed(failure.problem, number) from None
            if has_rules:
                unit.count_rules(number, results)
            for result in results:
                if isinstance(result, Lost):
                    losses.setdefault(number, []).append(result)
                    continue
                if type(item) is NullsDropped:
                    unit.note(number, [NULLS_DROPPED])
                numbers.append(number)
                said.append(result)
        return SaidBatch.of(numbers, said), losses

    def _shard(self, unit: Collected) -> TokenShard:
        ids = Ragged.concatenate([batch.ids for batch in unit.batches], self._dtype)
        batches = unit.batches or [self._rows.encode([])]  # a shard without rows has its kind's columns too
        columns = _join_columns([batch.columns for batch in batches if batch.columns is not None])
        return TokenShard(
            ids=ids,
            segments=Ragged.concatenate([batch.segments for batch in unit.batches], SEGMENT),
            rows=np.array(unit.rows, np.uint32),
            hashes=_hashes(ids, columns if self._kind.has_prompts else None),
            rejected=drops_to_arrow(drop for drop, _ in unit.drops),
            row_ids=np.array(unit.row_ids, np.uint64),
            rejected_row_ids=np.array([row_id for _, row_id in unit.drops], np.uint64),
            columns=columns,
            prompt_hashes=np.array(unit.prompt_hashes, np.uint64) if self._kind.has_prompts else None,
            kept_columns=_kept_columns(self._keep_columns, unit.kept) if self._keep_columns else None,
            parts=np.array(unit.parts, np.uint32) if self._has_parts else None,
        )

    def _tally(self, unit: Collected, shard: TokenShard, size: int, seconds: float) -> Tally:
        drops = [drop for drop, _ in unit.drops]
        tokens = trained = len(shard.ids.values)
        if self._kind.has_mask:
            trained = int(trained_counts(self._kind.with_default_mask(shard.segments)).sum())
        findings = [own for own in unit.findings() if not calls_unused(own.note, self._reader.columns)]
        findings += doubts_about_columns(findings, self._spec, self._shape)
        return Tally(
            read=unit.read,
            examples=len(shard.ids),
            tokens=tokens,
            trained=trained,
            rejected=dict(unit.rejected),
            first_rejections={drop.reason: drop for drop in reversed(drops)},
            findings=merge_findings(findings),
            lengths=length_histogram(self._kind.sequence_lengths(shard.ids.lengths, shard.columns)),
            engines={self._text.engine_name: 1},
            bytes=size,
            seconds=seconds,
        )


def _batch_rows(rows: int) -> list[int]:
    """Returns the sizes of the batches that so many rows make. A `TextBatch` may stand for several."""
    return [min(units.BATCH_ROWS, rows - start) for start in range(0, rows, units.BATCH_ROWS)]


def _hashes(ids: Ragged, numbers: pa.StructArray | None) -> np.ndarray:
    """Returns a hash of each example's ids and of its numbers, which say where its parts end and what its label is."""
    if numbers is None:
        return content_hashes(ids, repeat(0))
    seeds = np.zeros(len(ids), np.uint64)
    for column in numbers.flatten():
        seeds = seeds << np.uint64(32) | np.from_dlpack(column.cast(pa.uint64())).view(np.uint64)
    return content_hashes(ids, seeds.tolist())


def _require_some_use(unit: Collected, checks: Checks | None) -> None:
    """Raises once very many of a unit's rows are rejected, if they are most of it and more than its checks allow."""
    if checks is None or not unit.rejected:
        return
    counted = checks.counted(unit.rejected)
    rejected = sum(counted.values())
    if rejected > max(units.MAX_JUNK_ROWS, unit.read * max(checks.max_rejected, 0.5)):
        reason = max(counted, key=counted.__getitem__)
        first = next(drop for drop, _ in unit.drops if drop.reason == reason)
        raise RuleFailed(
            f"{reason}: {first.detail.rstrip('.')}. Over {units.MAX_JUNK_ROWS:,} rows near it are rejected too, which "
            f"is the limit, so the file is read no further. Fix the rows, or list `{reason}` in `checks.ignore`.",
            first.row,
        )


def _kept_columns(names: tuple[str, ...], rows: list[tuple[bytes | None, ...]]) -> pa.StructArray:
    return pa.array(rows, pa.struct([(name, pa.large_string()) for name in names]))


def _join_columns(tables: list[pa.Table]) -> pa.StructArray | None:
    if not tables:
        return None
    try:
        table = pa.concat_tables(tables, promote_options="permissive")
        return table.to_struct_array().combine_chunks() if len(table) else pa.array([], pa.struct(table.schema))
    except pa.ArrowException as error:
        raise UserError(f"a column changes its type, so the rows make no one table: {error}") from None
