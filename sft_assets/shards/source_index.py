"""The records that say which shards make up a file, and which files a source."""

from collections.abc import Iterator
from pathlib import Path

import msgspec

from sft_assets.core.notes import Finding
from sft_assets.kinds import kind_of
from sft_assets.kinds.base import RowKind
from sft_assets.shards.tally import Tally
from sft_assets.sources.raw import Shape
from sft_assets.store.seals import Seal
from sft_assets.tokenizer.decode import DecodedSegment


class ShardRecord(msgspec.Struct, frozen=True):
    """What is known of one shard. It is saved after the shard, so it also says that the shard is whole."""

    name: str  # under the root's `shards`
    seal: Seal
    span: int  # the row numbers that the unit covers, blank lines included
    tally: Tally


class ShardRef(msgspec.Struct, frozen=True):
    name: str
    seal: Seal
    row_base: int  # added to the shard's own row numbers


class FileShards(msgspec.Struct, frozen=True):
    name: str
    key: str  # of the content and the settings: a moved file keeps it
    shards: list[ShardRef]
    tally: Tally

    def is_intact(self, folder: Path) -> bool:
        return all(shard.seal.holds(folder / shard.name) for shard in self.shards)


class SourceIndex(msgspec.Struct, frozen=True):
    key: str
    fingerprint: str
    settings: dict[str, str]  # a fingerprint for each thing that the tokens depend on, to say what changed
    shape: Shape
    commit: str | None
    files: list[FileShards]
    tally: Tally
    sample: list[DecodedSegment]  # the first example, shortened
    version: int = 1  # of the stage that made it
    findings: list[Finding] = []  # of its files, its shape and its rows, less those that its keys settle

    @property
    def kind(self) -> RowKind:
        return kind_of(self.shape)

    def shards(self) -> Iterator[tuple[FileShards, ShardRef]]:
        return ((file, shard) for file in self.files for shard in file.shards)
