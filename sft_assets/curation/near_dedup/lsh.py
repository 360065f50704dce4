"""Locality-sensitive hashing: rows that agree in a whole band of their MinHashes share a bucket, and are compared.

A row is paired with a few of its bucket's earlier rows, not with all, so a bucket costs no more than its size.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from sft_assets.core.ragged import positions_in
from sft_assets.core.splitmix import splitmix
from sft_assets.curation.near_dedup.signatures import MINHASHES, Signatures

# A row is paired with so many of its bucket's first rows, and of those just before it.
_FIRST, _BEFORE = 2, 3
# How often a pair whose similarity is just the threshold must share a bucket.
_RECALL = 0.95


def band_width(threshold: float) -> int:
    """Returns the most MinHashes that a band may have. The wider it is, the fewer unlike rows share a bucket."""
    widths = range(1, MINHASHES + 1)
    return max(width for width in widths if 1 - (1 - threshold**width) ** (MINHASHES // width) >= _RECALL)


def band_count(threshold: float) -> int:
    return MINHASHES // band_width(threshold) + 1


def band_keys(signatures: Signatures, rows: np.ndarray, threshold: float) -> Iterator[np.ndarray]:
    """Yields the uint64 key of these rows' buckets, band by band. The digest is a band, so that copies always meet."""
    yield signatures.digests[rows]
    width, minhashes = band_width(threshold), signatures.minhashes[rows]
    factors = splitmix(np.arange(1, MINHASHES + 1, dtype=np.uint64))
    for start in range(0, MINHASHES - width + 1, width):
        band = slice(start, start + width)
        yield splitmix(minhashes[:, band] @ factors[band] + np.uint64(start))


@dataclass(frozen=True)
class Buckets:
    """The buckets that have more than one member. All arrays are [members], by bucket and then in the keys' order."""

    members: np.ndarray  # positions among the keys
    ranks: np.ndarray  # within the bucket
    sizes: np.ndarray  # of the bucket

    @classmethod
    def of(cls, keys: np.ndarray) -> "Buckets":
        # With its position in place of a key's high bits, a plain sort does the work of a slower argsort.
        bits = len(keys).bit_length()
        packed = np.sort(keys << bits | np.arange(len(keys), dtype=np.uint64))
        is_first = np.ones(len(keys) + 1, bool)
        is_first[1:-1] = (packed[1:] ^ packed[:-1]) >> bits != 0
        is_shared = ~(is_first[:-1] & is_first[1:])
        members = (packed[is_shared] & ((1 << bits) - 1)).astype(np.int64)
        sizes = np.diff(np.flatnonzero(is_first[:-1][is_shared]), append=len(members))
        return cls(members, positions_in(sizes), np.repeat(sizes, sizes))

    def pairs(self) -> tuple[np.ndarray, np.ndarray]:
        """Returns the later and the earlier member of each pair."""
        later, earlier = [], []
        for rank in range(_FIRST):
            own = np.flatnonzero(self.ranks > rank)
            later.append(own)
            earlier.append(own - self.ranks[own] + rank)
        for back in range(1, _BEFORE + 1):
            own = np.flatnonzero(self.ranks - back >= _FIRST)
            later.append(own)
            earlier.append(own - back)
        return self.members[np.concatenate(later)], self.members[np.concatenate(earlier)]

    def firsts(self) -> np.ndarray:
        """Returns the first member of each member's bucket."""
        return self.members[np.arange(len(self.members)) - self.ranks]

    def inner(self) -> np.ndarray:
        """Returns the members that no row outside these keys would be paired with."""
        return self.members[(self.ranks >= _FIRST) & (self.ranks < self.sizes - _BEFORE)]
