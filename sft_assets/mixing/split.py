"""Duplicates and the validation split, both decided by content."""

import numpy as np

from sft_assets.mixing.candidates import Fate, usable


def mark_duplicates(candidates: np.ndarray) -> None:
    """The first copy stays. Equal tokens under different masks are not copies."""
    alive = np.flatnonzero(usable(candidates))
    keys = candidates["hash"][alive] + candidates["mask"][alive]
    repeated = np.ones(len(alive), bool)
    repeated[np.unique(keys, return_index=True)[1]] = False
    candidates["fate"][alive[repeated]] = Fate.duplicate


def in_validation(candidates: np.ndarray, share: float) -> np.ndarray:
    """Depends on an example's own tokens alone: not on the seed, the order or the other sources."""
    return candidates["hash"] < np.uint64(int(share * 2**64))
