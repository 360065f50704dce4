"""What a store holds of a source's tokens. Workers that only write import this, so it imports no stage."""

from collections.abc import Iterable

from sft_assets.core.examples import Example
from sft_assets.kinds.base import RowKind
from sft_assets.shards.shard import TokenShard
from sft_assets.shards.source_index import SourceIndex
from sft_assets.store.atomic import load_record
from sft_assets.store.seals import Seals
from sft_assets.store.store import Store


def stored_index(key: str, store: Store) -> SourceIndex | None:
    return load_record(store.root.tokens(key), SourceIndex)


def stored_example(shard: TokenShard, entry: int, kind: RowKind) -> Example:
    """Returns one of a shard's examples, under the default mask."""
    segments = kind.with_default_mask(shard.segments.slice(entry, entry + 1))
    return Example.from_segments(shard.ids[entry], segments.values)


def shard_seals(source_keys: Iterable[str], store: Store) -> Seals:
    """Returns the seals of the shards that these sources have in the store."""
    return seals_of(filter(None, (stored_index(key, store) for key in source_keys)), store)


def seals_of(indexes: Iterable[SourceIndex], store: Store) -> Seals:
    return {store.root.shards / name: seal for index in indexes for name, seal in index.seals().items()}
