"""Check a dataset's row table: each row is there once, and its fate is what the manifest and the index say."""

from collections import Counter
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from sft_assets.core.errors import Damaged
from sft_assets.core.ragged import in_blocks, offsets_of
from sft_assets.published.example_index import ExampleIndex
from sft_assets.published.ledger import LEDGER
from sft_assets.published.manifest import Manifest
from sft_assets.published.row_table import ROW_TABLE, RowFate, require_known


def check_row_table(rows: np.ndarray, manifest: Manifest, folder: Path) -> None:
    """Raises `Damaged` at the first disagreement. It takes two bytes of memory for each row number."""
    indexes = {split: ExampleIndex(folder / "index", split) for split in manifest.splits}
    files = next(iter(indexes.values())).files
    counts, last_rows = _count(rows, len(files), folder)
    _require_counts(counts, files, manifest, folder)

    firsts = offsets_of(last_rows + 1)  # of each file, among the row numbers of all
    fates = np.full(firsts[-1], len(RowFate), np.uint8)
    for block in in_blocks(len(rows)):
        fates[firsts[rows["file"][block]] + rows["row"][block].astype(np.int64)] = rows["fate"][block]
    is_seen = np.zeros(len(fates), bool)
    named = {RowFate[split]: _in_pieces(index) for split, index in indexes.items()}
    for fate, origins in {**named, RowFate.rejected: _in_ledger(folder, files)}.items():
        is_seen[:] = False
        for file, row in origins:
            is_known = (file < len(files)).all() and ((row > 0) & (row <= last_rows[file])).all()
            if not is_known or (fates[firsts[file] + row] != fate).any():
                raise Damaged(f"{folder / ROW_TABLE} gives another fate to a row that is in {_place(fate)}.")
            is_seen[firsts[file] + row] = True
        if np.count_nonzero(is_seen) != counts[:, fate].sum():
            raise Damaged(f"{folder / ROW_TABLE} puts a row in {_place(fate)} that is not there.")


def _place(fate: RowFate) -> str:
    return LEDGER if fate == RowFate.rejected else f"the {fate.name} split"


def _count(rows: np.ndarray, files: int, folder: Path) -> tuple[np.ndarray, np.ndarray]:
    """Returns the rows by file and fate, and each file's last row."""
    counts, last_rows = np.zeros(files * len(RowFate), np.int64), np.zeros(files, np.int64)
    for block in in_blocks(len(rows)):
        require_known(rows[block], files, folder)
        file, row = (rows[name][max(block.start - 1, 0) : block.stop].astype(np.int64) for name in ("file", "row"))
        rises = np.where(file[1:] == file[:-1], row[1:] > row[:-1], file[1:] > file[:-1])
        if not rises.all() or row.min() < 1:
            raise Damaged(f"{folder / ROW_TABLE} has a row twice, or out of order.")
        last_rows[file] = row
        cells = rows["file"][block] * np.int64(len(RowFate)) + rows["fate"][block]
        counts += np.bincount(cells, minlength=len(counts))
    return counts.reshape(files, len(RowFate)), last_rows


def _require_counts(counts: np.ndarray, files: list[tuple[str, str]], manifest: Manifest, folder: Path) -> None:
    found = Counter[tuple[str, str]]()
    for (source, _), own in zip(files, counts.tolist(), strict=True):
        for fate in RowFate:
            found[source, fate.group] += own[fate]
    for source, account in manifest.sources.items():
        said = {"written": account.written, "unused": account.unused, "rejected": sum(account.rejected.values())}
        for group, count in said.items():
            if found[source, group] != count:
                raise Damaged(
                    f"{folder / ROW_TABLE} has {found[source, group]:,} {group} rows of `{source}`; "
                    f"the manifest says {count:,}."
                )


def _in_pieces(index: ExampleIndex) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    for block in in_blocks(len(index.pieces)):
        yield index.pieces["file"][block], index.pieces["row"][block].astype(np.int64)


def _in_ledger(folder: Path, files: list[tuple[str, str]]) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    names = pa.array(["\0".join(file) for file in files])
    for batch in pq.ParquetFile(folder / LEDGER).iter_batches(1 << 18, columns=["source", "file", "row"]):
        numbers = pc.index_in(pc.binary_join_element_wise(batch["source"], batch["file"], "\0"), names)
        yield np.asarray(numbers.fill_null(len(files))), np.asarray(batch["row"])
