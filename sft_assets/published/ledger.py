"""`rejected.parquet`: a drop for every row that a dataset's sources held and that it could not use."""

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from sft_assets.core.drops import REASONS, Drop
from sft_assets.published.manifest import Manifest, rejected_by_reason

LEDGER = "rejected.parquet"
SCHEMA = pa.schema(
    {
        "source": pa.string(),
        "file": pa.string(),
        "row": pa.int64(),
        "reason": pa.string(),
        "detail": pa.string(),
        "match": pa.string(),
        "score": pa.float64(),
    }
)


@dataclass(frozen=True)
class DropSummary:
    reason: str
    count: int
    first: list[Drop]

    @property
    def meaning(self) -> str:
        return REASONS[self.reason].meaning


def write_ledger(folder: Path, tables: Iterable[pa.Table]) -> None:
    with pq.ParquetWriter(folder / LEDGER, SCHEMA, compression="zstd") as writer:
        for table in tables:
            writer.write_table(table.cast(SCHEMA))


def find_drop(folder: Path, source: str, file: str, row: int) -> Drop | None:
    """Returns a row's drop. It reads a row group whole only if that has the row."""
    ledger = pq.ParquetFile(folder / LEDGER, read_dictionary=["source", "file"])
    for group in range(ledger.num_row_groups):
        origins = ledger.read_row_group(group, ["source", "file", "row"])
        for number in np.flatnonzero(np.from_dlpack(origins["row"].combine_chunks()) == row).tolist():
            if origins.slice(number, 1).to_pylist() == [{"source": source, "file": file, "row": row}]:
                return Drop(**ledger.read_row_group(group).slice(number, 1).to_pylist()[0])
    return None


def summarize_drops(manifest: Manifest, folder: Path, each: int) -> list[DropSummary]:
    """Returns each reason, commonest first, with its count and its first few rows."""
    counts = rejected_by_reason(manifest.sources.values())
    summaries = [DropSummary(reason, count, []) for reason, count in counts.most_common()]
    for batch in pq.ParquetFile(folder / LEDGER).iter_batches():
        for summary in summaries:
            if wanted := each - len(summary.first):
                rows = batch.filter(pc.equal(batch["reason"], summary.reason))[:wanted]
                summary.first.extend(Drop(**row) for row in rows.to_pylist())
    return summaries
