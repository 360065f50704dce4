"""A stand-in for the row table, for datasets of release 0.1: the written rows, each known by its tokens and mask."""

import numpy as np

from sft_assets.core.batch import BATCH_TOKENS, Batch, cut_by_tokens
from sft_assets.core.ragged import positions_in
from sft_assets.core.splitmix import splitmix
from sft_assets.published.row_table import ROW, RowFate
from sft_assets.questions.dataset_texts import token_format
from sft_assets.questions.published_folder import Published
from sft_assets.questions.token_texts import TokenTexts


def rows_by_tokens(dataset: Published) -> np.ndarray | None:
    """Reads every token, and holds a record for each piece. Returns None without tokens, or without whole rows."""
    format = token_format(dataset)
    if format is None or not dataset.manifest.has_whole_rows:
        return None
    texts = TokenTexts(dataset, format)
    return np.concatenate([_rows_of_split(dataset, texts, split) for split in dataset.indexes])


def _rows_of_split(dataset: Published, texts: TokenTexts, split: str) -> np.ndarray:
    index = dataset.indexes[split]
    parts = cut_by_tokens(index.token_offsets, range(len(index)), BATCH_TOKENS)
    hashes = np.concatenate([_hashes(texts.pieces(split, part)) for part in parts])
    order = np.lexsort([hashes, index.pieces["row"], index.pieces["file"]])
    # From here on the pieces are by row, and a piece's repeats follow it.
    hashes, pieces = hashes[order], index.pieces[order]
    opens_row = np.append(True, (np.diff(pieces["file"]) != 0) | (np.diff(pieces["row"]) != 0))
    is_first_use = opens_row | np.append(True, np.diff(hashes) != 0)
    starts = np.flatnonzero(opens_row)
    rows = np.zeros(len(starts), ROW)
    rows["id"] = np.add.reduceat(hashes * is_first_use, starts)
    rows["file"], rows["row"], rows["fate"] = pieces["file"][starts], pieces["row"][starts], RowFate[split]
    return rows


def _hashes(pieces: Batch) -> np.ndarray:
    ids = pieces.ids
    tokens = positions_in(ids.lengths) << 33 | ids.values.astype(np.int64) << 1 | pieces.full_mask
    return np.add.reduceat(splitmix(tokens.view(np.uint64) + np.uint64(1)), ids.offsets[:-1])
