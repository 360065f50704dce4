"""A `Job`: all that a planning task needs, sent to each worker once."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np

from sft_assets.core.dataset_rules import Rules
from sft_assets.core.ragged import runs_of
from sft_assets.core.spill import gather
from sft_assets.curation.curated import Curated
from sft_assets.kinds.base import RowKind
from sft_assets.mixing.catalog import Catalog
from sft_assets.mixing.mix_inputs import MixInputs
from sft_assets.recipe.dataset import DatasetSpec

# How many rows a task takes at once. The shuffled order depends on it.
BLOCK_ROWS = 1 << 19
# Every task of a step reads from every task of the one before, so past this many, blocks grow: up to fourfold.
_MANY_BLOCKS = 1024


@dataclass(frozen=True)
class Job:
    folder: Path  # of the steps' files
    spec: DatasetSpec
    rules: Rules
    keys: list[str]  # of the sources
    kinds: list[RowKind]
    catalog: Catalog
    curated: Curated | None
    block_rows: int
    shard_weights: np.ndarray  # [shards]: about how many pieces each gives

    @classmethod
    def of(cls, inputs: MixInputs, folder: Path) -> "Job":
        keys = [source.key for source in inputs.sources]
        spec, weights = inputs.target.spec, _shard_weights(inputs)
        block_rows = int(np.clip(weights.sum() // _MANY_BLOCKS, BLOCK_ROWS, 4 * BLOCK_ROWS))
        return cls(folder, spec, inputs.rules, keys, inputs.kinds, inputs.catalog, inputs.curated, block_rows, weights)

    @cached_property
    def slices(self) -> list[range]:
        """The shards, in runs of about `block_rows` pieces."""
        block_of_shard = (np.cumsum(self.shard_weights) - self.shard_weights) // self.block_rows
        return [range(run.start, run.stop) for _, run in runs_of(block_of_shard)]

    @cached_property
    def source_of_shard(self) -> np.ndarray:
        return np.array([entry.source for entry in self.catalog.entries], np.uint16)

    @cached_property
    def slice_of_shard(self) -> np.ndarray:
        return np.repeat(np.arange(len(self.slices)), [len(shards) for shards in self.slices])

    def path(self, step: str, task: int, name: str = "") -> Path:
        return self.folder / step / str(task) / name

    def gather(self, step: str, tasks: int, dtype: np.dtype, bucket: int, count: int, name: str = "") -> np.ndarray:
        """Returns one of the `count` buckets that a step's tasks have spilled."""
        return gather((self.path(step, task, name or "spill") for task in range(tasks)), dtype, bucket, count)


def _shard_weights(inputs: MixInputs) -> np.ndarray:
    """Estimates each shard's pieces from its part of its file's size, so that no shard need be opened."""
    weights = []
    for source in inputs.sources:
        for file in source.files:
            pieces = file.tally.examples + file.tally.tokens // (inputs.rules.cut_every or 2**63)
            size = sum(shard.seal.size for shard in file.shards)
            weights += [1 + pieces * shard.seal.size // size for shard in file.shards]
    return np.array(weights, np.int64)
