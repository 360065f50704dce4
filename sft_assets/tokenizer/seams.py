"""Cut a long text into pieces that can be encoded apart, some by an engine and some by the reference.

A cut is at the end of a word, where every pre-tokenizer starts afresh and no normalizer looks across. The piece after
it starts a little earlier, with a lead-in whose tokens are dropped again. That takes up the space that SentencePiece
puts before a text, and it shows whether a token would span the cut. Where none does and the token before the cut is
the same on both sides, the ids are those of the whole: a row of tokens is BPE's encoding of its text exactly if each
two neighbours are the encoding of theirs.
"""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import islice

import numpy as np

from sft_assets.tokenizer.reference import Reference

BLOCK_CHARACTERS = 2048
# The reference takes about 100 bytes a character, so there is also a cut after every so many blocks.
_BLOCKS_A_PIECE = 128
_CONTEXT = 128  # characters on each side of a cut
_TRIES = 4
# Between a letter or a digit and a space or a punctuation mark, but not an apostrophe, which may start `'s`.
_WORD_END = re.compile(r"(?<=[^\W_])(?=[\s!-&(-/:-@\[-^`{-~、。，])")


@dataclass(frozen=True)
class Seam:
    start: int  # of the lead-in
    cut: int
    lead_in: np.ndarray  # the ids of the text between the two


def find_seams(text: str, is_risky: Callable[[str], bool], reference: Reference) -> list[Seam]:
    """Returns places to cut a text: on both sides of each risky stretch, and now and then elsewhere."""
    starts = range(0, len(text), BLOCK_CHARACTERS)
    risky = [is_risky(text[start : start + BLOCK_CHARACTERS]) for start in starts]
    seams = []
    for block, start in enumerate(starts):
        is_beside_risk = not risky[block] and any(risky[max(block - 1, 0) : block + 2])
        is_due = block > 0 and block % _BLOCKS_A_PIECE == 0
        if (is_beside_risk or is_due) and (seam := _seam_in_block(text, start, is_risky, reference)):
            seams.append(seam)
    return seams


def cut_at(seams: list[Seam], text: str) -> list[str]:
    """Returns the pieces of a text, each with its lead-in."""
    starts = [0, *(seam.start for seam in seams)]
    stops = [*(seam.cut for seam in seams), len(text)]
    return [text[start:stop] for start, stop in zip(starts, stops, strict=True)]


def join_at(seams: list[Seam], pieces: Sequence[np.ndarray]) -> np.ndarray | None:
    """Returns the ids of the whole from those of its pieces, or None if two of them disagree at their seam."""
    kept = [pieces[0]]
    for seam, before, after in zip(seams, pieces[:-1], pieces[1:], strict=True):
        if not (_starts_with(after, seam.lead_in) and np.array_equal(before[-1:], seam.lead_in[-1:])):
            return None
        kept.append(after[len(seam.lead_in) :])
    return np.concatenate(kept)


def _seam_in_block(text: str, block_start: int, is_risky: Callable[[str], bool], reference: Reference) -> Seam | None:
    """Returns the first place in a block at which the reference ends a token, whether or not the text goes on."""
    block_stop = block_start + BLOCK_CHARACTERS
    first_word_end = _WORD_END.search(text, block_start, block_stop)
    if first_word_end is None:
        return None
    start = first_word_end.start()
    for word_end in islice(_WORD_END.finditer(text, start + _CONTEXT, block_stop), _TRIES):
        cut = word_end.start()
        if is_risky(text[cut - 1 : cut + 1]):
            continue
        lead_in = reference.encode(text[start:cut])
        if len(lead_in) > 1 and _starts_with(reference.encode(text[start : cut + _CONTEXT]), lead_in):
            return Seam(start, cut, lead_in)
    return None


def _starts_with(ids: np.ndarray, first: np.ndarray) -> bool:
    return np.array_equal(ids[: len(first)], first)
