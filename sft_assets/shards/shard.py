"""A token shard: one Arrow file of flat arrays, memory-mapped when it is read.

The file has a single record, whose every column is a list. That lets arrays of different lengths
share one file, which a rename then commits.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path

import numpy as np
import pyarrow as pa
import xxhash

from sft_assets.core.ragged import Ragged
from sft_assets.core.segments import SEGMENT
from sft_assets.store.atomic import new_file
from sft_assets.store.seals import Seal

# Version 1, which names no version, has no row ids.
SHARD_VERSION = 2


@dataclass(frozen=True)
class TokenShard:
    ids: Ragged  # [examples] of uint16 or uint32, without BOS and EOS for text
    segments: Ragged  # [examples] of SEGMENT; for text, its sentences or nothing
    rows: np.ndarray  # [examples]: the row of each, from 1 within the unit
    hashes: np.ndarray  # [examples]: `content_hash` of the ids, seeded with a pair's or a vote's `columns`
    rejected: pa.StructArray  # [drops], from `drops_to_arrow`
    row_ids: np.ndarray | None = None  # [examples]: the id of each one's row
    rejected_row_ids: np.ndarray | None = None  # [drops]
    columns: pa.StructArray | None = None  # [examples]: what they carry besides tokens, if anything
    prompt_hashes: np.ndarray | None = None  # [examples]: of the first thing that each one's row asks
    kept_columns: pa.StructArray | None = None  # [examples]: the source's `keep_columns`, each value as JSON
    parts: np.ndarray | None = None  # [examples]: which of the rows that `transform` made of its row, if there is one

    def save(self, path: Path) -> Seal:
        arrays = {
            "ids": self.ids.values,
            "id_offsets": self.ids.offsets,
            "segments": self.segments.values.view(np.uint64),
            "segment_offsets": self.segments.offsets,
            "rows": self.rows,
            "hashes": self.hashes,
            "rejected": self.rejected,
            "row_ids": self.row_ids,
            "rejected_row_ids": self.rejected_row_ids,
            "columns": self.columns,
            "prompt_hashes": self.prompt_hashes,
            "kept_columns": self.kept_columns,
            "parts": self.parts,
        }
        lists = {
            name: pa.LargeListArray.from_arrays(np.array([0, len(array)], np.int64), array)
            for name, array in arrays.items()
            if array is not None
        }
        record = pa.record_batch(lists, metadata={"version": str(SHARD_VERSION)})
        with (
            new_file(path) as draft,
            pa.OSFile(str(draft), "wb") as sink,
            pa.ipc.new_file(sink, record.schema) as writer,
        ):
            writer.write_batch(record)
        return Seal.of(path)

    @classmethod
    def open(cls, path: Path) -> "TokenShard":
        with pa.memory_map(str(path)) as source:  # the mapping outlives the descriptor
            mapped = source.read_buffer()  # given the file itself, Arrow would hand the reading to its threads
        record = pa.ipc.open_file(mapped).get_batch(0)
        names = record.schema.names

        def array(name: str) -> np.ndarray:
            return np.from_dlpack(record[name].values)  # `to_numpy` would import pandas

        return cls(
            ids=Ragged(array("ids"), array("id_offsets")),
            segments=Ragged(array("segments").view(SEGMENT), array("segment_offsets")),
            rows=array("rows"),
            hashes=array("hashes"),
            rejected=record["rejected"].values,
            row_ids=array("row_ids") if "row_ids" in names else None,
            rejected_row_ids=array("rejected_row_ids") if "rejected_row_ids" in names else None,
            columns=record["columns"].values if "columns" in names else None,
            prompt_hashes=array("prompt_hashes") if "prompt_hashes" in names else None,
            kept_columns=record["kept_columns"].values if "kept_columns" in names else None,
            parts=array("parts") if "parts" in names else None,
        )


def content_hash(ids: np.ndarray, seed: int = 0) -> int:
    return xxhash.xxh3_64_intdigest(ids.data, seed)


def content_hashes(ids: Ragged, seeds: Iterable[int]) -> np.ndarray:
    """Returns each row's `content_hash`, without making an array of each."""
    data = ids.values.data
    rows = (data[start:stop] for start, stop in pairwise(ids.offsets.tolist()))
    return np.fromiter(map(xxhash.xxh3_64_intdigest, rows, seeds), np.uint64, len(ids))
