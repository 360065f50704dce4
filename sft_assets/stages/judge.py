"""The verdicts on tokenized sources, and for each that fails a ledger of its rejected rows."""

import dataclasses
from collections.abc import Iterator, Mapping

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from msgspec.structs import replace

from sft_assets.checks.verdicts import Verdict, check_source
from sft_assets.recipe.partitions import Partition
from sft_assets.recipe.tokenizer import tokens_label
from sft_assets.shards.shard import TokenShard
from sft_assets.shards.source_index import SourceIndex
from sft_assets.stages.tokenize import Tokenized
from sft_assets.store.atomic import new_file
from sft_assets.store.store import Store

# The first columns of a dataset's `rejected.parquet`.
_SCHEMA = pa.schema(
    {"source": pa.string(), "file": pa.string(), "row": pa.int64(), "reason": pa.string(), "detail": pa.string()}
)


def judge(tokens: Tokenized, partitions: Mapping[str, Partition], store: Store) -> dict[str, list[Verdict]]:
    """Returns the verdicts on each source that has tokens.

    One that fails is in no published dataset, so its rejected rows are written where its verdict says.
    """
    verdicts = {key: verdicts_on(index, partitions[key], store) for key, index in tokens.indexes.items()}
    with store.writing():
        for key in [*tokens.indexes, *tokens.failures]:
            store.root.rejected(key).unlink(missing_ok=True)
            if key in verdicts and not all(own.passed for own in verdicts[key]) and tokens.indexes[key].tally.rejected:
                _write_ledger(tokens.indexes[key], store)
    return verdicts


def verdicts_on(index: SourceIndex, partition: Partition, store: Store) -> list[Verdict]:
    """Returns a source's verdicts. They name the tokenizer, as a source may fail under just one."""
    labelled = replace(index, key=tokens_label(store.root.tokenizer_name, index.key))
    verdicts = check_source(labelled, partition.checks)
    for number, verdict in enumerate(verdicts):
        if verdict.check == "reject_rate" and not verdict.passed:
            advice = f"{verdict.advice}\n  Every rejected row is in {store.root.rejected(index.key)}"
            verdicts[number] = dataclasses.replace(verdict, advice=advice)
    return verdicts


def _write_ledger(index: SourceIndex, store: Store) -> None:
    with new_file(store.root.rejected(index.key)) as draft, pq.ParquetWriter(draft, _SCHEMA) as writer:
        for table in _drops(index, store):
            writer.write_table(table)


def _drops(index: SourceIndex, store: Store) -> Iterator[pa.Table]:
    for file, shard in index.shards():
        if count := len(drops := TokenShard.open(store.root.shards / shard.name).rejected):
            origin = [
                pa.repeat(index.key, count),
                pa.repeat(file.name, count),
                pc.add(drops.field("row"), shard.row_base),
            ]
            columns = [*origin, drops.field("reason"), drops.field("detail")]
            yield pa.table(columns, names=_SCHEMA.names).cast(_SCHEMA).sort_by("row")
