"""Segments: runs of tokens that share a turn and a kind. Every loss mask is derived from them."""

from collections.abc import Iterable
from dataclasses import dataclass
from enum import IntEnum

import numpy as np

from sft_assets.core.ragged import Ragged, offsets_of, owners_of


class SegmentKind(IntEnum):
    """What a segment's tokens are. The numbers are stored in shards and indexes."""

    markup = 0
    system = 1
    user = 2
    tool_result = 3
    assistant = 4
    reasoning = 5
    tool_call = 6
    end_of_turn = 7
    text = 8  # a document, in a dataset that also has chat


# `turn` is the message's index. `trained` starts as "the row allows it", and `apply_policy` narrows it.
SEGMENT = np.dtype([("length", "<u4"), ("turn", "<u2"), ("kind", "u1"), ("trained", "?")])
MAX_TURNS = 2**16 - 1
DEFAULT_TRAIN_ON = ("assistant", "reasoning", "tool_call")


@dataclass(frozen=True)
class Segment:
    """Tokens `start` to `stop` of one example."""

    start: int
    stop: int
    turn: int
    kind: str
    trained: bool


def describe(segments: np.ndarray) -> tuple[Segment, ...]:
    """Converts one example's `SEGMENT` array to `Segment` records."""
    stops = np.cumsum(segments["length"]).tolist()
    return tuple(
        Segment(stop - length, stop, turn, SegmentKind(kind).name, trained)
        for stop, (length, turn, kind, trained) in zip(stops, segments.tolist(), strict=True)
    )


def in_answer(segments: np.ndarray) -> np.ndarray:
    """Returns, for each segment, whether it is the model's to write rather than its context."""
    return segments["kind"] >= SegmentKind.assistant


def apply_policy(rows: Ragged, train_on: Iterable[str] = DEFAULT_TRAIN_ON, last_turn_only: bool = False) -> Ragged:
    """Returns the same segments, with `trained` true on just those that the loss covers."""
    segments = rows.values.view(np.uint64).copy().view(SEGMENT)  # ten times as fast as copying by field
    trained_kinds = [SegmentKind[name] for name in train_on]
    positions = np.flatnonzero(in_answer(segments))
    # From here on, every array is [answer segments].
    row = owners_of(rows.lengths)[positions]
    kind = segments["kind"][positions]
    turn = row * (MAX_TURNS + 1) + segments["turn"][positions]  # numbered through all rows
    opens_answer = np.diff(turn, prepend=-1) != 0
    answer = np.cumsum(opens_answer) - 1  # numbers the answers of all rows, from 0
    is_end = kind == SegmentKind.end_of_turn

    # An empty answer is its end token alone, which then stands for the text.
    chosen = np.isin(np.where(is_end & opens_answer, SegmentKind.assistant, kind), trained_kinds)
    allowed = rows.values["trained"][positions]
    answer_is_trained = np.bincount(answer, chosen & allowed) > 0  # [answers]
    chosen |= is_end & answer_is_trained[answer]
    if last_turn_only:
        last_in_row = np.searchsorted(row, row, side="right") - 1
        chosen &= answer == answer[last_in_row]
    segments["trained"] = False
    segments["trained"][positions] = chosen & allowed
    return Ragged(segments, rows.offsets)


def clip(rows: Ragged, lengths: np.ndarray) -> Ragged:
    """Returns the segments of the first `lengths[i]` tokens of each row."""
    starts = stops_of(rows) - rows.values["length"]
    room = np.repeat(lengths, rows.lengths) - starts  # [segments]: how many tokens of each may stay
    kept = np.flatnonzero(room > 0)
    segments = rows.values.take(kept)
    segments["length"] = np.minimum(segments["length"], room[kept])
    return Ragged(segments, np.searchsorted(kept, rows.offsets))


def windows(rows: Ragged, starts: np.ndarray, stops: np.ndarray) -> Ragged:
    """Returns the segments of tokens `starts[i]` to `stops[i]` of each row."""
    own_stops = stops_of(rows)
    own_starts = np.maximum(own_stops - rows.values["length"], np.repeat(starts, rows.lengths))
    lengths = np.minimum(own_stops, np.repeat(stops, rows.lengths)) - own_starts
    kept = np.flatnonzero(lengths > 0)
    segments = rows.values.take(kept)
    segments["length"] = lengths[kept]
    return Ragged(segments, np.searchsorted(kept, rows.offsets))


def stops_of(rows: Ragged) -> np.ndarray:
    """Returns where each segment stops, counted from the start of its row."""
    token_offsets = offsets_of(rows.values["length"])
    row_starts = token_offsets[rows.offsets[:-1]]
    return token_offsets[1:] - np.repeat(row_starts, rows.lengths)


def trained_counts(rows: Ragged) -> np.ndarray:
    """Counts the trained tokens of each row."""
    return Ragged(rows.values["length"] * rows.values["trained"], rows.offsets).sums()


def loss_mask(segments: np.ndarray) -> np.ndarray:
    """Returns 1 for each token of these segments that is trained, and 0 for the others."""
    return np.repeat(segments["trained"], segments["length"]).view(np.uint8)


def tokens_by_kind(segments: np.ndarray) -> dict[str, int]:
    totals = np.bincount(segments["kind"], segments["length"], minlength=len(SegmentKind))
    return {kind.name: int(totals[kind]) for kind in SegmentKind if totals[kind]}


def segments_from_mask(mask: np.ndarray) -> np.ndarray:
    """Makes segments from a bare mask. Each trained run counts as an answer."""
    starts = np.flatnonzero(np.diff(mask, prepend=not mask[0]))
    segments = np.zeros(len(starts), SEGMENT)
    segments["length"] = np.diff(starts, append=len(mask))
    segments["turn"] = np.minimum(np.arange(len(starts)), MAX_TURNS)
    segments["kind"] = np.where(mask[starts], SegmentKind.assistant, SegmentKind.markup)
    segments["trained"] = mask[starts]
    return segments
