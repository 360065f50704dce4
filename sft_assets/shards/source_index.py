"""The records that say which shards make up a file, and which files a source."""

from collections.abc import Iterator

import msgspec

from sft_assets.core.notes import Finding
from sft_assets.kinds import kind_of
from sft_assets.kinds.base import RowKind
from sft_assets.shards.shard import file_and_row
from sft_assets.shards.tally import Tally
from sft_assets.sources.raw import Shape
from sft_assets.store.seals import Seal
from sft_assets.tokenizer.decode import DecodedSegment

BUNDLE_PREFIX = "bundle-"  # of a folder that has the shards of many small files
UNITS = "units.json"  # says that a folder of shards is whole: a file's count of units, or a bundle's record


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

    @property
    def file(self) -> str:
        """The Arrow file that has the shard, under the root's `shards`."""
        return file_and_row(self.name)[0]


class FileShards(msgspec.Struct, frozen=True):
    name: str
    key: str  # of the content and the settings: a moved file keeps it
    shards: list[ShardRef]
    tally: Tally

    @property
    def folder(self) -> str:
        """The folder that has its shards, under the root's `shards`: its key, or a bundle's name."""
        return self.shards[0].name.partition("/")[0] if self.shards else self.key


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

    def seals(self) -> dict[str, Seal]:
        """Returns the seal of each Arrow file that has one of the shards."""
        return {shard.file: shard.seal for _, shard in self.shards()}
