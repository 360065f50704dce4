"""The fingerprints of a source's tokens, and from them whether the stored tokens are current."""

from dataclasses import dataclass

from sft_assets.shards.source_index import SourceIndex
from sft_assets.shards.stored import stored_index
from sft_assets.sources.files import DataFile, suffix_of
from sft_assets.sources.readers import unit_bytes_of
from sft_assets.stages.pin import PinnedSource
from sft_assets.store.distrust import Distrust, distrusts, engines_of
from sft_assets.store.fingerprint import fingerprint
from sft_assets.store.store import Store
from sft_assets.tokenizer.frozen import TokenizerInfo

# Each version of the tokenizing stage, with what users are told when it makes them tokenize again.
_VERSIONS = {
    2: "an earlier release stored its tokens without row ids, and may have misread rows",
    3: "an earlier release stored its tokens without the hashes of their prompts",
    4: "an earlier release may have misread rows, or not warned of them",
}
VERSION = max(_VERSIONS)
_DISTRUSTED = "the distrusted engines"
# A setting's name is part of the fingerprint, so one that says too little is put right only for users.
_FULL_NAMES = {"the chat template": "the chat template or its special tokens"}


@dataclass(frozen=True)
class StoredTokens:
    index: SourceIndex
    damaged: list[str]  # the files that lack a shard, or have one that is not as it was written
    distrusts: frozenset[Distrust] = frozenset()  # all that the store has


def stored_tokens(key: str, store: Store) -> StoredTokens | None:
    index = stored_index(key, store)
    if index is None:
        return None
    broken = {name for name, seal in index.seals().items() if not seal.holds(store.root.shards / name)}
    damaged = dict.fromkeys(file.name for file, shard in index.shards() if shard.file in broken) if broken else {}
    return StoredTokens(index, list(damaged), distrusts(store))


def token_settings(source: PinnedSource, tokenizer: TokenizerInfo, records: frozenset[Distrust]) -> dict[str, str]:
    """Returns a fingerprint of each thing besides a file that decides its tokens.

    Workers and engines don't, until an engine is caught. Then every shard gets a new name, here and on a mirror, and
    so does all that is made from it.
    """
    shape = source.raw.shape
    reading = fingerprint(source.spec.reading, shape.kind, shape.column, shape.tokenized, unit_bytes_of(source.spec))
    settings = {**source.kind.token_inputs(tokenizer), "the source's settings": reading}
    engines = engines_of(records, tokenizer.vocabulary_fingerprint)
    if engines and not shape.tokenized:
        settings[_DISTRUSTED] = " and ".join(engines)
    return settings


def distrusts_behind(index: SourceIndex) -> set[Distrust]:
    """Returns the engines that were distrusted when a source was tokenized, which its settings name."""
    engines = index.settings.get(_DISTRUSTED)
    return {Distrust(index.settings["the vocabulary"], own) for own in engines.split(" and ")} if engines else set()


def file_key(settings: dict[str, str], file: DataFile, limit: int | None) -> str:
    """Returns the name of a file's shards. Its suffix is in it, since that decides the reader; its name is not."""
    return fingerprint(VERSION, settings, _content(file), suffix_of(file.name), limit)


def _content(file: DataFile) -> str:
    """Returns a digest of the file, and of how its dataset's card says to read it."""
    return fingerprint(file.digest, file.card) if file.card else file.digest


def source_fingerprint(settings: dict[str, str], source: PinnedSource) -> str:
    listing = source.raw.listing
    files = [(file.name, _content(file)) for file in listing.files]
    return fingerprint(VERSION, settings, listing.commit, files, source.raw.findings, source.spec.answers)


def why_stale(source: PinnedSource, tokenizer: TokenizerInfo, stored: StoredTokens | None) -> str | None:
    """Returns why a source must be tokenized, or None if its stored tokens are current."""
    if stored is None:
        return "it has not been built"
    index, settings = stored.index, token_settings(source, tokenizer, stored.distrusts)
    if index.fingerprint == source_fingerprint(settings, source):
        return f"a shard of {_some(stored.damaged)} is damaged or missing" if stored.damaged else None
    if index.version != VERSION:
        return _VERSIONS.get(index.version + 1, "a later release stored its tokens")
    changed = [what for what, value in settings.items() if index.settings.get(what) != value]
    if changed == [_DISTRUSTED]:
        return f"{settings[_DISTRUSTED]} failed an audit with this tokenizer"
    if changed:
        return f"{' and '.join(_FULL_NAMES.get(what, what) for what in changed)} changed"
    if source.spec.limit:
        return "its files changed"
    now = {file.name: file_key(settings, file, None) for file in source.raw.listing.files}
    return _file_changes({file.name: file.key for file in index.files}, now) or "its commit or its warnings changed"


def _file_changes(before: dict[str, str], now: dict[str, str]) -> str:
    """Describes the difference between two sets of files, each given as keys by name."""
    old_keys, new_keys = set(before.values()), set(now.values())
    changes = {
        "edited": [name for name, key in now.items() if before.get(name, key) != key],
        "new": [name for name, key in now.items() if name not in before and key not in old_keys],
        "moved or copied": [name for name, key in now.items() if name not in before and key in old_keys],
        "removed": [name for name, key in before.items() if name not in now and key not in new_keys],
    }
    return "; ".join(f"{what}: {_some(names)}" for what, names in changes.items() if names)


def _some(names: list[str]) -> str:
    return ", ".join(names[:3]) + (f" and {len(names) - 3:,} more" if len(names) > 3 else "")
