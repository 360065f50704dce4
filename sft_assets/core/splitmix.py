"""SplitMix64's finalizer: a fast hash of 64-bit numbers that is the same on every machine."""

import numpy as np


def splitmix(values: np.ndarray) -> np.ndarray:
    """Returns a hash of each uint64. No two values have the same."""
    hashes = values ^ (values >> 30)
    hashes *= np.uint64(0xBF58476D1CE4E5B9)
    hashes ^= hashes >> 27
    hashes *= np.uint64(0x94D049BB133111EB)
    hashes ^= hashes >> 31
    return hashes
