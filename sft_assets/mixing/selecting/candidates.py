"""Every example that a dataset could hold, cut to length: a table for each slice of the shards."""

from collections.abc import Iterable

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sft_assets.core.ragged import run_starts
from sft_assets.curation.curated import PART_BITS, row_keys
from sft_assets.kinds.base import Fate
from sft_assets.mixing.job import Job
from sft_assets.mixing.selecting.split_keys import row_ids, split_keys
from sft_assets.shards.shard import TokenShard, content_hash

CANDIDATE = np.dtype(
    [
        ("row_id", "u8"),
        ("split_key", "u8"),  # rows with the same one are on the same side of the validation split
        ("content", "u8"),  # a hash of the tokens that are kept, and of their mask
        ("shard", "u4"),
        ("entry", "u4"),  # within the shard
        ("row", "u4"),  # within the shard's unit
        ("uncut", "u4"),  # with BOS and EOS, like the next two
        ("length", "u4"),
        ("trained", "u4"),
        ("source", "u2"),
        ("fate", "u2"),
    ]
)


def read_candidates(job: Job, shards: Iterable[int]) -> np.ndarray:
    """Returns these shards' candidates, in the order of the sources, their files and their rows."""
    counts = {number: len(job.catalog.shard(number).rows) for number in shards}
    candidates = np.empty(sum(counts.values()), CANDIDATE)
    start = 0
    for number, count in counts.items():
        _fill(candidates[start : start + count], number, job)
        start += count
    return candidates


def _fill(candidates: np.ndarray, number: int, job: Job) -> None:
    entry, shard = job.catalog.entries[number], job.catalog.shard(number)
    prefix, suffix = (job.rules.prefix, job.rules.suffix) if entry.takes_separators else ((), ())
    lengths = shard.ids.lengths
    fit = job.kinds[entry.source].fit(shard, job.rules)
    hashes = shard.hashes.copy()
    for index in np.flatnonzero(fit.fates == Fate.cut).tolist():
        kept = fit.kept_ids[index] if fit.kept_ids else shard.ids[index][: int(fit.lengths[index]) - len(prefix)]
        hashes[index] = content_hash(kept)

    firsts = first_entries(shard)
    candidates["row_id"] = row_ids(shard)[firsts]
    candidates["split_key"] = split_keys(job.spec.validation, shard, hashes)[firsts]
    candidates["content"] = hashes + fit.mask_checksums
    candidates["shard"] = number
    candidates["entry"] = np.arange(len(lengths))
    candidates["row"] = shard.rows
    candidates["uncut"] = lengths + len(prefix) + len(suffix)
    candidates["length"] = fit.lengths
    candidates["trained"] = fit.trained
    candidates["source"] = entry.source
    candidates["fate"] = fit.fates
    if job.curated and (drops := job.curated.drops_of(number)):
        for fate in (Fate.near_duplicate, Fate.contaminated):
            candidates["fate"][_are_dropped(shard, drops, fate.name)] = fate


def _are_dropped(shard: TokenShard, drops: pa.Table, reason: str) -> np.ndarray:
    """Returns whether curating drops each example for this reason."""
    drops = drops.filter(pc.equal(drops["reason"], reason))
    return np.isin(row_keys(shard), np.asarray(drops["row"]) << PART_BITS | np.asarray(drops["part"]))


def first_entries(shard: TokenShard) -> np.ndarray:
    """Returns, for each of a shard's examples, the first of its row: the one that stands for the row."""
    starts = run_starts(shard.rows)
    if len(starts) == len(shard.rows):
        return starts
    return np.repeat(starts, np.diff(starts, append=len(shard.rows)))


def usable(candidates: np.ndarray) -> np.ndarray:
    """Returns whether each candidate can be used, whole or cut."""
    return candidates["fate"] <= Fate.cut


def origins_of(records: np.ndarray) -> np.ndarray:
    """Returns a number for the row of each record. They rise through the sources, their files and their rows."""
    return records["shard"].astype(np.uint64) << 32 | records["row"]


def row_starts(candidates: np.ndarray) -> np.ndarray:
    """Returns the first candidate of each row. `split_turns`, `columns` and `transform` give a row several."""
    return run_starts(origins_of(candidates))


def lost_rows(candidates: np.ndarray) -> np.ndarray:
    """Returns the first candidate of each row that has no usable one."""
    starts = row_starts(candidates)
    return starts[~np.logical_or.reduceat(usable(candidates), starts)]


def sums_by_source(job: Job, sources: np.ndarray, values: np.ndarray) -> np.ndarray:
    """Returns the sum of the values of each source: [sources]."""
    return np.bincount(sources, values, len(job.keys)).astype(np.int64)
