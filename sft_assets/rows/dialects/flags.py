"""The flags with which trainers keep a message, or a part of one, out of the loss."""

from typing import Any

from msgspec.structs import replace

from sft_assets.core.errors import RowRejected
from sft_assets.core.notes import Note, ignorable
from sft_assets.core.spans import Span
from sft_assets.rows.dialects.fields import Row, from_json
from sft_assets.rows.dialects.pieces import Piece, leave_untrained

# 0 or false makes context.
_WEIGHTS = (
    "weight",  # OpenAI, axolotl
    "loss",  # ms-swift, xtuner
    "loss_scale",  # ms-swift
    "loss_weight",  # LLaMA-Factory
    "step_loss_mask",  # slime
    "train",  # axolotl
    "training",  # axolotl
    "loss_mask",
    "trainable",
)
_MASKED = "masked"  # torchtune's, where true makes context
_MASK = "mask"  # true is trained in SWE-agent's traces, and may mean the opposite anywhere else
_DETAILS = ("train_detail", "training_detail")  # axolotl's ranges of characters
_OF_ANSWERS_ONLY = ("loss_scale", "step_loss_mask", _MASK)  # on other turns these ask for nothing
KEYS = frozenset({*_WEIGHTS, _MASKED, _MASK, *_DETAILS})
_WORDS = {"true": 1.0, "yes": 1.0, "false": 0.0, "no": 0.0}

ODD_WEIGHT = ignorable(
    "odd_weight",
    "{subject} is neither 0 nor 1, and counts as 1, since a token is either trained or not",
    "No key changes that.",
)
UNCLEAR_FLAG = Note(
    "unclear_flag",
    "an answer is trained whatever its {subject} says, since trainers read that flag in opposite ways",
    "ignore_fields",
    "In the data, `weight: 0` makes an answer context. If all are to be trained, set `ignore_fields: [{subject}]`.",
)
TRAINED_PROMPT = ignorable(
    "trained_prompt", "{subject} asks to train a message that is no answer, and the flag is not followed"
)


def with_flags(piece: Piece, fields: Row, where: str) -> Piece:
    """Returns the piece as the flags among its fields have it. One flag that says context is enough."""
    if KEYS.isdisjoint(fields):
        return piece
    weights = _weights(fields)
    if piece.role != "assistant":
        asking = [key for key, weight in weights.items() if weight != 0 and key not in _OF_ANSWERS_ONLY]
        asking += [key for key in _DETAILS if fields.get(key) and _trained_ranges(fields[key], f"`{key}` of {where}")]
        return replace(piece, notes=(*piece.notes, *map(TRAINED_PROMPT.about, asking)))

    notes = list(piece.notes)
    if _MASK in weights and not _is_swe_agents(fields):
        del weights[_MASK]
        notes.append(UNCLEAR_FLAG.about(_MASK))
    if 0 in weights.values():
        return replace(piece, trainable=False, untrained=())
    notes += [ODD_WEIGHT.about(key) for key, weight in weights.items() if weight != 1]
    for key in _DETAILS:
        if fields.get(key) is not None:
            trained = _trained_ranges(fields[key], f"`{key}` of {where}")
            piece = leave_untrained(piece, _all_but(trained, len(piece.content)))
    return replace(piece, notes=tuple(notes))


def says_context(key: str, value: Any) -> bool:
    return key in KEYS and key != _MASK and 0 in _weights({key: value}).values()


def _is_swe_agents(fields: Row) -> bool:
    return fields.get("role") == "ai" and "text" in fields


def _weights(fields: Row) -> dict[str, float | None]:
    """Returns the weight that each flag gives, or None for one that can't be read as a number."""
    weights = {key: _number(fields[key]) for key in (*_WEIGHTS, _MASK, _MASKED) if _is_set(fields.get(key))}
    if (masked := weights.get(_MASKED)) is not None:
        weights[_MASKED] = 1 - masked
    return weights


def _is_set(value: Any) -> bool:
    return value not in (None, "", []) and value == value  # pandas writes a missing value as NaN


def _number(value: Any) -> float | None:
    if isinstance(value, list):  # a weight for each token, which says something here only if they agree
        numbers = set(map(_number, value))
        return numbers.pop() if len(numbers) == 1 else None
    if isinstance(value, str):
        value = _WORDS.get(value.strip().lower(), value)
    try:
        return float(value)
    except (TypeError, ValueError, OverflowError):
        return None


def _trained_ranges(value: Any, what: str) -> list[Span]:
    """Returns the spans that axolotl's details train. Their `end_offset` is the last character, not the next."""
    details = from_json(value, what) or []
    spans = []
    for detail in details if isinstance(details, list) else [details]:
        match detail:
            case {"begin_offset": int(first), "end_offset": int(last), "train": flag} if 0 <= first <= last:
                weight = _number(flag)
            case _:
                weight = None
        if weight not in (0, 1):
            problem = f"{what} should list `begin_offset`, `end_offset` and `train`, not {detail!r:.60}"
            raise RowRejected("bad_field", problem)
        if weight:
            spans.append((first, last + 1))
    return spans


def _all_but(spans: list[Span], length: int) -> list[Span]:
    """Returns the spans of a text of this length that none of these covers."""
    gaps, covered = [], 0
    for start, stop in [*sorted(spans), (length, length)]:
        if covered < min(start, length):
            gaps.append((covered, min(start, length)))
        covered = max(covered, stop)
    return gaps
