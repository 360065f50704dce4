"""Score pairs of rows, and choose which rows to drop. A link is a pair whose similarity reaches the threshold."""

import numpy as np

from sft_assets.core.ragged import in_blocks, positions_in, run_starts
from sft_assets.curation.near_dedup.signature_table import SignatureTable
from sft_assets.curation.near_dedup.signatures import MINHASHES

PAIR = np.dtype([("row", "<i8"), ("earlier", "<i8")])
LINK = np.dtype([("row", "<i8"), ("earlier", "<i8"), ("score", "<f8")])
KEPT = 0  # in the array of matches, where a dropped row has its match's number plus 1

# Of a row's candidates, so many are scored: those with the most MinHashes in common.
_SCORED = 4
# A pair at the threshold falls short of it by this share of its MinHashes less than once in a thousand times.
_SLACK = 0.2
_PAIRS_AT_ONCE = 1 << 16
# In a chain of edits each round decides a row or two, so a round must be small.
_LINKS_A_ROUND = 1 << 10


def pairs_of(rows: np.ndarray, earlier: np.ndarray) -> np.ndarray:
    pairs = np.empty(len(rows), PAIR)
    pairs["row"], pairs["earlier"] = rows, earlier
    return pairs


def distinct_pairs(pairs: np.ndarray) -> np.ndarray:
    """Returns each pair of one unit's rows once, in order of the earlier row."""
    if not len(pairs):
        return pairs
    first = pairs["row"].min()
    width = pairs["row"].max() - first + 1
    packed = np.sort(pairs["earlier"] * width + (pairs["row"] - first))
    earlier, rows = np.divmod(packed[run_starts(packed)], width)
    return pairs_of(rows + first, earlier)


def find_links(pairs: np.ndarray, rows: SignatureTable, threshold: float) -> np.ndarray:
    """Returns the links among one unit's distinct pairs, in order of row."""
    links = _scored(_likeliest(pairs, rows, threshold), rows, threshold)
    return links[np.argsort(links["row"], kind="stable")]


def choose_drops(links: np.ndarray, matches: np.ndarray, rows: SignatureTable, threshold: float) -> np.ndarray:
    """Returns the link of each of a unit's rows that is dropped, in order of row, and enters it in `matches`.

    A row is dropped for an earlier row that is kept, and for no other, so a chain of edits joins no unlike rows.
    """
    cuts = np.unique(np.searchsorted(links["row"], links["row"][::_LINKS_A_ROUND]))
    chosen = [np.empty(0, LINK)]
    for block in np.split(links, cuts):
        block = _past_dropped_rows(block, matches, rows, threshold)
        while len(block):
            # A row without a link is kept. The first of the block links only to such rows, so each round drops one.
            best = _best_of_each_row(block[~np.isin(block["earlier"], block["row"])])
            matches[best["row"]] = best["earlier"] + 1
            chosen.append(best)
            undecided = block[matches[block["row"]] == KEPT]
            block = _past_dropped_rows(undecided, matches, rows, threshold)
    drops = np.concatenate(chosen)
    return drops[np.argsort(drops["row"])]


def _likeliest(pairs: np.ndarray, rows: SignatureTable, threshold: float) -> np.ndarray:
    """Returns each row's few pairs with the most MinHashes in common. A copy comes first, and a tie goes by order."""
    estimates = np.empty(len(pairs), np.int64)
    for part in in_blocks(len(pairs), _PAIRS_AT_ONCE):
        later, earlier = pairs["row"][part], pairs["earlier"][part]
        estimates[part] = rows.agreements(later, earlier) + rows.are_copies(later, earlier)
    is_possible = estimates >= (threshold - _SLACK) * MINHASHES
    pairs, estimates = pairs[is_possible], estimates[is_possible]
    pairs = pairs[np.argsort(pairs["row"] * 2 * MINHASHES - estimates, kind="stable")]
    return pairs[_ranks_within_rows(pairs) < _SCORED]


def _scored(pairs: np.ndarray, rows: SignatureTable, threshold: float) -> np.ndarray:
    links = np.empty(len(pairs), LINK)
    links["row"], links["earlier"] = pairs["row"], pairs["earlier"]
    links["score"] = rows.similarities(pairs["row"], pairs["earlier"])
    return links[links["score"] >= threshold]


def _past_dropped_rows(links: np.ndarray, matches: np.ndarray, rows: SignatureTable, threshold: float) -> np.ndarray:
    """Replaces each link to a dropped row by one to that row's match, if that is like enough too."""
    their_matches = matches[links["earlier"]]
    is_stale = their_matches != KEPT
    if not is_stale.any():
        return links
    pairs = distinct_pairs(pairs_of(links["row"][is_stale], their_matches[is_stale] - 1))
    return np.concatenate([links[~is_stale], _scored(pairs, rows, threshold)])


def _best_of_each_row(links: np.ndarray) -> np.ndarray:
    links = links[np.lexsort((links["earlier"], -links["score"], links["row"]))]
    return links[run_starts(links["row"])]


def _ranks_within_rows(pairs: np.ndarray) -> np.ndarray:
    """Returns each pair's position among those of its row. They come in order of row."""
    return positions_in(np.diff(run_starts(pairs["row"]), append=len(pairs)))
