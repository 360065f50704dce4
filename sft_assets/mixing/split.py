"""Duplicates and the validation split, both decided by content."""

import numpy as np

from sft_assets.mixing.candidates import Fate, opens_row, usable


def mark_duplicates(candidates: np.ndarray) -> None:
    """The first copy stays. Equal tokens with more or fewer of them trained are not copies."""
    alive = np.flatnonzero(usable(candidates))
    keys = candidates["hash"][alive] + candidates["trained"][alive]
    repeated = np.ones(len(alive), bool)
    repeated[np.unique(keys, return_index=True)[1]] = False
    candidates["fate"][alive[repeated]] = Fate.duplicate


def in_validation(candidates: np.ndarray, share: float) -> np.ndarray:
    """Depends on a row's own tokens alone: not on the seed, the order or the other sources."""
    hashes, opens = candidates["hash"], opens_row(candidates)
    drawn = hashes < np.uint64(int(share * 2**64))
    if opens.all():
        return drawn
    # A row's later examples hold its first as context, so they follow it, unless that would leak.
    chosen = drawn[opens][np.cumsum(opens) - 1]
    return chosen & ~np.isin(hashes, hashes[~chosen])
