"""The keys that put a row on one side of the validation split. They depend on neither the seed nor other rows."""

import numpy as np
import pyarrow as pa
import xxhash

from sft_assets.mixing.randomness import salt_of, scramble
from sft_assets.recipe.mix import Validation
from sft_assets.rows.identity import canonical_json
from sft_assets.shards.shard import TokenShard

_SALT = salt_of("validation")


def row_ids(shard: TokenShard) -> np.ndarray:
    assert shard.row_ids is not None, "shards without row ids are tokenized again"
    return shard.row_ids


def split_keys(validation: float | Validation, shard: TokenShard, token_hashes: np.ndarray) -> np.ndarray:
    """Returns a key for each example of a shard. A row with no prompt, or no value in the column, goes by its id."""
    if not isinstance(validation, Validation):
        return token_hashes
    keys = row_ids(shard)
    if validation.by == "prompt" and shard.prompt_hashes is not None:
        keys = np.where(shard.prompt_hashes, shard.prompt_hashes, keys)
    elif validation.column and shard.kept_columns is not None:
        hashes = _hashes_of(shard.kept_columns.field(validation.column))
        keys = np.where(hashes, hashes, keys)
    return scramble(keys, _SALT)


def _hashes_of(strings: pa.Array) -> np.ndarray:
    """Returns a hash of each JSON value that is the same from any format of file, and 0 for a null."""
    encoded = strings.dictionary_encode(null_encoding="encode")
    distinct = [
        0 if value is None else xxhash.xxh3_64_intdigest(canonical_json(value))
        for value in encoded.dictionary.to_pylist()
    ]
    return np.array(distinct, np.uint64)[np.asarray(encoded.indices)]
