"""Find how a template opens and ends an answer."""

import re
from dataclasses import dataclass

from sft_assets.chat.template.notation import learn_notation
from sft_assets.chat.template.probe import (
    ANSWER,
    ASK,
    CALL,
    CALL_AND_RESULT,
    EXCHANGE,
    FOLLOW_UP,
    FUNCTION,
    KEY,
    LAST_ANSWER,
    LISTED_TOOL,
    QUESTION,
    REASONED,
    RESULT,
    THOUGHT,
    TRACE,
    TWO_EXCHANGES,
    VALUE,
    Markers,
    Probe,
    call_message,
)
from sft_assets.chat.template.render import ChatTemplate
from sft_assets.chat.template.variables import Notation, to_variables
from sft_assets.core.errors import RowRejected, UserError
from sft_assets.rows.conversation import Conversation, Message


@dataclass(frozen=True)
class Conventions:
    """What one template writes round an answer."""

    notation: Notation
    header: str  # what stands before an answer, with any white space that follows it
    headers_after_result: tuple[str, ...]  # before text, and before another call
    end_markers: tuple[str, ...]  # what ends an answer
    fallback_end_markers: tuple[str, ...]  # what ends one only if none of `end_markers` follows
    ends_last_turn: bool  # whether the last answer gets an end marker too
    reasoning_end: str  # such as </think>
    unheeded_end: str | None  # the marker that ends the last answer of text, unless that is EOS

    @property
    def markers(self) -> tuple[str, ...]:
        """All that opens or ends an answer."""
        headers = map(str.strip, (self.header, *self.headers_after_result))
        return (*headers, *self.end_markers, *self.fallback_end_markers)


def learn_conventions(template: ChatTemplate, special_tokens: re.Pattern[str], with_tools: bool = False) -> Conventions:
    """Returns the template's conventions. Raises `UserError` if it can't render a question and its answer."""
    notation = learn_notation(template)
    lists_tool = notation.needs_tools or (with_tools and notation.reads_tools)
    probe = Probe(template, notation, LISTED_TOOL if lists_tool else None)
    markers = Markers(special_tokens)
    try:
        template.render(to_variables(Conversation(list(EXCHANGE), [LISTED_TOOL] * lists_tool), notation))
    except RowRejected as error:
        raise UserError(f"tokenizer.chat_template can't render a question and its answer: {error.detail}") from None
    if probe.between(QUESTION, ANSWER, EXCHANGE) is None:
        raise UserError("tokenizer.chat_template doesn't render a question and then its answer.")

    header = _header(probe, markers)
    unasked = _unasked_prompt(probe, markers) or header.strip()
    last_ending = _ending(probe, unasked, ANSWER, EXCHANGE)
    end_markers = _end_markers(probe, markers, last_ending)
    final_marker = min(filter(last_ending.__contains__, end_markers), key=last_ending.find, default=None)
    ends_last_turn = bool(final_marker or markers.first(last_ending))
    call_end_markers = _call_end_markers(probe, markers, unasked, end_markers, ends_last_turn)
    # Some templates close a turn properly only after a second call.
    two_calls = _ending(probe, unasked, VALUE, (ASK, call_message({KEY: VALUE}, times=2)))
    if any(marker in two_calls for marker in end_markers):
        fallback_end_markers = call_end_markers
    else:
        fallback_end_markers = []
        end_markers += call_end_markers
    after_reasoning = markers.first(probe.between(THOUGHT, ANSWER, REASONED))
    stop = final_marker or next(iter(end_markers), None)
    return Conventions(
        unheeded_end=None if stop == template.eos else stop,
        notation=probe.notation,
        header=header,
        headers_after_result=_headers_after_result(probe, markers, header),
        end_markers=tuple(end_markers),
        fallback_end_markers=tuple(fallback_end_markers),
        ends_last_turn=ends_last_turn,
        reasoning_end=after_reasoning[0] if after_reasoning else "</think>",
    )


def _header(probe: Probe, markers: Markers) -> str:
    """Returns the text that every kind of answer starts with, and the generation prompt too."""
    question_end = probe.after(QUESTION, (ASK,))
    prompt = probe.after(QUESTION, (ASK,), add_generation_prompt=True)
    openings = [
        probe.between(QUESTION, ANSWER, EXCHANGE),
        probe.between(QUESTION, ANSWER, TWO_EXCHANGES),
        probe.between(QUESTION, THOUGHT, REASONED),
        probe.between(QUESTION, FUNCTION, CALL),
        prompt if prompt != question_end else None,
    ]
    found = [text for text in openings if text is not None]
    opening = _before_reasoning(markers.common_prefix(*found))
    ending = markers.common_prefix(opening, question_end)
    # The white space between two turns may depend on what the second is.
    if header := _before_reasoning(markers.common_prefix(*(text.removeprefix(ending).lstrip() for text in found))):
        return header
    # Either the template writes the prompt unasked, or the question's own ending opens the answer.
    unasked = markers.after_first(opening)
    if unasked and unasked.strip() in probe.after(ANSWER, EXCHANGE):
        return unasked
    return markers.from_last(opening)


def _headers_after_result(probe: Probe, markers: Markers, header: str) -> tuple[str, ...]:
    """Returns what opens an answer that follows a tool's result: first for text, then for another call."""
    before_text = probe.between(RESULT, LAST_ANSWER, TRACE)
    before_call = probe.between(RESULT, FOLLOW_UP, (*CALL_AND_RESULT, call_message({}, FOLLOW_UP)))
    headers = []
    for gap in (before_text, before_call):
        if gap is None:
            continue
        if header.strip() in gap:
            headers.append(header)
        else:  # the answer goes on with no header, so the result's own ending serves as one
            shared = markers.common_prefix(gap, before_text or gap)
            headers.append(markers.from_last(_before_reasoning(shared)))
    return tuple(headers) or (header,)


def _end_markers(probe: Probe, markers: Markers, last_ending: str) -> list[str]:
    """Returns the markers that end an answer of text."""
    ending = probe.between(ANSWER, FOLLOW_UP, TWO_EXCHANGES) or last_ending
    # The ending that an earlier and a last answer share may be several markers. If they share none, each has its own.
    shared = markers.common_prefix(ending, last_ending)
    if shared.strip() and not markers.first(last_ending):  # it is spelled in plain text
        return [shared.strip()]
    end_markers = markers.last(shared) or markers.first(ending) + markers.first(last_ending)
    if not markers.first(last_ending):  # whichever role comes next ends the answer
        for following in (Message("system", FOLLOW_UP), Message("assistant", FOLLOW_UP)):
            end_markers += markers.first(probe.between(ANSWER, FOLLOW_UP, (*EXCHANGE, following)))
    return end_markers


def _call_end_markers(
    probe: Probe, markers: Markers, unasked: str, end_markers: list[str], ends_last_turn: bool
) -> list[str]:
    """Returns the markers that end a tool call, or none if it ends as text does."""
    last_ending = _ending(probe, unasked, VALUE, CALL)
    ending = probe.between(VALUE, RESULT, TRACE) or last_ending
    if any(marker in ending for marker in end_markers):
        return []
    shared = markers.common_prefix(ending, last_ending)
    next_role = [] if ends_last_turn else markers.first(ending.removeprefix(shared))
    return next_role or markers.last(shared)


def _unasked_prompt(probe: Probe, markers: Markers) -> str:
    """Returns the start of a generation prompt that the template writes after every conversation, or ""."""
    opening = probe.between(QUESTION, ANSWER, EXCHANGE) or ""
    prompt = markers.after_first(markers.common_prefix(probe.after(QUESTION, (ASK,)), opening)).strip()
    ends_every_turn = prompt in (probe.between(ANSWER, FOLLOW_UP, TWO_EXCHANGES) or "")
    return prompt if prompt in probe.after(ANSWER, EXCHANGE) and not ends_every_turn else ""


def _ending(probe: Probe, unasked: str, word: str, messages: tuple[Message, ...]) -> str:
    """Returns what follows `word` in the last message, less a generation prompt that is there unasked."""
    text = probe.after(word, messages)
    return text.rpartition(unasked)[0] if unasked and unasked in text else text


def _before_reasoning(opening: str) -> str:
    """Cuts the text at its first think tag, which belongs to the answer even if the template always writes it."""
    return re.split("</?think>", opening)[0]
