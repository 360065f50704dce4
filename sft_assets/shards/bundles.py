"""Bundles: the shards of many small files, in one folder of the store with one Arrow file and one record.

Which files share a bundle is an accident of the build that made it. Each still has a shard of its own, found by the
file's key, so nothing that is published shows the bundles, and a changed file costs only itself.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from functools import cached_property, lru_cache
from typing import Literal

import msgspec

from sft_assets.shards.shard import name_within, save_shards
from sft_assets.shards.source_index import BUNDLE_PREFIX, UNITS, ShardRecord
from sft_assets.shards.tally import Tally
from sft_assets.shards.unit_encoder import EncodedUnit
from sft_assets.store.atomic import discard, load_record, save_record
from sft_assets.store.fingerprint import fingerprint
from sft_assets.store.records import decode_record
from sft_assets.store.root import Root
from sft_assets.store.seals import Seal
from sft_assets.store.store import Store

_SHARDS = "000000.arrow"


class _Members(msgspec.Struct, frozen=True):
    """The part of a bundle's record that says whose shards it has."""

    version: Literal[1]
    file_keys: list[str]  # in the order of the shards, like the lists of `_Bundle`


class _Bundle(_Members, frozen=True):
    seal: Seal
    spans: list[int]
    tallies: list[Tally]

    def records(self, folder: str) -> dict[str, ShardRecord]:
        return {
            key: ShardRecord(name_within(f"{folder}/{_SHARDS}", place), self.seal, span, tally)
            for place, (key, span, tally) in enumerate(zip(self.file_keys, self.spans, self.tallies, strict=True))
        }


def save_bundle(units: Mapping[str, EncodedUnit], settings_fingerprint: str, root: Root) -> dict[str, ShardRecord]:
    """Saves the shards of files that have one each, and returns their records. Both go by the files' keys."""
    folder = f"{_prefix(settings_fingerprint)}{fingerprint(list(units))}"
    bundle = _Bundle(
        version=1,
        file_keys=list(units),
        seal=save_shards([unit.shard for unit in units.values()], root.shards / folder / _SHARDS),
        spans=[unit.span for unit in units.values()],
        tallies=[unit.tally for unit in units.values()],
    )
    save_record(root.shards / folder / UNITS, bundle)
    return bundle.records(folder)


class StoredBundles:
    """Finds files' shards in the bundles that were made under some settings. The caller holds the root's lock."""

    def __init__(self, settings_fingerprint: str, store: Store) -> None:
        self._prefix = _prefix(settings_fingerprint)
        self._store = store
        self._fetched: set[str] = set()
        self._sound_records = lru_cache(maxsize=64)(self._load)

    def record(self, file_key: str) -> ShardRecord | None:
        """Returns the record of a file's shard, if the root has it in a bundle that is sound."""
        found = (self._sound_records(folder).get(file_key) for folder in self._on_root.get(file_key, ()))
        return next(filter(None, found), None)

    def fetch(self, file_key: str) -> bool:
        """Downloads a bundle that has a file's shard, and tells whether the mirror had a sound one."""
        assert self._store.mirror is not None
        for folder in self._on_mirror.get(file_key, ()):
            if folder not in self._fetched:
                self._fetched.add(folder)
                self._store.mirror.fetch_shards(folder)
                self._sound_records.cache_clear()
                for key in self._sound_records(folder):
                    self._on_root[key].append(folder)
            if self.record(file_key):
                return True
        return False

    @cached_property
    def _on_root(self) -> defaultdict[str, list[str]]:
        return _folders_by_key(_members_on_root(self._prefix, self._store))

    @cached_property
    def _on_mirror(self) -> defaultdict[str, list[str]]:
        return _folders_by_key(_members_on_mirror(self._prefix, self._store))

    def _load(self, folder: str) -> dict[str, ShardRecord]:
        """Returns a bundle's records. A damaged one is removed, since its files may be bundled otherwise next time."""
        path = self._store.root.shards / folder
        bundle = load_record(path / UNITS, _Bundle)
        if bundle and self._store.rot.is_sound(path / _SHARDS, bundle.seal):
            return bundle.records(folder)
        discard(path, self._store.root.scratch)
        return {}


def bundles_with(file_keys: set[str], store: Store) -> set[str]:
    """Returns the folders of the bundles, on the root or its mirror, that have a shard of any of these files."""
    bundles = (*_members_on_root(BUNDLE_PREFIX, store), *_members_on_mirror(BUNDLE_PREFIX, store))
    return {folder for folder, members in bundles if not file_keys.isdisjoint(members.file_keys)}


def _prefix(settings_fingerprint: str) -> str:
    """Returns how a bundle's name starts, which spares a build the records of those that can't have its files."""
    return f"{BUNDLE_PREFIX}{settings_fingerprint[:16]}-"


def _members_on_root(prefix: str, store: Store) -> Iterator[tuple[str, _Members]]:
    for folder in sorted(store.root.shards.glob(f"{prefix}*")):
        if members := load_record(folder / UNITS, _Members):
            yield folder.name, members


def _members_on_mirror(prefix: str, store: Store) -> Iterator[tuple[str, _Members]]:
    for folder, data in store.mirror.shard_markers(prefix) if store.mirror else ():
        with suppress(ValueError, msgspec.DecodeError):  # it is damaged, and its files are tokenized again
            yield folder, decode_record(data, _Members)


def _folders_by_key(bundles: Iterable[tuple[str, _Members]]) -> defaultdict[str, list[str]]:
    folders = defaultdict(list)
    for folder, members in bundles:
        for key in members.file_keys:
            folders[key].append(folder)
    return folders
