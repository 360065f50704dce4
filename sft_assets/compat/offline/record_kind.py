"""fms-hf-tuning's rows as a kind of row: its handlers do the encoding, and all that they make travels as columns."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from sft_assets.compat.offline.config import Handler
from sft_assets.compat.offline.handlers import Handlers, Row, Step, make_step
from sft_assets.core.dataset_rules import Rules
from sft_assets.core.encoded_rows import EncodedRows
from sft_assets.core.errors import RowRejected, UserError
from sft_assets.core.ragged import Ragged
from sft_assets.core.segments import SEGMENT
from sft_assets.formats.base import ShardedWriter
from sft_assets.formats.parquet_shards import split_folder, write_shard
from sft_assets.kinds.base import Fate, Fit, RowEncoder, RowKind, RowReader, StoredExamples
from sft_assets.mixing.catalog import Catalog
from sft_assets.mixing.plan import Split
from sft_assets.recipe.source import SourceSpec
from sft_assets.rows.identity import NO_ID
from sft_assets.sources.raw import Shape
from sft_assets.store.fingerprint import fingerprint
from sft_assets.tokenizer.frozen import TokenizerInfo
from sft_assets.tokenizer.text_encoder import TextEncoder

_GROUP_ROWS = 1000


@dataclass(frozen=True)
class Records(RowKind):
    handlers: list[Handler]
    model_max_length: int
    encodes_rows_apart = False  # a column's type comes from all the rows of a batch

    def token_inputs(self, tokenizer: TokenizerInfo) -> dict[str, str]:
        handlers = [handler.model_dump(mode="json") for handler in self.handlers]
        own = fingerprint(handlers, self.model_max_length, tokenizer.special_tokens, tokenizer.templates)
        return super().token_inputs(tokenizer) | {"the handlers": own}

    def reader(self, spec: SourceSpec, shape: Shape) -> RowReader:
        return _PlainRows()

    def encoder(self, text_encoder: TextEncoder, spec: SourceSpec, shape: Shape) -> RowEncoder:
        handlers = Handlers(text_encoder, self.model_max_length)
        return _HandlerChain([make_step(handler, handlers) for handler in self.handlers])

    def fit(self, stored: StoredExamples, rules: Rules) -> Fit:
        """Keeps every record whole: any cutting is the handlers' job."""
        lengths = stored.ids.lengths
        return Fit(lengths, lengths, np.zeros_like(lengths), np.full_like(lengths, Fate.whole))

    def published_segments(
        self, segments: Ragged, columns: pa.StructArray | None, lengths: np.ndarray, rules: Rules
    ) -> Ragged:
        return segments


@dataclass(frozen=True)
class _HandlerChain:
    steps: list[Step]

    def encode(self, contents: Sequence[Row]) -> EncodedRows:
        records = dict(enumerate(contents))
        rejected: dict[int, RowRejected] = {}
        for step in self.steps:
            results = dict(zip(records, step(list(records.values())), strict=True))
            rejected |= {index: result for index, result in results.items() if isinstance(result, RowRejected)}
            records = {index: result for index, result in results.items() if isinstance(result, dict)}
        no_tokens = np.zeros(len(records) + 1, np.int64)
        return EncodedRows(
            ids=Ragged(np.empty(0, np.uint32), no_tokens),
            segments=Ragged(np.empty(0, SEGMENT), no_tokens),
            rows=list(records),
            rejected=rejected,
            columns=_table(list(records.values())) if records else None,
        )


def _table(records: list[Row]) -> pa.Table:
    columns = {}
    for name in dict.fromkeys(name for record in records for name in record):
        try:
            columns[name] = pa.array([record.get(name) for record in records])
        except (pa.ArrowException, OverflowError) as error:
            raise UserError(f"the column `{name}` changes its type, which Parquet can't store: {error}") from None
    if not columns:
        raise UserError("the handlers leave no column.")
    return pa.table(columns)


def _has_empty_object(type: pa.DataType) -> bool:
    inner = [type.field(number).type for number in range(type.num_fields)]
    return (pa.types.is_struct(type) and not inner) or any(map(_has_empty_object, inner))


def common_schema(catalog: Catalog) -> pa.Schema:
    """Returns the schema that the records of all the shards fit into."""
    shards = [catalog.shard(number) for number in range(len(catalog.entries))]
    schemas = [pa.schema(shard.columns.type) for shard in shards if shard.columns is not None]
    try:
        schema = pa.unify_schemas(schemas, promote_options="permissive")
    except pa.ArrowException as error:
        raise UserError(f"A column changes its type, so the rows make no one table: {error}") from None
    for column in schema:
        if _has_empty_object(column.type):
            raise UserError(
                f"The column `{column.name}` holds an object that is empty in every row, which Parquet can't store. "
                "Remove it from the data, or with the handler `remove_columns`, under its `column_names`."
            )
    return schema


class RecordWriter(ShardedWriter):
    def __init__(self, folder: Path, split: Split, shards: int, schema: pa.Schema) -> None:
        super().__init__(folder, split, shards)
        self._places, self._catalog, self._schema = split.places, split.catalog, schema

    @staticmethod
    def estimate_bytes(rules: Rules, examples: float, tokens: float) -> float:
        return 0  # its examples have no tokens to go by

    def write(self, number: int, examples: range) -> None:
        starts = examples[::_GROUP_ROWS]
        groups = (self._records(self._places[start : min(start + _GROUP_ROWS, examples.stop)]) for start in starts)
        write_shard(split_folder(self.folder, self.split.name), number, groups)

    def _records(self, places: np.ndarray) -> pa.Table:
        """Gathers the records at these places. It visits each shard once, and then restores the order."""
        tables = [self._schema.empty_table()]
        for shard in np.unique(places["shard"]).tolist():
            columns = self._catalog.shard(shard).columns
            assert columns is not None
            tables.append(pa.Table.from_struct_array(columns.take(places["entry"][places["shard"] == shard])))
        by_shard = np.argsort(places["shard"], kind="stable")
        return pa.concat_tables(tables, promote_options="permissive").take(np.argsort(by_shard))


class _PlainRows:
    """Reads a row as it is stored, and gives it no id."""

    def read(self, row: Any) -> Row:
        if not isinstance(row, dict):
            raise RowRejected("unknown_shape", "expected an object")
        return row

    def identify(self, content: Row) -> int:
        return NO_ID
