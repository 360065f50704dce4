"""The tokenizing of one source: its tasks, and afterwards its index."""

from collections.abc import Callable, Generator, Iterator
from dataclasses import dataclass, field
from itertools import chain, islice

import msgspec

from sft_assets.core.errors import UserError
from sft_assets.core.notes import DISTRUSTED_ENGINE, Finding, merge_findings
from sft_assets.rows.rules.base import RuleFailed
from sft_assets.shards.bundles import StoredBundles
from sft_assets.shards.shard import TokenShard
from sft_assets.shards.source_index import UNITS, FileShards, ShardRecord, ShardRef, SourceIndex
from sft_assets.shards.stored import stored_example
from sft_assets.shards.tally import add_tallies
from sft_assets.sources.files import DataFile
from sft_assets.sources.readers import read_first, read_units, unit_bytes_of
from sft_assets.sources.units import Blank
from sft_assets.stages.pin import PinnedSource
from sft_assets.stages.token_keys import VERSION, file_key, source_fingerprint, token_settings
from sft_assets.stages.unit_task import EncoderSpec, UnitResult, UnitTask, record_path
from sft_assets.store.atomic import load_record, save_record
from sft_assets.store.distrust import Distrust, engines_of
from sft_assets.store.fingerprint import fingerprint
from sft_assets.store.store import Store
from sft_assets.tokenizer.decode import DecodedSegment, decode_segments
from sft_assets.tokenizer.frozen import TokenizerInfo
from sft_assets.tokenizer.reference import Reference
from sft_assets.workers.progress import Advance

_GUESSED_ROW_BYTES = 2048
_SMALL_FILES_IN_A_UNIT = 64  # at the least. Such files may share a bundle.
_SAMPLE_SEGMENTS, _SAMPLE_CHARACTERS = 24, 300


@dataclass(frozen=True)
class SharedState:
    """What the jobs of one run know of its files, by key. Two sources may have a file with the same content."""

    distrusts: frozenset[Distrust]
    decoder: Callable[[], Reference]  # loads the tokenizer, once
    begun: set[str] = field(default_factory=set)
    small_files: set[str] = field(default_factory=set)  # those begun that have one small unit
    bundles: dict[str, StoredBundles] = field(default_factory=dict)  # by the fingerprint of the settings
    errors: dict[str, str] = field(default_factory=dict)
    rule_failures: dict[str, tuple[int, RuleFailed]] = field(default_factory=dict)  # each with its unit's number
    # By unit, as the workers returned them. On NFS, a record that was looked for too early may still seem missing.
    written: dict[str, dict[int, bytes]] = field(default_factory=dict)
    rewritten: set[str] = field(default_factory=set)  # by this build, so a mirror's copy may be damaged

    def add(self, result: UnitResult) -> None:
        key = result.file_key
        self.rewritten.add(key)
        if result.record:  # encoded, it takes a fraction of the room
            self.written.setdefault(key, {})[result.number] = msgspec.msgpack.encode(result.record)
        if result.rule_failure and key not in self.errors:
            self.rule_failures[key] = result.number, result.rule_failure
        if result.error:
            self.errors.setdefault(key, result.error)

    def record(self, key: str, number: int) -> ShardRecord | None:
        encoded = self.written.get(key, {}).get(number)
        return msgspec.msgpack.decode(encoded, type=ShardRecord) if encoded else None


class SourceJob:
    def __init__(self, source: PinnedSource, tokenizer: TokenizerInfo, store: Store, shared: SharedState) -> None:
        self._source = source
        self._root, self._mirror, self._rot = store.root, store.mirror, store.rot
        self._shared = shared
        self._settings = token_settings(source, tokenizer, shared.distrusts)
        self._encoder = EncoderSpec(
            store.root,
            fingerprint(tokenizer),
            fingerprint(self._settings),
            source.kind,
            source.spec,
            source.raw.shape,
            engines_of(shared.distrusts, tokenizer.vocabulary_fingerprint),
        )
        settings = self._encoder.settings_fingerprint
        self._bundles = shared.bundles.setdefault(settings, StoredBundles(settings, store))
        self._small_bytes = unit_bytes_of(source.spec) // _SMALL_FILES_IN_A_UNIT
        self._reached: list[tuple[DataFile, str]] = []  # with their keys; a `limit` or an error stops short of the rest

    def pending_bytes(self) -> int:
        raw, limit = self._source.raw, self._source.spec.limit
        if limit:
            return min(raw.size, limit * _GUESSED_ROW_BYTES)
        files = raw.listing.files
        return sum(file.size for file in files if not self._finished(file, file_key(self._settings, file, None)))

    def tasks(self, advance: Advance) -> Iterator[UnitTask]:
        """Yields a task for each unit that has no shard."""
        rows_left = self._source.spec.limit
        for file in self._source.raw.listing.files:
            key = file_key(self._settings, file, rows_left)
            self._reached.append((file, key))
            if self._mirror and key not in self._shared.begun and not self._finished(file, key):
                self._fetch(file, key)
            if finished := self._finished(file, key):
                rows = finished.tally.read
            elif key in self._shared.begun and rows_left is None:
                continue
            else:
                rows = yield from self._file_tasks(file, key, rows_left, advance)
            if rows_left is not None:
                rows_left -= rows
            if rows_left == 0 or key in self._shared.errors:
                return

    def _fetch(self, file: DataFile, key: str) -> None:
        assert self._mirror is not None
        if file.size > self._small_bytes or not self._bundles.fetch(key):
            self._mirror.fetch_shards(key)

    def _file_tasks(
        self, file: DataFile, key: str, limit: int | None, advance: Advance
    ) -> Generator[UnitTask, None, int]:
        """Yields a file's tasks. Under a limit, it returns how many rows it took."""
        spec, column = self._source.spec, self._source.raw.shape.column
        self._shared.begun.add(key)
        rows = count = 0
        try:
            units = read_first(file, spec, column, limit) if limit else read_units(file, spec, column)
            firsts = list(islice(units, 2)) if file.size <= self._small_bytes and not limit else []
            if len(firsts) == 1 and firsts[0].unpacked_size <= self._small_bytes:
                self._shared.small_files.add(key)
                yield UnitTask(self._encoder, file, key, 0, firsts[0], self._source.checks, is_small_file=True)
                return rows
            for unit in chain(firsts, units):
                if key in self._shared.errors:
                    return rows
                if limit:
                    rows += sum(item is not Blank for item in unit.rows())
                if self._saved_shard(key, count):
                    advance(unit.size)
                else:
                    yield UnitTask(self._encoder, file, key, count, unit, self._source.checks)
                count += 1
            save_record(self._root.shards / key / UNITS, count)
        except UserError as error:
            self._shared.errors[key] = str(error)
        return rows

    def index(self) -> SourceIndex:
        """Returns the source's index, once its tasks have run, or raises the error of its first bad file."""
        files, uploaded = [], set()
        for file, key in self._reached:
            if key in self._shared.errors:
                raise self._error(file, key)
            finished = self._finished(file, key)
            if finished is None:
                raise UserError(f"the shards of {file} went missing during the build. Build again.")
            files.append(finished)
            if self._mirror and finished.folder not in uploaded:
                uploaded.add(finished.folder)
                self._mirror.upload_shards(finished.folder, rewritten=key in self._shared.rewritten)
        tally = add_tallies(file.tally for file in files)
        if not tally.read:
            raise UserError("the source is empty.")
        raw = self._source.raw
        engines = () if raw.shape.tokenized else self._encoder.distrusted
        of_engines = [Finding(DISTRUSTED_ENGINE.about(engine)) for engine in engines]
        return SourceIndex(
            key=raw.key,
            fingerprint=source_fingerprint(self._settings, self._source),
            settings=self._settings,
            shape=raw.shape,
            commit=raw.listing.commit,
            files=files,
            tally=tally,
            sample=self._sample(files),
            version=VERSION,
            findings=self._source.spec.unsettled(merge_findings([*raw.findings, *tally.findings, *of_engines])),
        )

    def _sample(self, files: list[FileShards]) -> list[DecodedSegment]:
        """Returns the source's first example as text, shortened."""
        names = (own.name for file in files if file.tally.examples for own in file.shards)
        shards = (TokenShard.open(self._root.shards / name) for name in names)
        shard = next((own for own in shards if len(own.ids)), None)
        if shard is None:
            return []
        example = stored_example(shard, 0, self._source.kind)
        return decode_segments(example, self._shared.decoder(), _SAMPLE_CHARACTERS)[:_SAMPLE_SEGMENTS]

    def _error(self, file: DataFile, key: str) -> UserError:
        """Returns a file's error. A rule's names its row, whose number only the units before it can tell."""
        if key not in self._shared.rule_failures:
            return UserError(self._shared.errors[key])
        unit, failure = self._shared.rule_failures[key]
        earlier = filter(None, (self._saved_shard(key, number) for number in range(unit)))
        return failure.in_file(file, sum(record.span for record in earlier) + failure.row)

    def _saved_shard(self, key: str, number: int) -> ShardRecord | None:
        if written := self._shared.record(key, number):
            return written
        record = load_record(record_path(self._root, key, number), ShardRecord)
        return record if record and self._rot.is_sound(self._root.shards / record.name, record.seal) else None

    def _finished(self, file: DataFile, key: str) -> FileShards | None:
        """Returns the file's shards, if it was read to its end and they are all there."""
        records = self._records(file, key)
        if records is None:
            return None
        shards, tallies, row_base = [], [], 0
        for record in records:
            shards.append(ShardRef(record.name, record.seal, row_base))
            tallies.append(record.tally.placed(file.name, row_base))
            row_base += record.span
        return FileShards(file.name, key, shards, add_tallies(tallies))

    def _records(self, file: DataFile, key: str) -> list[ShardRecord] | None:
        if key in self._shared.small_files:
            record = self._shared.record(key, 0)
            return [record] if record else None
        if file.size <= self._small_bytes and (record := self._bundles.record(key)):
            return [record]
        count = load_record(self._root.shards / key / UNITS, int)
        if count is None:
            return None
        records = [record for number in range(count) if (record := self._saved_shard(key, number))]
        return records if len(records) == count else None
