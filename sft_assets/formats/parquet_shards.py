"""A folder of Parquet shards, as the `parquet` and `megatron_bridge` formats both keep."""

from collections.abc import Iterable
from functools import lru_cache
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from sft_assets.core.array_files import start_syncing
from sft_assets.core.errors import Damaged
from sft_assets.core.paths import stat_of_file
from sft_assets.core.ragged import offsets_of, owners_at
from sft_assets.core.system_errors import raise_if_system_error
from sft_assets.published.build import replaced

_FOLDERS = {"train": "train_dataset", "val": "validation_dataset"}
_Stamp = tuple[int, int, int] | None


def split_folder(folder: Path, split: str) -> Path:
    return folder / _FOLDERS.get(split, split)


def write_shard(folder: Path, number: int, tables: Iterable[pa.Table]) -> None:
    """Writes one shard, with a row group for each table."""
    folder.mkdir(exist_ok=True)
    tables = iter(tables)
    first = next(tables)
    path = folder / f"ds_{number:05d}.parquet"
    with pq.ParquetWriter(
        path, first.schema, compression="zstd", compression_level=1, use_dictionary=False, write_statistics=False
    ) as writer:
        writer.write_table(first)
        for table in tables:
            writer.write_table(table)
    start_syncing(path)


def list_array(values: np.ndarray, offsets: np.ndarray, dtype: type) -> pa.Array:
    return pa.ListArray.from_arrays(offsets.astype(np.int32), values.astype(dtype, copy=False))


class ShardFolder:
    """The rows of a folder's shards as one sequence, read a row group at a time."""

    def __init__(self, folder: Path) -> None:
        self._groups: list[tuple[Path, pq.FileMetaData, int]] = []
        self._stamps: dict[Path, _Stamp] = {}
        for path in sorted(folder.glob("*.parquet")):
            try:
                self._stamps[path] = _stamp(path)
                metadata = pq.read_metadata(path)
            except (pa.ArrowException, OSError, UnicodeDecodeError) as error:
                raise_if_system_error(error, path)
                raise Damaged(f"{path} can't be read as Parquet: {error}") from None
            self._groups += [(path, metadata, group) for group in range(metadata.num_row_groups)]
        if not self._groups:
            raise Damaged(f"{folder} has no Parquet shards.")
        rows = [metadata.row_group(group).num_rows for _, metadata, group in self._groups]
        if min(rows) < 0 or sum(rows) >= 2**63:
            raise Damaged(f"{folder} has a shard whose footer gives an impossible number of rows.")
        self._starts = offsets_of(rows)
        self._cached_group = lru_cache(4)(self._read_group)

    def __len__(self) -> int:
        return int(self._starts[-1])

    def read(self, start: int, stop: int, column: str | None = None) -> dict[str, pa.Array]:
        """Returns these rows of every column, or of one."""
        first, last = owners_at(self._starts, [start, stop - 1])
        tables = [self._cached_group(number, column) for number in range(first, last + 1)]
        if any(table.schema != tables[0].schema for table in tables):
            raise Damaged(f"{self._groups[last][0]} and the shards before it don't all have the same columns.")
        groups = pa.concat_tables(tables)
        table = groups.slice(start - self._starts[first], stop - start)
        return {name: table[name].combine_chunks() for name in table.column_names}

    def _read_group(self, number: int, column: str | None) -> pa.Table:
        path, metadata, group = self._groups[number]
        try:
            with pq.ParquetFile(path, metadata=metadata) as file:
                table = file.read_row_group(group, [column] if column else None, use_threads=False)
            if len(table) != metadata.row_group(group).num_rows or len(set(table.column_names)) < table.num_columns:
                raise Damaged(f"{path} has other rows than its footer says, or two columns of one name.")
            return table
        except (pa.ArrowException, OSError, UnicodeDecodeError) as error:
            raise_if_system_error(error, path)
            raise Damaged(f"{path} can't be read as Parquet: {error}") from None
        finally:
            if _stamp(path) != self._stamps[path]:  # a shard is opened for each read, since there may be thousands
                raise replaced(path) from None


def _stamp(path: Path) -> _Stamp:
    """Returns what tells a file from another that takes its name."""
    try:
        stat = stat_of_file(path)
    except FileNotFoundError:
        return None
    return stat.st_ino, stat.st_size, stat.st_mtime_ns
