"""The two sides of a preference pair, in every shape: which columns hold them, and the turns of each."""

import operator
from itertools import takewhile
from typing import Any, NamedTuple

from sft_assets.core.errors import RowRejected
from sft_assets.recipe.source import ChatOptions
from sft_assets.rows.conversation import Message
from sft_assets.rows.dialects.fields import MESSAGE_COLUMNS, Row, as_text
from sft_assets.rows.dialects.messages import read_messages
from sft_assets.rows.prompted.prompt_columns import (
    PromptColumns,
    joins_bare,
    read_prompt_columns,
    read_transcript,
    turns_in,
)

_PREFERENCE = "overall_preference"  # HelpSteer3's: below 0 the first response is the better
_SIDE_COLUMNS = (
    ("chosen", "rejected"),
    ("preferred_output", "non_preferred_output"),
    ("response1", "response2", _PREFERENCE),
)


class Sides(NamedTuple):
    """A pair as it is stored. Its sides are whole conversations if `prompt` is empty."""

    prompt: list[Message]
    chosen: list[Message]
    rejected: list[Message]
    columns: list[str]  # that these were read from
    is_text: bool = False  # all three were plain strings
    earlier: int = 0  # how many turns, at the start of each whole conversation, were stored apart from it


def side_columns(row: Row) -> tuple[str, ...] | None:
    """Returns the columns that make the row a pair, or None if it is none."""
    for columns in _SIDE_COLUMNS:
        if columns[0] in row and all(column in row for column in columns):
            return columns
    return None


def read_sides(row: Row, options: ChatOptions, must_choose: bool = True) -> Sides:
    """Reads a pair's turns. Unless `must_choose`, the sides of a tie come in their stored order."""
    columns = side_columns(row)
    if columns is None:
        raise RowRejected("unknown_shape", f"found no pair in the columns {', '.join(row) or '(none)'}")
    better, worse = columns[:2]
    if must_choose and _PREFERENCE in columns and _prefers_second(row[_PREFERENCE]):
        better, worse = worse, better
    chosen, rejected, are_text = _read_answers(row, better, worse, options)
    if _is_whole(chosen) or _is_whole(rejected):
        return _with_earlier_turns(Sides([], chosen, rejected, [*columns]), row, options)
    prompt = read_prompt_columns(row, options)
    if prompt is None:
        if are_text and joins_bare(options):
            return _after_common_start(chosen[0].content, rejected[0].content, [*columns])
        hint = "If each side starts with it as plain text, set `as_chat: false`. " * are_text
        raise RowRejected(
            "no_prompt",
            f"the pair has no prompt. {hint}If a column holds it, name that with `prompt`, and set `kind: preference`.",
        )
    if prompt.is_transcript and are_text:  # the space after `Assistant:` is the transcript's
        chosen, rejected = ([Message("assistant", side[0].content.removeprefix(" "))] for side in (chosen, rejected))
    turns = _without_answer(prompt, chosen)
    return Sides(turns, chosen, rejected, [*columns, *prompt.columns], prompt.is_text and are_text)


def _prefers_second(preference: Any) -> bool:
    try:
        strength = float(preference)
    except (TypeError, ValueError, OverflowError):
        strength = float("nan")
    if strength != strength or isinstance(preference, bool):
        raise RowRejected("bad_field", f"`{_PREFERENCE}` should be a number, not {preference!r:.60}")
    if strength == 0:
        raise RowRejected("tie", f"`{_PREFERENCE}` is 0")
    return strength > 0


def _read_answers(row: Row, better: str, worse: str, options: ChatOptions) -> tuple[list[Message], list[Message], bool]:
    """Returns the messages of each side, and whether both were plain text.

    A string is taken for messages only if the other side is messages too, since an answer may well be JSON.
    """
    values = row[better], row[worse]
    turns = [turns_in(value, options) for value in values]
    if None in turns:
        turns = [None if isinstance(value, str) else own for value, own in zip(values, turns, strict=True)]
        chosen, rejected = map(read_transcript, values)
        if chosen and rejected and len(chosen + rejected) > 2 and not joins_bare(options):
            return chosen, rejected, False
    chosen, rejected = _read_side(row, better, turns[0], options), _read_side(row, worse, turns[1], options)
    return chosen, rejected, turns == [None, None]


def _read_side(row: Row, column: str, turns: list[Any] | None, options: ChatOptions) -> list[Message]:
    if turns is None:
        return [Message("assistant", as_text(row[column], f"`{column}`"))]
    if not turns:
        raise RowRejected("no_answer", f"`{column}` has no message")
    try:
        return read_messages(turns, options)
    except RowRejected as rejection:
        raise RowRejected(rejection.reason, f"in `{column}`, {rejection.detail}") from None


def is_question(message: Message) -> bool:
    """Tells whether the user speaks, and not a tool in the user's role."""
    return message.role == "user" and not message.content.startswith("<tool_response>")


def _is_whole(side: list[Message]) -> bool:
    return side[0].role == "system" or any(map(is_question, side))


def _with_earlier_turns(sides: Sides, row: Row, options: ChatOptions) -> Sides:
    """Puts a prompt's turns before whole conversations, unless those repeat them, as they mostly do."""
    stored = [row[column] for column in sides.columns]
    others = {name: value for name, value in row.items() if name not in sides.columns and value not in stored}
    prompt = read_prompt_columns(others, options) if others else None
    if prompt is None:
        return sides
    said = {(message.role, message.content.strip()) for message in sides.chosen}
    new = [message for message in prompt.messages if (message.role, message.content.strip()) not in said]
    if prompt.is_text:  # it only repeats the question, or else `doubts_about_prompt` tells of it
        earlier = prompt.messages[:-1] if new and new[0] is not prompt.messages[-1] else []
    elif not new or (prompt.columns[0] in MESSAGE_COLUMNS and prompt.messages[-1].role == "assistant"):
        earlier = []
    elif is_question(prompt.messages[-1]) and sides.chosen[0].role != "assistant":
        earlier = prompt.messages[:-1]
        if new != earlier:
            raise RowRejected("different_prompts", f"`{prompt.columns[0]}` is not the prompt that the sides have")
    else:
        earlier = prompt.messages
    if not earlier:
        return sides
    columns = sides.columns if prompt.is_text else sides.columns + prompt.columns
    return Sides([], earlier + sides.chosen, earlier + sides.rejected, columns, earlier=len(earlier))


def _without_answer(prompt: PromptColumns, chosen: list[Message]) -> list[Message]:
    """Returns a prompt's turns, less the chosen answer if a whole conversation beside the pair ends with it."""
    is_repeated = prompt.columns[0] in MESSAGE_COLUMNS and prompt.messages[-len(chosen) :] == chosen
    return prompt.messages[: -len(chosen)] if is_repeated else prompt.messages


def _after_common_start(chosen: str, rejected: str, columns: list[str]) -> Sides:
    """Takes the words that two texts start with for their prompt."""
    common = chosen[: sum(takewhile(bool, map(operator.eq, chosen, rejected)))]
    cut = max(common.rfind(" "), common.rfind("\n"))
    if cut <= 0:
        raise RowRejected("different_prompts", "the two texts start with different words")
    answers = [Message("assistant", chosen[cut:])], [Message("assistant", rejected[cut:])]
    return Sides([Message("user", chosen[:cut])], *answers, columns, is_text=True)
