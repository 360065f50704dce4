"""What is kept of a row to compare it with others: a sample of its shingles, and their MinHashes.

A shingle is a run of five words. The samples give two rows' similarity, and the MinHashes tell which rows to compare.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from sft_assets.core.ragged import Ragged, offsets_of
from sft_assets.core.splitmix import splitmix
from sft_assets.curation.words import rolling_hashes

SHINGLE_WORDS = 5
SAMPLE_SIZE = 256
MINHASHES = 64

# A shingle's hash leaves room above it for its row's number in a batch, so that one sort orders every row. With 32
# bits, a hundred of a million very short rows would be taken for each other.
_HASH_BITS = 52
_HASH_MASK = np.uint64((1 << _HASH_BITS) - 1)
BATCH_ROWS = 1 << (64 - _HASH_BITS)


# Multiplying by an odd number permutes the 32-bit numbers.
_PERMUTATIONS = splitmix(np.arange(1, MINHASHES + 1, dtype=np.uint64)).astype(np.uint32) | np.uint32(1)


@dataclass(frozen=True)
class Signatures:
    samples: Ragged  # [rows] of uint64: the lowest `SAMPLE_SIZE` distinct hashes of its shingles, in order
    digests: np.ndarray  # [rows] of uint64: equal where the samples are
    minhashes: np.ndarray  # [rows, MINHASHES] of uint16

    @classmethod
    def of(cls, words: Ragged) -> "Signatures":
        """Returns the signatures of up to `BATCH_ROWS` rows, each of at least one word."""
        samples = _lowest_distinct(_shingles(words))
        digests = splitmix(np.add.reduceat(samples.values, samples.offsets[:-1]))
        return cls(samples, digests, _minhashes(samples))

    @classmethod
    def concatenate(cls, parts: Sequence["Signatures"]) -> "Signatures":
        return cls(
            Ragged.concatenate([part.samples for part in parts], np.uint64),
            np.concatenate([np.empty(0, np.uint64), *(part.digests for part in parts)]),
            np.concatenate([np.empty((0, MINHASHES), np.uint16), *(part.minhashes for part in parts)]),
        )


def similarities(first: Ragged, second: Ragged) -> np.ndarray:
    """Returns the Jaccard similarity of each of up to `BATCH_ROWS` pairs of samples.

    It is exact for rows that are sampled whole. Otherwise it is that of the hashes up to the lower of the two samples'
    ends, where both are complete.
    """
    tags = _tags(len(first))
    tagged = np.concatenate([_tagged(first), _tagged(second)])
    tagged.sort()
    ceilings = np.minimum(_ceilings(first), _ceilings(second))
    totals = np.searchsorted(tagged, tags | ceilings, side="right") - np.searchsorted(tagged, tags)
    in_both = tagged[1:][tagged[1:] == tagged[:-1]]
    shared = np.diff(np.searchsorted(in_both, tags), append=len(in_both))
    return shared / (totals - shared)


def _shingles(words: Ragged) -> Ragged:
    """Returns a hash for each word: of the shingle that it starts, or else of its row's last shingle.

    A row that is shorter than a shingle is one shingle.
    """
    padding = np.zeros(SHINGLE_WORDS - 1, np.uint64)
    hashes = rolling_hashes(np.concatenate([words.values, padding]), SHINGLE_WORDS)
    starts, stops = words.offsets[:-1], words.offsets[1:]
    short = np.flatnonzero(words.lengths < SHINGLE_WORDS)
    hashes[starts[short]] = _whole_rows(words.take(short))
    last_shingles = hashes[np.maximum(stops - SHINGLE_WORDS, starts)]
    for back in range(1, SHINGLE_WORDS):
        hashes[np.maximum(stops - back, starts)] = last_shingles
    return Ragged(hashes >> (64 - _HASH_BITS), words.offsets)


def _whole_rows(words: Ragged) -> np.ndarray:
    """Returns a hash of each row's few words, in their order."""
    hashes = np.zeros(len(words), np.uint64)
    for position in range(SHINGLE_WORDS - 1):
        rows = np.flatnonzero(words.lengths > position)
        hashes[rows] = splitmix(hashes[rows] + words.values[words.offsets[rows] + position])
    return hashes


def _lowest_distinct(hashes: Ragged) -> Ragged:
    tagged = _tagged(hashes)
    tagged.sort()
    is_new = np.ones(len(tagged), bool)
    is_new[1:] = tagged[1:] != tagged[:-1]
    distinct = tagged[is_new]
    starts = np.searchsorted(distinct, _tags(len(hashes)))
    lengths = np.minimum(np.diff(starts, append=len(distinct)), SAMPLE_SIZE)
    offsets = offsets_of(lengths)
    picks = np.arange(offsets[-1]) + np.repeat(starts - offsets[:-1], lengths)
    return Ragged(distinct.take(picks) & _HASH_MASK, offsets)


def _minhashes(samples: Ragged) -> np.ndarray:
    hashes = samples.values.astype(np.uint32)
    permuted = np.empty_like(hashes)
    lowest = np.empty((MINHASHES, len(samples)), np.uint32)
    for factor, own in zip(_PERMUTATIONS, lowest, strict=True):
        np.multiply(hashes, factor, out=permuted)
        np.minimum.reduceat(permuted, samples.offsets[:-1], out=own)
    return (lowest ^ (lowest >> 16)).T.astype(np.uint16, order="C")


def _tags(rows: int) -> np.ndarray:
    if rows > BATCH_ROWS:
        raise ValueError(f"{rows} rows are more than a batch holds")
    return np.arange(rows, dtype=np.uint64) << _HASH_BITS


def _tagged(hashes: Ragged) -> np.ndarray:
    tagged = np.repeat(_tags(len(hashes)), hashes.lengths)
    tagged |= hashes.values
    return tagged


def _ceilings(samples: Ragged) -> np.ndarray:
    """Returns the hash up to which each sample has all of its row's."""
    return np.where(samples.lengths == SAMPLE_SIZE, samples.values[samples.offsets[1:] - 1], _HASH_MASK)
