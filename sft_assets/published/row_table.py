"""The row table: the id and the fate of every row that a dataset's sources held, in the order of their files."""

from enum import IntEnum
from pathlib import Path

import numpy as np

from sft_assets.core.array_files import map_records
from sft_assets.core.errors import Damaged
from sft_assets.published.manifest import Manifest

# The version is in the name, so that a reader can tell a later table from none.
ROW_TABLE = "index/rows.v1.npy"
ROW = np.dtype(
    [
        ("id", "<u8"),  # 0 for a row that was left out before it was read
        ("content", "<u8"),  # a hash of its tokens and mask, as the dataset cuts them; 0 if it is rejected
        ("row", "<u8"),
        ("file", "<u4"),
        ("fate", "u1"),
        ("cut", "?"),  # to `max_length`
        ("partial", "?"),  # it gave several examples, of which the dataset leaves some out
    ]
)


class RowFate(IntEnum):
    """What became of a row. Those after `rejected` are the ways to be unused."""

    train = 0
    val = 1
    rejected = 2
    sample = 3
    repeat = 4
    shares = 5
    tail = 6

    @property
    def group(self) -> str:
        """The count of the manifest that it is in."""
        if self <= RowFate.val:
            return "written"
        return "rejected" if self == RowFate.rejected else "unused"


def open_row_table(manifest: Manifest, folder: Path) -> np.ndarray | None:
    """Memory-maps a dataset's row table. Release 0.1 wrote none."""
    if ROW_TABLE in manifest.files:
        return map_records(folder / ROW_TABLE, ROW)
    if any(name.startswith("index/rows.v") for name in manifest.files):
        raise Damaged(f"{folder} has a table of rows that this sft-assets can't read. Upgrade it.")
    return None


def require_known(rows: np.ndarray, files: int, folder: Path) -> None:
    """Raises `Damaged` unless these records have known fates, and are of the first `files` files."""
    if len(rows) and (rows["file"].max() >= files or rows["fate"].max() >= len(RowFate)):
        raise Damaged(f"{folder / ROW_TABLE} is damaged: it names a file or a fate that there is not.")
