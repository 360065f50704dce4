"""Write the ledger of the rows that tokenizing, curating and mixing drop: each slice's part, and then all joined."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sft_assets.core.ragged import runs_of
from sft_assets.kinds.base import Fate
from sft_assets.mixing.job import Job
from sft_assets.mixing.selecting.candidates import lost_rows
from sft_assets.mixing.selecting.dedup import load_duplicates
from sft_assets.mixing.steps import Task
from sft_assets.published.ledger import SCHEMA, write_ledger

_WHY_NO_CUT_HELPS = {"truncate": "no answer starts within", "drop": "over"}
_PART = "ledger.arrow"


def save_ledger_part(task: Task, candidates: np.ndarray) -> None:
    """Stores the drops of a slice, in the order of their rows and with their full origins."""
    job, lost = task.job, lost_rows(candidates)
    duplicates = load_duplicates(job, task.number)
    originals = np.zeros(len(candidates), np.uint64)
    originals[duplicates["index"]] = duplicates["original"]
    lost_by_shard = {number: lost[own] for number, own in runs_of(candidates["shard"][lost])}
    with pa.ipc.new_stream(str(task.folder / _PART), SCHEMA) as writer:
        for number in job.slices[task.number]:
            own = lost_by_shard.get(number, lost[:0])
            if tables := list(_drops(job, number, candidates.take(own), originals[own])):
                writer.write_table(_with_origins(job, number, tables))


def join_ledger(job: Job, step: str, folder: Path) -> None:
    paths = (job.path(step, number, _PART) for number in range(len(job.slices)))
    parts = (pa.ipc.open_stream(str(path)).read_all() for path in paths)
    write_ledger(folder, filter(len, parts))


def _drops(job: Job, number: int, lost: np.ndarray, originals: np.ndarray) -> Iterator[pa.Table]:
    """Yields a table of one shard's drops for each way in which it has some."""
    if len(rejected := job.catalog.shard(number).rejected):
        yield pa.Table.from_struct_array(rejected)
    if not len(lost):
        return
    if job.curated and (curated := job.curated.drops_of(number)):
        rows = lost["row"][lost["fate"] > Fate.duplicate].astype(np.int64)
        yield curated.take(pc.index_in(pa.array(rows), curated["row"]))  # the first drop of each
    for fate in (Fate.identical_pair, Fate.too_long, Fate.nothing_to_train, Fate.duplicate):
        if (own := lost["fate"] == fate).any():
            columns = _copies_of(job, originals[own]) if fate == Fate.duplicate else _why_unfit(job, number, lost[own])
            rows = lost["row"][own].astype(np.int64)
            yield pa.table({"row": rows, "reason": pa.repeat(fate.name, len(rows)), **columns})


def _with_origins(job: Job, number: int, tables: list[pa.Table]) -> pa.Table:
    """Returns a shard's drops as one table of the ledger, in order of row."""
    entry = job.catalog.entries[number]
    source, file = job.catalog.files[entry.file]
    drops = pa.concat_tables([SCHEMA.empty_table(), *tables], promote_options="permissive").sort_by("row")
    columns = {name: drops[name] for name in SCHEMA.names}
    columns["source"], columns["file"] = pa.repeat(source, len(drops)), pa.repeat(file, len(drops))
    columns["row"] = pc.add(drops["row"], entry.row_base)
    return pa.table(columns).cast(SCHEMA)


def _copies_of(job: Job, originals: np.ndarray) -> dict[str, pa.Array]:
    """Returns the ledger's `detail`, `match` and `score` for duplicates of the rows at these origins."""
    files, rows = job.catalog.locate(originals >> 32, originals & 0xFFFF_FFFF)
    distinct, which = np.unique(files, return_inverse=True)
    names = zip(*(job.catalog.files[file] for file in distinct.tolist()), strict=True)
    source, file = (pa.array(own).take(which) for own in names)
    row = pa.array(rows).cast(pa.string())
    return {
        "detail": pc.binary_join_element_wise("the same tokens as ", source, ", ", file, ", row ", row, ""),
        "match": pc.binary_join_element_wise(source, file, row, ":"),
        "score": pa.repeat(1.0, len(rows)),
    }


def _why_unfit(job: Job, number: int, lost: np.ndarray) -> dict[str, pa.Array]:
    """Returns the ledger's `detail` for rows that share one fate, which is not `duplicate`."""
    rules = job.rules
    if lost["fate"][0] == Fate.nothing_to_train:
        subject = "its last answer" if rules.last_turn_only else "it"
        return {"detail": pa.repeat(f"{subject} has no trainable {' or '.join(rules.train_on)}", len(lost))}
    if lost["fate"][0] == Fate.identical_pair:
        return {"detail": pa.repeat(f"the two answers differ only after max_length {rules.max_length:,}", len(lost))}
    kind, shard = job.kinds[job.catalog.entries[number].source], job.catalog.shard(number)
    sequences = kind.sequence_lengths(shard.ids.lengths, shard.columns)
    lengths, which = np.unique(sequences[lost["entry"]], return_inverse=True)
    why = f"{_WHY_NO_CUT_HELPS.get(rules.overlong, 'no whole answer fits in')} max_length {rules.max_length:,}"
    return {"detail": pa.array([f"{length:,} tokens: {why}" for length in lengths.tolist()]).take(which)}
