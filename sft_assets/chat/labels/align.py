"""Encode a batch of labelled texts, and carry the labels over from characters to tokens."""

from itertools import chain

import msgspec
import numpy as np

from sft_assets.chat.labels.labelled import UNTRAINED, LabelledText, unpack_labels
from sft_assets.core.errors import RowRejected
from sft_assets.core.ragged import Ragged, offsets_of, owners_of
from sft_assets.core.segments import SEGMENT, SegmentKind
from sft_assets.tokenizer.text_encoder import TextEncoder

# The ids, and the character at which each stops, of a part that the reference has already encoded.
LiteralParts = dict[int, tuple[np.ndarray, np.ndarray]]
_pack = msgspec.msgpack.Encoder().encode


def encode_literal_parts(labelled: LabelledText, encoder: TextEncoder) -> LiteralParts:
    """Encodes, as plain text, the parts in which the row spells a special token.

    This is done a row at a time and not in `align`, because it may reject the row.
    """
    try:
        _pack("".join(labelled.parts))  # Python keeps the UTF-8 with the string, so the engine finds it made
    except UnicodeEncodeError as error:
        raise RowRejected("bad_encoding", f"the text has half a surrogate pair at character {error.start}") from None
    return {
        index: encoder.reference.encode_literal(labelled.parts[index], controls)
        for index, controls in labelled.controls.items()
    }


def align(batch: list[LabelledText], literal: list[LiteralParts], encoder: TextEncoder) -> tuple[Ragged, Ragged]:
    """Returns the ids and the segments of each text. All but the `UNTRAINED` runs come out `trained`."""
    ids, token_stops = _encode(batch, literal, encoder)
    run_stops, labels, rows = _flatten_runs(batch)
    cuts = _token_cuts(token_stops, run_stops, labels)
    cuts = _confine_to_rows(cuts, rows, ids.offsets)
    return ids, _merge_runs(cuts, labels, rows, len(batch))


def _encode(batch: list[LabelledText], literal: list[LiteralParts], encoder: TextEncoder) -> tuple[Ragged, np.ndarray]:
    """Returns each text's ids, and the character of the joined batch at which each token stops."""
    parts = [part for labelled in batch for part in labelled.parts]
    first_part = offsets_of([len(labelled.parts) for labelled in batch])  # [texts + 1]
    part_starts = offsets_of(np.fromiter(map(len, parts), np.int64))  # [parts + 1]
    ids, token_stops = encoder.encode_aligned(parts)

    literal_ids, literal_stops = {}, {}
    for row, encoded in enumerate(literal):
        for index, (part_ids, part_stops) in encoded.items():
            part = int(first_part[row]) + index
            literal_ids[part] = part_ids
            literal_stops[part] = part_stops + part_starts[part]
    token_stops = Ragged(token_stops, ids.offsets).replace(literal_stops).values
    ids = ids.replace(literal_ids)
    return Ragged(ids.values, ids.offsets[first_part]), token_stops


def _flatten_runs(batch: list[LabelledText]) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Returns each run's stop in the joined batch, its label and its row. All are [runs]."""
    lengths = np.fromiter(chain.from_iterable(labelled.lengths for labelled in batch), np.int64)
    labels = np.fromiter(chain.from_iterable(labelled.labels for labelled in batch), np.int64)
    rows = owners_of(np.array([len(labelled.lengths) for labelled in batch], np.int64))
    has_text = lengths > 0  # an empty run must claim no token
    return np.cumsum(lengths[has_text]), labels[has_text], rows[has_text]


def _token_cuts(token_stops: np.ndarray, run_stops: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Counts the tokens that lie before the end of each run: [tokens], [runs], [runs] -> [runs].

    A token that straddles two runs goes to an answer's trained text before anything else, to text before
    markup, and otherwise to the later run.
    """
    cuts = np.searchsorted(token_stops, run_stops, side="right")
    if not len(token_stops):
        return cuts
    last_whole_stop = np.where(cuts > 0, token_stops[cuts - 1], 0)
    is_straddled = last_whole_stop < run_stops
    _, kinds = unpack_labels(labels)
    is_trained_answer = (kinds >= SegmentKind.assistant) & (labels & UNTRAINED == 0)
    priority = (kinds > SegmentKind.markup).astype(np.int8) + is_trained_answer
    beats_next_run = priority > np.append(priority[1:], 0)
    return cuts + (is_straddled & beats_next_run)


def _confine_to_rows(cuts: np.ndarray, rows: np.ndarray, token_offsets: np.ndarray) -> np.ndarray:
    """Moves the cuts so that a row's runs cover exactly its own tokens: [runs], [runs], [texts + 1] -> [runs]."""
    cuts = np.clip(cuts, token_offsets[rows], token_offsets[rows + 1])
    last_runs = np.searchsorted(rows, np.arange(len(token_offsets) - 1), side="right") - 1
    cuts[last_runs] = token_offsets[1:]
    return np.maximum.accumulate(cuts)


def _merge_runs(cuts: np.ndarray, labels: np.ndarray, rows: np.ndarray, row_count: int) -> Ragged:
    """Makes segments: drops the runs that got no token, and joins neighbours with one label. Arrays are [runs]."""
    has_tokens = np.diff(cuts, prepend=0) > 0
    cuts, labels, rows = cuts[has_tokens], labels[has_tokens], rows[has_tokens]
    ends_segment = (np.diff(labels, append=-1) != 0) | (np.diff(rows, append=-1) != 0)
    segments = np.empty(np.count_nonzero(ends_segment), SEGMENT)
    segments["length"] = np.diff(cuts[ends_segment], prepend=0)
    segments["turn"], segments["kind"] = unpack_labels(labels[ends_segment])
    segments["trained"] = labels[ends_segment] & UNTRAINED == 0
    return Ragged(segments, np.searchsorted(rows[ends_segment], np.arange(row_count + 1)))
