"""The shards of a dataset's sources, numbered, and opened as they are needed."""

from functools import cached_property, lru_cache
from pathlib import Path

import msgspec
import numpy as np

from sft_assets.shards.shard import ShardFile, TokenShard, file_and_row
from sft_assets.shards.source_index import SourceIndex

# Well under the system's usual limit of 65,530 mappings.
_MAX_OPEN_SHARDS = 30_000
_MAX_OPEN_BUNDLES = 4096


class CatalogEntry(msgspec.Struct, frozen=True, array_like=True):
    name: str
    source: int
    file: int  # in `Catalog.files`
    row_base: int
    takes_separators: bool


class Catalog:
    def __init__(self, folder: Path, entries: list[CatalogEntry], files: list[tuple[str, str]]) -> None:
        self._folder = folder
        self.entries = entries
        self.files = files  # source key, file name
        opened = lru_cache(_MAX_OPEN_BUNDLES)(lambda file: ShardFile(folder / file))

        def shard(number: int) -> TokenShard:
            file, row = file_and_row(entries[number].name)
            return opened(file).shard(row)

        self.shard = lru_cache(_MAX_OPEN_SHARDS)(shard)

    def __reduce__(self) -> tuple[object, ...]:
        return Catalog, (self._folder, self.entries, self.files)

    def origin(self, shard: int, row: int) -> tuple[str, str, int]:
        """Returns the source, the file and the row in that file of a shard's row."""
        entry = self.entries[shard]
        return *self.files[entry.file], entry.row_base + row

    def locate(self, shards: np.ndarray, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Returns, for rows of shards, the number of each one's file and its row in that file."""
        files, row_bases = self._files_and_row_bases
        return files[shards], row_bases[shards] + rows

    @cached_property
    def _files_and_row_bases(self) -> np.ndarray:
        return np.array([(entry.file, entry.row_base) for entry in self.entries], np.uint64).T.copy()

    @classmethod
    def of(cls, folder: Path, sources: list[SourceIndex]) -> "Catalog":
        entries: list[CatalogEntry] = []
        files: list[tuple[str, str]] = []
        for number, source in enumerate(sources):
            separators = source.kind.takes_separators
            for file in source.files:
                entries += [
                    CatalogEntry(shard.name, number, len(files), shard.row_base, separators) for shard in file.shards
                ]
                files.append((source.key, file.name))
        return cls(folder, entries, files)
