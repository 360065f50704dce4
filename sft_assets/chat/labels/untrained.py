"""Leave parts of an answer untrained, under any layout, by finding its content in the labelled text."""

from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Iterator
from itertools import accumulate, pairwise

from msgspec.structs import replace

from sft_assets.chat.labels.labelled import UNTRAINED, LabelledText, pack_label, turn_of
from sft_assets.core.errors import RowRejected
from sft_assets.core.segments import SegmentKind
from sft_assets.rows.conversation import Message
from sft_assets.rows.texts import split_reasoning
from sft_assets.tokenizer.reference import Span


def with_content(message: Message, content: str) -> Message:
    """Returns the message with a content that differs only at its start, and its untrained spans moved to match."""
    shift = len(content) - len(message.content)
    spans = tuple((max(start + shift, 0), stop + shift) for start, stop in message.untrained if stop + shift > 0)
    return replace(message, content=content, untrained=spans)


def is_all_context(message: Message) -> bool:
    """Tells whether the untrained spans leave the answer nothing to train."""
    if not message.untrained or message.reasoning or message.tool_calls or message.function_calls:
        return False
    cursor = 0
    for start, stop in sorted(message.untrained):
        if message.content[cursor:start].strip():
            return False
        cursor = max(cursor, stop)
    return not message.content[cursor:].strip()


def mark_untrained(labelled: LabelledText, messages: list[Message]) -> None:
    """Cuts the answers' runs at their untrained spans, and marks those. Rejects the row if they can't be placed."""
    text = "".join(labelled.parts)
    runs = list(zip(pairwise(accumulate(labelled.lengths, initial=0)), labelled.labels, strict=True))
    runs_by_turn: defaultdict[int, list[tuple[Span, int]]] = defaultdict(list)
    for span, label in runs:
        runs_by_turn[turn_of(label)].append((span, label))
    spans_by_label: dict[int, list[Span]] = {}
    for turn, message in enumerate(messages):
        if message.untrained and message.trainable and message.role == "assistant":
            spans = _place_spans(text, runs_by_turn[turn], turn, message)
            spans_by_label |= dict.fromkeys(_labels_of_answer(turn), spans)

    labelled.lengths, labelled.labels = [], []
    for run, label in runs:
        for length, is_context in _cut_run(run, spans_by_label.get(label, [])):
            labelled.lengths.append(length)
            labelled.labels.append(label | UNTRAINED if is_context else label)


def _labels_of_answer(turn: int) -> list[int]:
    return [pack_label(turn, kind) for kind in (SegmentKind.assistant, SegmentKind.reasoning, SegmentKind.tool_call)]


def _cut_run(run: Span, spans: list[Span]) -> Iterator[tuple[int, bool]]:
    """Yields the length of each piece of a run between the edges of the spans, and whether a span covers it."""
    start, stop = run
    starts, stops = sorted(first for first, _ in spans), sorted(last for _, last in spans)
    for left, right in pairwise(sorted({start, stop, *(edge for edge in starts + stops if start < edge < stop)})):
        yield right - left, bisect_right(starts, left) > bisect_right(stops, left)


def _place_spans(text: str, runs: list[tuple[Span, int]], turn: int, message: Message) -> list[Span]:
    """Returns where an answer's untrained spans lie in the text, given the runs of its turn."""
    text_label, *_ = own_labels = _labels_of_answer(turn)
    own_runs = [span for span, label in runs if label in own_labels]
    text_runs = [span for span, label in runs if label == text_label]

    places = _find_content(message.content, text, own_runs, text_runs)
    if places is None:  # the template may have stripped the reasoning, or put other tags round it
        *_, answer = split_reasoning(message.content)
        reasoning_stop = len(message.content) - len(answer)
        has_reasoning = any(label == pack_label(turn, SegmentKind.reasoning) for _, label in runs)
        if not (has_reasoning and any(start < reasoning_stop for start, _ in message.untrained)):
            message = with_content(message, answer)
            places = _find_content(answer, text, own_runs, text_runs)
    if places is None:
        raise RowRejected("unplaced", f"can't tell where the untrained parts of message {turn + 1} lie in the text")
    return [(start, stop) for start, stop in _move_spans(message, places, text) if start <= stop]


def _inked(text: str, spans: list[Span]) -> list[int]:
    """Returns the places within the spans that hold no white space, which templates are free to change."""
    return [place for start, stop in spans for place in range(start, stop) if not text[place].isspace()]


def _find_content(content: str, text: str, own_runs: list[Span], text_runs: list[Span]) -> list[int] | None:
    """Returns the place in `text` of each inked character of `content`, or None unless there is just one way."""
    places = _inked(text, own_runs)
    answer, wanted = "".join(text[place] for place in places), "".join(content.split())
    if not wanted:
        return []
    found = [start for start in range(len(answer)) if answer.startswith(wanted, start)]
    if len(found) > 1:  # a short text may also be in the reasoning, a call or a tag, but there it is no run of text
        whole_runs = {(inked[0], inked[-1]) for run in text_runs if (inked := _inked(text, [run]))}
        found = [start for start in found if (places[start], places[start + len(wanted) - 1]) in whole_runs]
    return places[found[0] : found[0] + len(wanted)] if len(found) == 1 else None


def _move_spans(message: Message, places: list[int], text: str) -> list[Span]:
    """Returns the message's untrained spans as spans of `text`, given the places of its inked characters."""
    inked = _inked(message.content, [(0, len(message.content))])

    def move(offset: int) -> int:
        count = bisect_left(inked, offset)  # of the inked characters before it
        if count < len(inked) and inked[count] == offset:
            return places[count]
        # It is in white space, of which the template may have kept less.
        if count == 0:
            before = text[max(places[0] - (inked[0] - offset), 0) : places[0]]
            return places[0] - len(before) + len(before.rstrip())
        after = places[count - 1] + 1
        space = text[after : after + offset - inked[count - 1] - 1]
        return after + len(space) - len(space.lstrip())

    return [(move(start), move(stop)) for start, stop in message.untrained] if places else []
