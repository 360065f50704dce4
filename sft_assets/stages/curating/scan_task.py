"""What a worker does with a unit's texts: scan them for curating, or fetch those of a few rows to be shown."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa

from sft_assets.core.errors import UserError
from sft_assets.curation.curated import PART_BITS, row_keys
from sft_assets.curation.near_dedup.signatures import Signatures
from sft_assets.curation.row_texts import keyed_texts, text_batches
from sft_assets.curation.scans import CONTAMINATED_ROWS, ScanRecord, UnitSignatures, save_scan
from sft_assets.curation.words import words_of
from sft_assets.kinds import kind_of
from sft_assets.rows.texts import RoleText
from sft_assets.shards.shard import TokenShard
from sft_assets.shards.source_reader import read_contents
from sft_assets.sources.files import DataFile
from sft_assets.sources.units import Blank, out_of_memory
from sft_assets.stages.benchmarks import PinnedBenchmark, detector_for
from sft_assets.stages.curating.curate_keys import SCAN_PREFIX, SCAN_VERSION
from sft_assets.stages.reread import UnitTexts
from sft_assets.store.fingerprint import fingerprint


@dataclass(frozen=True)
class ScanSettings:
    compare: str | None  # None without near-duplicates
    benchmarks: tuple[PinnedBenchmark, ...]
    coverage: float

    @property
    def signatures_name(self) -> str | None:
        key = fingerprint(SCAN_VERSION, self.compare)
        return f"{SCAN_PREFIX}signatures-{key[:16]}" if self.compare else None

    @property
    def contaminated_name(self) -> str | None:
        key = fingerprint(SCAN_VERSION, [benchmark.fingerprint for benchmark in self.benchmarks], self.coverage)
        return f"{SCAN_PREFIX}contaminated-{key[:16]}" if self.benchmarks else None


@dataclass(frozen=True)
class ScanTask:
    texts: UnitTexts
    shard: Path
    settings: ScanSettings
    # Where to save each scan, or None if it is not wanted.
    signatures: Path | None
    contaminated: Path | None


@dataclass(frozen=True)
class ScanResult:
    size: int
    records: dict[Path, ScanRecord]


def scan_unit(task: ScanTask) -> ScanResult:
    try:
        return ScanResult(task.texts.unit.size, _scan(task))
    except MemoryError:
        raise out_of_memory(task.texts.file) from None


def fetch_texts(task: tuple[UnitTexts, set[int]]) -> dict[int, list[RoleText]]:
    """Returns the texts of a unit's rows that have these keys."""
    texts, keys = task
    fetched = {key: own for key, own in _texts_by_key(texts, {key >> PART_BITS for key in keys}) if key in keys}
    if len(fetched) < len(keys):
        raise reads_differently(texts.file)
    return fetched


def reads_differently(file: DataFile) -> UserError:
    return UserError(
        f"{file} gives other rows than when it was last read, so they can't be curated. "
        "A `transform` must make the same of a row every time."
    )


def _scan(task: ScanTask) -> dict[Path, ScanRecord]:
    settings = task.settings
    keys, signatures, contaminated = [np.empty(0, np.int64)], [], []
    searched: list[int] = []
    for batch in text_batches(_texts_by_key(task.texts)):
        words = words_of(batch.texts)
        searched += batch.keys
        if task.contaminated:
            rows = np.repeat(batch.keys, batch.counts)
            contaminated += detector_for(settings.benchmarks).find(words, rows, settings.coverage)
        if task.signatures and settings.compare:
            compared, their_words = batch.compared_words(words, settings.compare)
            keys.append(compared)
            signatures.append(Signatures.of(their_words))
    if not np.isin(row_keys(TokenShard.open(task.shard)), searched).all():
        raise reads_differently(task.texts.file)

    records = {}
    if task.signatures:
        signed = UnitSignatures(np.concatenate(keys), Signatures.concatenate(signatures))
        records[task.signatures] = save_scan(task.signatures, signed.to_arrow(), len(signed.keys))
    if task.contaminated:
        found = [{"key": own.row, "detail": own.detail, "match": own.match, "score": own.score} for own in contaminated]
        scan = pa.RecordBatch.from_pylist(found, CONTAMINATED_ROWS)
        records[task.contaminated] = save_scan(task.contaminated, scan, len(searched))
    return records


def _texts_by_key(unit: UnitTexts, numbers: Collection[int] | None = None) -> Iterator[tuple[int, list[RoleText]]]:
    """Yields the key and the texts of each of a unit's rows, or of those with these numbers."""
    items = unit.items(max(numbers) if numbers else None)
    if numbers:
        items = (item if number in numbers else Blank for number, item in enumerate(items, 1))
    kind = kind_of(unit.shape)
    return keyed_texts(read_contents(items, kind, unit.spec, unit.shape), kind)
