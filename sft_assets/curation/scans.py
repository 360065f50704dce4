"""A unit's scans, stored beside its shard: its rows' signatures, or the list of those that are contaminated.

Each is an Arrow file, with a record that is saved after it and so says that it is whole.
"""

from dataclasses import dataclass
from pathlib import Path

import msgspec
import numpy as np
import pyarrow as pa

from sft_assets.core.ragged import Ragged
from sft_assets.curation.near_dedup.signatures import MINHASHES, Signatures
from sft_assets.store.atomic import new_file, save_record
from sft_assets.store.seals import Seal

CONTAMINATED_ROWS = pa.schema({"key": pa.int64(), "detail": pa.string(), "match": pa.string(), "score": pa.float64()})


class ScanRecord(msgspec.Struct, frozen=True):
    rows: int  # that got a signature, or were searched
    files: dict[str, Seal]


class ScannedUnit(msgspec.Struct, frozen=True, array_like=True):
    """One of a dataset's units, with the files of the scans that the dataset asks for."""

    place: str  # `SOURCE:FILE`
    row_base: int
    rows: int  # that got a signature, or without signatures, were searched
    signatures: str | None = None
    contaminated: str | None = None


@dataclass(frozen=True)
class UnitSignatures:
    keys: np.ndarray  # [rows], in order
    signatures: Signatures

    def to_arrow(self) -> pa.RecordBatch:
        own = self.signatures
        minhashes = pa.FixedSizeListArray.from_arrays(own.minhashes.ravel(), MINHASHES)
        return pa.record_batch(
            {"key": self.keys, "sample": own.samples.to_arrow(), "digest": own.digests, "minhashes": minhashes}
        )

    @classmethod
    def open(cls, path: str) -> "UnitSignatures":
        scan = open_scan(path)
        samples = Ragged(np.from_dlpack(scan["sample"].values), np.from_dlpack(scan["sample"].offsets))
        minhashes = np.from_dlpack(scan["minhashes"].values).reshape(-1, MINHASHES)
        return cls(np.from_dlpack(scan["key"]), Signatures(samples, np.from_dlpack(scan["digest"]), minhashes))


def record_path(scan: Path) -> Path:
    return scan.with_suffix(".json")


def save_scan(path: Path, scan: pa.RecordBatch, rows: int) -> ScanRecord:
    with new_file(path) as draft, pa.OSFile(str(draft), "wb") as sink, pa.ipc.new_file(sink, scan.schema) as writer:
        writer.write_batch(scan)
    record = ScanRecord(rows, {path.name: Seal.of(path)})
    save_record(record_path(path), record)
    return record


def open_scan(path: str) -> pa.RecordBatch:
    with pa.memory_map(path) as source:  # the mapping outlives the descriptor
        return pa.ipc.open_file(source).get_batch(0)
