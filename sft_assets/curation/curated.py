"""The result of curating a dataset: the rows that it leaves out, by shard."""

from dataclasses import dataclass
from pathlib import Path

import msgspec
import numpy as np
import pyarrow as pa

from sft_assets.core.notes import ReportedWarning
from sft_assets.published.manifest import MatchSample
from sft_assets.shards.shard import TokenShard
from sft_assets.store.atomic import load_record, save_record
from sft_assets.store.seals import Seal, all_hold

# A row's key is its number within the unit, and below that its place among those that `transform` made of that row.
PART_BITS = 32
DROPS_FILE = "drops.arrow"  # a record batch for each shard
DROPS = pa.schema(
    {
        "row": pa.int64(),
        "part": pa.int64(),  # among the rows that `transform` made of that one, from 0
        "reason": pa.string(),
        "detail": pa.string(),
        "match": pa.string(),
        "score": pa.float64(),
    }
)
_RECORD = "curated.json"


class CuratedRecord(msgspec.Struct, frozen=True):
    fingerprint: str
    inputs: dict[str, str]  # a fingerprint for each thing that it depends on, to say what changed
    scans: list[str]  # how the names of the files that it was made from begin
    compared: dict[str, int]  # rows, by source
    dropped: dict[str, dict[str, int]]  # rows, by source and reason
    matches: list[MatchSample]
    warnings: list[ReportedWarning]
    files: dict[str, Seal]


@dataclass(frozen=True)
class Curated:
    folder: Path
    record: CuratedRecord

    @classmethod
    def load(cls, folder: Path) -> "Curated | None":
        record = load_record(folder / _RECORD, CuratedRecord)
        return cls(folder, record) if record else None

    def save(self) -> None:
        save_record(self.folder / _RECORD, self.record)

    def is_intact(self) -> bool:
        return all_hold(self.record.files, self.folder)

    @property
    def fingerprint(self) -> str:
        return self.record.fingerprint

    @property
    def matches(self) -> list[MatchSample]:
        return self.record.matches

    @property
    def warnings(self) -> list[ReportedWarning]:
        return self.record.warnings

    def drops_of(self, shard: int) -> pa.Table | None:
        """Returns the `DROPS` of a shard in order of row, or None if it has none.

        Shards are numbered through the dataset's sources and their files, and rows from 1 within the shard's unit.
        Curating knows no tokenizer, so it may name a row that tokenizing rejected.
        """
        with pa.memory_map(str(self.folder / DROPS_FILE)) as source:
            drops = pa.ipc.open_file(source).get_batch(shard)
        return pa.Table.from_batches([drops]) if len(drops) else None


def row_keys(shard: TokenShard) -> np.ndarray:
    """Returns the key of each example's row."""
    keys = shard.rows.astype(np.int64) << PART_BITS
    return keys if shard.parts is None else keys | shard.parts
