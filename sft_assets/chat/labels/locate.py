"""Find the extent of every answer in a rendering, from the places of the row's text in it."""

import re
from bisect import bisect_left
from collections import deque
from collections.abc import Iterator, Sequence
from functools import cache
from itertools import groupby
from operator import attrgetter
from typing import NamedTuple

from sft_assets.chat.labels.labelled import pack_label
from sft_assets.chat.template.conventions import Conventions
from sft_assets.chat.template.sentinels import Fragment, Placement
from sft_assets.core.errors import RowRejected
from sft_assets.core.notes import Note
from sft_assets.core.segments import SegmentKind

REASONING_STRIPPED = Note(
    "reasoning_stripped",
    "the template strips the reasoning of earlier answers",
    "split_turns",
    "`split_turns: true` keeps it.",
)
UNTERMINATED = Note(
    "unterminated",
    "the template gives an answer no end token, so the model isn't taught to stop there",
    "tokenizer.chat_template",
    "Only another `tokenizer.chat_template` can mend that.",
)
UNHEEDED_END = Note(
    "unheeded_end",
    "an answer ends with {subject}, which is not the exported tokenizer's EOS, so generation would not stop there",
    "tokenizer.eos_token",
    'Set `tokenizer.eos_token: "{subject}"`, and list it in `add_special_tokens` if the vocabulary lacks it.',
)
_DROP_DETAILS = {
    "message": "text of message {number} ({role})",
    "tools": "the tool list. Set `chat_template` to one that has tools, such as `chatml`.",
    "documents": "the row's `documents`",
    "tool_call": "a tool call of message {number}. Set `chat_template` to one that has tools, such as `chatml`.",
    "reasoning": "the reasoning of message {number}. Use one that keeps it, or try `reasoning: inline` or `drop`.",
}


class Run(NamedTuple):
    """Characters `start` to `stop` of the rendering, which share a turn and a kind."""

    start: int
    stop: int
    turn: int
    kind: SegmentKind


class Layout(NamedTuple):
    """The runs that cover a rendering from end to end."""

    stops: list[int]  # in characters; a fragment that was found is a run of its own
    labels: list[int]
    notes: tuple[Note, ...]


def locate(
    text: str,
    placements: list[Placement],
    fragments: list[Fragment],
    roles: Sequence[str],
    conventions: Conventions,
    awaits_answer: bool = False,
) -> Layout:
    """Cuts `text`, a rendering with the row's own text hidden, into labelled runs.

    Raises `RowRejected` if the template dropped a fragment that matters, or if an answer's extent is in doubt.
    """
    # Only a fragment's first place counts: a call's name may come again, in its result.
    first_places = {placement.fragment: placement for placement in reversed(placements)}
    missing = [fragment for index, fragment in enumerate(fragments) if index not in first_places]
    notes = list(_check_missing(missing, [*roles, "assistant"] if awaits_answer else roles))
    placed = sorted(
        Run(start, stop, fragments[index].turn, fragments[index].kind)
        for start, stop, index in first_places.values()
        if fragments[index].kind != SegmentKind.markup
    )
    context = [run for run in placed if roles[run.turn] != "assistant"]
    answers, unterminated = _locate_answers(text, placed, roles, conventions)
    if unterminated:
        notes.append(UNTERMINATED)
    endings = {text[run.start : run.stop] for run in answers if run.kind == SegmentKind.end_of_turn}
    if conventions.unheeded_end in endings:
        notes.append(UNHEEDED_END.about(conventions.unheeded_end))
    runs = sorted(run for run in context + answers if run.stop > run.start)
    stops, labels = _fill_with_markup(runs, len(text))
    return Layout(stops, labels, tuple(notes))


def _locate_answers(
    text: str, placed: list[Run], roles: Sequence[str], conventions: Conventions
) -> tuple[list[Run], bool]:
    """Returns the runs of every answer, from its header to its end marker, and whether one has no such marker."""
    starts = [run.start for run in placed] + [len(text)]
    runs: list[Run] = []
    cursor = 0  # the text before this is accounted for
    context_turn = -1  # the latest question or result in the text
    resumed = unterminated = False
    for turn, own in _group_by_turn(placed, roles):
        if roles[turn] != "assistant":
            cursor = max(cursor, own[-1].stop)
            context_turn = turn
            resumed = False
            continue
        # Gemma 4 resumes an answer after the results of its calls, and runs on into the next with no header.
        follows_resumed = resumed
        resumed = turn < context_turn
        follows_result = turn > 0 and roles[turn - 1] == "tool"

        latest_start = own[0].start if own else starts[bisect_left(starts, cursor)]
        if resumed:
            start = latest_start
        elif follows_resumed and follows_result and conventions.header.strip() not in text[cursor:latest_start]:
            start = cursor
        else:
            header = (
                _header_after_result(text[cursor:latest_start], conventions) if follows_result else conventions.header
            )
            start = _after_header(text, header, cursor, latest_start, turn, has_text=bool(own))

        own_stop = own[-1].stop if own else start
        next_start = starts[bisect_left(starts, own_stop)]
        if end_marker := _find_end_marker(text, own_stop, next_start, conventions):
            stop, cursor = end_marker.span()
            runs.append(Run(stop, cursor, turn, SegmentKind.end_of_turn))
        elif resumed:
            stop = cursor = own_stop
        else:
            stop = cursor = _stop_without_marker(text, own_stop, turn, roles, conventions)
            unterminated = True
        runs += _runs_of_answer(text, start, stop, turn, own, conventions)
    return runs, unterminated


def _group_by_turn(placed: list[Run], roles: Sequence[str]) -> Iterator[tuple[int, list[Run]]]:
    """Yields each turn with its consecutive runs, in the text's order. An empty answer comes with no runs."""
    with_text = {run.turn for run in placed}
    empty_answers = deque(turn for turn, role in enumerate(roles) if role == "assistant" and turn not in with_text)
    # A system prompt may be moved, even into the last question, so it says nothing about order.
    in_order = [run for run in placed if roles[run.turn] != "system"]
    for turn, own in groupby(in_order, attrgetter("turn")):
        while empty_answers and empty_answers[0] < turn:
            yield empty_answers.popleft(), []
        yield turn, list(own)
    for turn in empty_answers:
        yield turn, []


def _header_after_result(gap: str, conventions: Conventions) -> str:
    """Returns the header that the template wrote between a result and an answer, or else the usual one there."""
    headers = conventions.headers_after_result
    return next((header for header in headers if header.strip() in gap), headers[0])


def _find_end_marker(text: str, start: int, limit: int, conventions: Conventions) -> re.Match[str] | None:
    match = _any_of(conventions.end_markers).search(text, start, limit)
    return match or _any_of(conventions.fallback_end_markers).search(text, start, limit)


def _stop_without_marker(text: str, own_stop: int, turn: int, roles: Sequence[str], conventions: Conventions) -> int:
    """Returns where an answer with no end marker stops. Rejects the row if the template should have written one."""
    is_last = turn == len(roles) - 1
    if conventions.end_markers and (conventions.ends_last_turn or not is_last):
        raise _unplaced(turn, "the template gives it no end")
    return max(own_stop, len(text.rstrip())) if is_last else own_stop


@cache
def _any_of(texts: tuple[str, ...], suffix: str = "") -> re.Pattern[str]:
    """Returns a pattern for any one of `texts` followed by `suffix`. With no texts, it never matches."""
    return re.compile(f"(?:{'|'.join(map(re.escape, texts)) or '(?!)'}){suffix}")


def _check_missing(missing: list[Fragment], roles: Sequence[str]) -> set[Note]:
    """Rejects the row for a dropped fragment, except an earlier answer's reasoning, for which it returns a note."""
    last_answer = max(turn for turn, role in enumerate(roles) if role == "assistant")
    notes = set()
    for turn, _, drop_reason in missing:
        if drop_reason == "reasoning" and turn < last_answer:
            notes.add(REASONING_STRIPPED)
        elif drop_reason:
            detail = _DROP_DETAILS[drop_reason].format(number=turn + 1, role=roles[turn])
            raise RowRejected(f"dropped_{drop_reason}", f"the template leaves out {detail}")
    return notes


def _after_header(text: str, header: str, cursor: int, limit: int, turn: int, has_text: bool) -> int:
    """Returns where an answer starts: just after its header, which lies between `cursor` and `limit`."""
    bare_header = header.rstrip()
    if not bare_header:
        return limit if has_text else cursor
    position = text.rfind(bare_header, cursor, limit) if has_text else text.find(bare_header, cursor, limit)
    if position < 0:
        raise _unplaced(turn, f"the template's {bare_header!r} doesn't come before it")
    # A template that trims may have taken the header's white space, too.
    return position + len(header if text.startswith(header, position, limit) else bare_header)


def _runs_of_answer(
    text: str, start: int, stop: int, turn: int, own: list[Run], conventions: Conventions
) -> Iterator[Run]:
    """Yields an answer's fragments, and the template's text between them with the kind of what it wraps."""
    before = None
    for after in [*own, None]:
        gap_stop = after.start if after else stop
        if after and after.kind == SegmentKind.reasoning:
            kind = SegmentKind.reasoning
        else:
            if before is None or before.kind == SegmentKind.reasoning:
                # Reasoning ends here; or the template has written an empty think block.
                reasoning_end = _any_of((conventions.reasoning_end, "</think>"), r"\s*")
                if closing := reasoning_end.search(text, start, gap_stop):
                    yield Run(start, closing.end(), turn, SegmentKind.reasoning)
                    start = closing.end()
            neighbours = [run.kind for run in (before, after) if run]
            kind = SegmentKind.tool_call if SegmentKind.tool_call in neighbours else SegmentKind.assistant
        yield Run(start, gap_stop, turn, kind)
        if after:
            yield after
            start = after.stop
            before = after


def _fill_with_markup(runs: list[Run], size: int) -> tuple[list[int], list[int]]:
    """Returns the stops and labels of the runs and of the markup between, which counts to the turn after it."""
    stops, labels = [], []
    cursor = turn = 0
    for start, stop, turn, kind in runs:
        if start < cursor:
            raise _unplaced(turn, "the template mixes it with another message")
        if start > cursor:
            stops.append(start)
            labels.append(pack_label(turn, SegmentKind.markup))
        stops.append(stop)
        labels.append(pack_label(turn, kind))
        cursor = stop
    if size > cursor:
        stops.append(size)
        labels.append(pack_label(turn, SegmentKind.markup))
    return stops, labels


def _unplaced(turn: int, cause: str) -> RowRejected:
    return RowRejected("unplaced", f"can't tell where message {turn + 1} lies: {cause}")
