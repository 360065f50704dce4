"""Random numbers for planning. They are all hashes, so they are the same on any worker, machine or NumPy."""

import numpy as np
import xxhash

from sft_assets.core.splitmix import splitmix

_STEP = np.uint64(0x9E3779B97F4A7C15)
_INDEX_BITS = 28


def salt_of(*purpose: object) -> np.uint64:
    """Returns a salt of its own for each seed, source and step, so that adding a source disturbs no other."""
    return np.uint64(xxhash.xxh3_64_intdigest("\0".join(map(str, purpose)).encode()))


def scramble(numbers: np.ndarray, salt: np.uint64 | np.ndarray) -> np.ndarray:
    """Returns a 64-bit hash of each number: the output of SplitMix64, that many steps from the salt."""
    return splitmix(numbers.astype(np.uint64) * _STEP + salt)


def fractions(numbers: np.ndarray, salt: np.uint64) -> np.ndarray:
    """Returns a random fraction, from 0 to under 1, for each number."""
    return (scramble(numbers, salt) >> 11).view(np.int64) * 2.0**-53


def order_of(positions: np.ndarray) -> np.ndarray:
    """Returns the order of positions from 0 to 1, to 35 bits. Ties keep theirs.

    With its index in its low bits each number is distinct, so NumPy's fastest sort gives one result everywhere.
    """
    keys = (positions * 2.0**35).astype(np.uint64) << _INDEX_BITS
    keys |= np.arange(len(keys), dtype=np.uint64)
    keys.sort()
    return (keys & np.uint64((1 << _INDEX_BITS) - 1)).view(np.int64)
