"""What a pair's other columns say against the way that it was read."""

from collections.abc import Collection
from typing import Any

from sft_assets.core.notes import Note, ignorable
from sft_assets.recipe.source import ChatOptions
from sft_assets.rows.conversation import Message
from sft_assets.rows.dialects.fields import Row
from sft_assets.rows.prompted.pair_sides import Sides
from sft_assets.rows.prompted.prompt_columns import QUESTION_COLUMNS, read_open_transcript

EQUAL_SCORES = Note(
    "equal_scores",
    "{subject} equals the other side's score, and the pair is kept",
    "ignore_fields",
    "A `where` that compares the two leaves such pairs out. To keep them, set `ignore_fields: [{subject}]`.",
)
LOWER_SCORE = Note(
    "lower_score",
    "{subject} is below the rejected side's score, and the pair is kept",
    "ignore_fields",
    EQUAL_SCORES.advice,
)
PROMPT_APART = ignorable("prompt_apart", "the column {subject} holds text that is no part of the prompt")
PROMPT_UNUSED = ignorable(
    "prompt_unused",
    "the sides are whole conversations, so the prompt in {subject} is not used",
    "A `transform` can change their questions.",
)
PROMPT_REPEATED = Note(
    "prompt_repeated",
    "both answers start with the whole prompt, so it is there twice",
    "ignore_fields",
    "A `transform` can cut it off. If the answers do repeat it, set `ignore_fields: [{subject}]`.",
    "repeated_prompt",
)
_PROMPT_COLUMNS = [*QUESTION_COLUMNS, "context"]
_SCORE_COLUMNS = (
    ("score_chosen", "score_rejected"),
    ("chosen_score", "rejected_score"),
    ("chosen_rating", "rejected_rating"),
    ("chosen-rating", "rejected-rating"),
)


def doubts_about_scores(row: Row) -> tuple[Note, ...]:
    """Returns a note if the row has a score for each side, and the chosen side's is not the higher."""
    for better, worse in _SCORE_COLUMNS:
        if better in row and (margin := _margin(row[better], row.get(worse))) <= 0:
            return ((LOWER_SCORE if margin else EQUAL_SCORES).about(better),)
    return ()


def _margin(better: Any, worse: Any) -> float:
    """Returns the difference of two numbers, which a CSV's cells may spell, or NaN if either is none."""
    try:
        return float(better) - float(worse)
    except (TypeError, ValueError, OverflowError):
        return float("nan")


def doubts_about_repeats(sides: Sides) -> tuple[Note, ...]:
    """Tells of whole texts that have their prompt in a column too."""
    asked = sides.prompt[-1].content.strip() if sides.is_text else ""
    is_repeated = asked and all(side[0].content.lstrip().startswith(asked) for side in (sides.chosen, sides.rejected))
    return (PROMPT_REPEATED,) if is_repeated else ()


def doubts_about_prompt(
    row: Row, read: Collection[str], messages: list[Message], options: ChatOptions
) -> tuple[Note, ...]:
    """Returns a note for each column that is the prompt or looks like a part of it, and is in none of the messages."""
    note, columns = (PROMPT_UNUSED, [options.prompt.lower()]) if options.prompt else (PROMPT_APART, _PROMPT_COLUMNS)
    unread = [column for column in columns if isinstance(row.get(column), str) and column not in read]
    return tuple(note.about(column) for column in unread if not _is_said(row[column], messages, options))


def _is_said(text: str, messages: list[Message], options: ChatOptions) -> bool:
    turns = read_open_transcript(text, options) or [Message("user", text)]
    return all(any(turn.content.strip() in message.content for message in messages) for turn in turns)
