"""Number the rows in the order read, rejected ones too, since the scripts draw from them all."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from sft_assets.mixing.catalog import Catalog
from sft_assets.mixing.job import Job
from sft_assets.mixing.mix_inputs import MixInputs
from sft_assets.mixing.selecting.candidates import read_candidates, usable


@dataclass(frozen=True)
class RowsRead:
    """Every row of sources that give one example a row, in the order read. All arrays are [rows]."""

    source: np.ndarray
    candidate: np.ndarray  # or -1, if it was dropped in tokenizing
    reason: np.ndarray  # for those

    @classmethod
    def of(cls, candidates: np.ndarray, catalog: Catalog) -> "RowsRead":
        shards, rows = [candidates["shard"]], [candidates["row"]]
        reasons = [np.full(len(candidates), "", object)]
        for number in range(len(catalog.entries)):
            drops = catalog.shard(number).rejected
            shards.append(np.full(len(drops), number, np.uint32))
            rows.append(drops.field("row").to_numpy())
            reasons.append(drops.field("reason").to_numpy(zero_copy_only=False))
        shard = np.concatenate(shards)
        order = np.lexsort((np.concatenate(rows), shard))
        source_of_shard = np.array([entry.source for entry in catalog.entries])
        candidate = np.where(order < len(candidates), order, -1)  # the drops come after the candidates
        return cls(source_of_shard[shard[order]], candidate, np.concatenate(reasons)[order])


def are_written(numbers: np.ndarray, candidates: np.ndarray) -> np.ndarray:
    """Returns, for numbers as `RowsRead.candidate` has them, whether each is of a usable candidate."""
    is_candidate = numbers >= 0
    written = np.zeros(len(numbers), bool)
    written[is_candidate] = usable(candidates)[numbers[is_candidate]]
    return written


def all_candidates(inputs: MixInputs) -> np.ndarray:
    """Returns every shard's candidates in one table, from which a script lists its own order."""
    return read_candidates(Job.of(inputs, Path()), range(len(inputs.catalog.entries)))
