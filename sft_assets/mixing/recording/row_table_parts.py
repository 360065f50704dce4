"""Write the row table: each slice's part as it is accounted for, and then the parts joined."""

from itertools import pairwise
from pathlib import Path

import numpy as np

from sft_assets.core.array_files import create_array, map_array, size_of, write_at
from sft_assets.core.ragged import offsets_of, run_starts
from sft_assets.core.splitmix import splitmix
from sft_assets.curation.curated import row_keys
from sft_assets.kinds.base import Fate
from sft_assets.mixing.catalog import CatalogEntry
from sft_assets.mixing.job import Job
from sft_assets.mixing.randomness import salt_of, scramble
from sft_assets.mixing.selecting.candidates import row_starts, usable
from sft_assets.mixing.selecting.split_keys import row_ids
from sft_assets.mixing.steps import Steps, Task
from sft_assets.published.row_table import ROW, ROW_TABLE, RowFate
from sft_assets.shards.shard import TokenShard

_PART = "rows"


def save_row_table_part(task: Task, candidates: np.ndarray, usage: np.ndarray, in_tails: np.ndarray) -> None:
    """Stores a record for each row of a slice. It goes by shard, since any number of rows may have no candidate."""
    job, shards = task.job, task.job.slices[task.number]
    starts = row_starts(candidates)
    tokenized = _tokenized_rows(job, candidates, starts, _fates(job, candidates, usage, in_tails))
    bounds = np.searchsorted(candidates["shard"][starts], np.arange(shards.start, shards.stop + 1)).tolist()
    with (task.folder / _PART).open("wb") as file:
        for number, (start, stop) in zip(shards, pairwise(bounds), strict=True):
            rows, shard = tokenized[start:stop], job.catalog.shard(number)
            if shard.parts is not None:
                rows["id"] = _ids_of_transformed(shard)
            file.write(_with_rejected(rows, shard, job.catalog.entries[number]).tobytes())


def join_row_table(steps: Steps, step: str, folder: Path) -> None:
    parts = [steps.job.path(step, number, _PART) for number in range(len(steps.job.slices))]
    offsets = offsets_of(list(map(size_of, parts))).tolist()
    header = create_array(folder / ROW_TABLE, ROW, offsets[-1] // ROW.itemsize)
    places = [(part, folder / ROW_TABLE, header + offset) for part, offset in zip(parts, offsets, strict=False)]
    steps.run_uncached("fates", _copy_part, places)


def _copy_part(job: Job, part: Path, table: Path, offset: int) -> None:
    write_at(table, offset, map_array(part, np.uint8))


def _fates(job: Job, candidates: np.ndarray, usage: np.ndarray, in_tails: np.ndarray) -> np.ndarray:
    """Returns each candidate's `RowFate`. Each line overrules those above it."""
    uses = usage["times"].astype(np.int64) * job.spec.epochs + usage["held_out"]
    fates = np.full(len(candidates), RowFate.shares if job.spec.shares else RowFate.repeat, np.uint8)
    fates[usage["sampled_out"]] = RowFate.sample
    fates[uses > 0] = RowFate.tail
    fates[uses > in_tails] = RowFate.train
    fates[(uses > in_tails) & usage["held_out"]] = RowFate.val
    fates[~usable(candidates)] = RowFate.rejected
    return fates


def _tokenized_rows(job: Job, candidates: np.ndarray, starts: np.ndarray, fates: np.ndarray) -> np.ndarray:
    """Returns a record for each row, whose candidates begin at `starts`. It has the best of their fates."""
    is_usable = usable(candidates)
    rows = np.zeros(len(starts), ROW)
    # A candidate's hash has neither its BOS nor its EOS.
    separators = [(job.rules.prefix, job.rules.suffix) if kind.takes_separators else () for kind in job.kinds]
    salts = np.array(list(map(salt_of, separators)))[candidates["source"]]
    contents = splitmix(candidates["content"] + scramble(candidates["length"], salts))
    has_usable = np.logical_or.reduceat(is_usable, starts)
    rows["file"], rows["row"] = job.catalog.locate(candidates["shard"][starts], candidates["row"][starts])
    rows["id"] = candidates["row_id"][starts]
    rows["content"] = np.add.reduceat(contents * is_usable, starts)
    best_fates = np.minimum.reduceat(np.where(is_usable, fates, 255), starts)
    rows["fate"] = np.where(has_usable, best_fates, RowFate.rejected)
    rows["cut"] = np.logical_or.reduceat(candidates["fate"] == Fate.cut, starts)
    rows["partial"] = (rows["fate"] <= RowFate.val) & np.logical_or.reduceat(fates > RowFate.val, starts)
    return rows


def _ids_of_transformed(shard: TokenShard) -> np.ndarray:
    """Returns each row's id: the sum of those of the rows that `transform` made of it."""
    ids = np.zeros(len(shard.rows), np.uint64)
    firsts = run_starts(row_keys(shard))
    ids[firsts] = row_ids(shard)[firsts]
    return np.add.reduceat(ids, run_starts(shard.rows))


def _with_rejected(rows: np.ndarray, shard: TokenShard, entry: CatalogEntry) -> np.ndarray:
    """Returns the records with those of the rows that tokenizing rejected among them, in order."""
    if not len(shard.rejected):
        return rows
    rejected = np.zeros(len(shard.rejected), ROW)
    rejected["row"] = np.from_dlpack(shard.rejected.field("row"))
    rejected["row"] += entry.row_base
    rejected["file"] = entry.file
    rejected["id"] = 0 if shard.rejected_row_ids is None else shard.rejected_row_ids
    rejected["fate"] = RowFate.rejected
    joined = np.concatenate([rows.view(np.uint8), rejected.view(np.uint8)]).view(ROW)
    return joined.take(np.argsort(joined["row"], kind="stable"))
