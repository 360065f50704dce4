"""Learn a template's habits by rendering a few tiny conversations. There is no code per model."""

import os
import re
from dataclasses import dataclass, replace
from typing import Any

from sft_assets.chat.conversation import Conversation, Message, ToolCall
from sft_assets.chat.marks import NoMarks
from sft_assets.chat.payload import Notation, to_variables
from sft_assets.chat.template import Template
from sft_assets.errors import RowRejected, UserError

_ASK, _ANSWER = Message("user", "pU1p"), Message("assistant", "pA1p")
_ASK_AGAIN, _ANSWER_AGAIN = Message("user", "pU2p"), Message("assistant", "pA2p")
_THOUGHT = Message("assistant", "pA1p", reasoning="pR1p")
_ID = "call00001"
_RESULT = Message("tool", "pT1p", extra={"name": "pF1p", "tool_call_id": _ID})
_PARAMETERS = {"type": "object", "properties": {"pK1p": {"type": "string", "description": "d"}}, "required": ["pK1p"]}
_FUNCTION = {"name": "pF1p", "description": "pD1p", "parameters": _PARAMETERS}
_TOOLS: list[dict[str, Any]] = [{"type": "function", "function": _FUNCTION}]


def _call(arguments: dict[str, str] | str) -> Message:
    return Message("assistant", tool_calls=(ToolCall("pF1p", arguments, {"id": _ID}),))


_CALL, _STRING_CALL = _call({"pK1p": "pV1p"}), _call('{"pK1p": "pV1p"}')


@dataclass(frozen=True)
class Habits:
    notation: Notation
    header: str  # what stands before an answer, with any white space that follows it
    headers_after_result: tuple[str, ...]  # before text, and before another call
    stops: tuple[str, ...]  # the tokens that end an answer
    weak_stops: tuple[str, ...]  # those that end one only if none of `stops` follows
    ends_last_turn: bool
    reasoning_end: str


def learn_habits(template: Template, special_tokens: re.Pattern[str]) -> Habits:
    notation = _learn_notation(template)
    probe = _Probe(template, notation)
    marker = _marker(special_tokens)
    try:
        template.render(to_variables(Conversation([_ASK, _ANSWER]), notation, NoMarks()))
    except RowRejected as error:
        raise UserError(f"tokenizer.chat_template can't render a question and its answer: {error.detail}") from None
    if probe.between("pU1p", "pA1p", _ASK, _ANSWER) is None:
        raise UserError("tokenizer.chat_template doesn't render a question and then its answer.")

    header = _learn_header(probe, marker)
    stops, weak_stops, ends_last_turn = _learn_stops(probe, marker, header)
    gaps = (
        probe.between("pT1p", "pA2p", _ASK, _CALL, _RESULT, _ANSWER_AGAIN),
        probe.between(
            "pT1p", "pF2p", _ASK, _CALL, _RESULT, Message("assistant", tool_calls=(ToolCall("pF2p", {}, {"id": _ID}),))
        ),
    )
    after_result = [
        header
        if header.strip() in gap
        else _from_last_marker(_before_reasoning(_common_start([gap, gaps[0] or gap], marker)), marker)
        for gap in gaps
        if gap is not None
    ]
    reasoning_end = marker.search(probe.between("pR1p", "pA1p", _ASK, _THOUGHT) or "")
    closing = reasoning_end[0] if reasoning_end else "</think>"
    return Habits(notation, header, tuple(after_result) or (header,), stops, weak_stops, ends_last_turn, closing)


@dataclass(frozen=True)
class _Probe:
    template: Template
    notation: Notation

    def render(self, *messages: Message, tools: list[dict[str, Any]] | None = None, **variables: Any) -> str:
        """Empty if the template refuses."""
        try:
            payload = to_variables(Conversation(list(messages), tools or []), self.notation, NoMarks())
            return self.template.render(payload | variables)
        except RowRejected:
            return ""

    def between(self, first: str, second: str | None, *messages: Message, **variables: Any) -> str | None:
        """What the template writes between two probe words, or after the first."""
        _, found, rest = self.render(*messages, **variables).rpartition(first)
        return None if not found or (second and second not in rest) else rest.partition(second)[0] if second else rest


def _learn_notation(template: Template) -> Notation:
    def render(*messages: Message, tools: list[dict[str, Any]] | None = None, **changes: Any) -> str:
        return _Probe(template, replace(notation, **changes)).render(*messages, tools=tools)

    notation = Notation()
    for empty_content in ("", None):
        as_object = render(_ASK, _CALL, empty_content=empty_content)
        as_string = render(_ASK, _STRING_CALL, empty_content=empty_content, reads_string_arguments=True)
        # A template that prints an object as Python does wants the JSON as a string.
        reads_object = "pV1p" in as_object and not ("{'pK1p': 'pV1p'}" in as_object and '{"pK1p": "pV1p"}' in as_string)
        if reads_object or "pV1p" in as_string:
            break
    notation = Notation(
        reads_tool_calls=reads_object or "pV1p" in as_string,
        reads_object_arguments=reads_object,
        reads_string_arguments=as_string == as_object or not reads_object,
        empty_content=empty_content if "pV1p" in as_object + as_string else "",
        reads_tools="pD1p" in render(_ASK, _ANSWER, tools=_TOOLS),
        reads_functions="pD1p" in render(Message("system", "s", functions="pD1p"), _ASK, reads_functions=True),
        reads_function_calls="pF1p()"
        in render(_ASK, Message("assistant", function_calls="pF1p()"), reads_function_calls=True),
        knows_developer=bool(re.search("""["']developer["']""", template.source)),
    )
    roles = ("environment", "tool") if notation.reads_function_calls else ("tool", "ipython", "observation")
    tool_role = next((role for role in roles if "pT1p" in render(_ASK, _CALL, _RESULT, tool_role=role)), "tool")
    return replace(
        notation,
        tool_role=tool_role,
        wraps_results="<tool_response>" in render(_ASK, _CALL, _RESULT, tool_role=tool_role).partition("pV1p")[2],
        needs_tool_envelope="pD1p" not in render(_ASK, _ANSWER, tools=[_FUNCTION]),
    )


def _learn_header(probe: _Probe, marker: re.Pattern[str]) -> str:
    """What every kind of answer starts with, and the generation prompt too."""
    question_end = probe.between("pU1p", None, _ASK) or ""
    prompt = probe.between("pU1p", None, _ASK, add_generation_prompt=True)
    openings = [
        probe.between("pU1p", "pA1p", _ASK, _ANSWER),
        probe.between("pU1p", "pA1p", _ASK, _ANSWER, _ASK_AGAIN, _ANSWER_AGAIN),
        probe.between("pU1p", "pR1p", _ASK, _THOUGHT),
        probe.between("pU1p", "pF1p", _ASK, _CALL),
        prompt if prompt != question_end else None,
    ]
    opening = _before_reasoning(_common_start([text for text in openings if text is not None], marker))
    if header := opening[len(_common_start([opening, question_end], marker)) :].lstrip():
        return header
    # Either the question's own ending opens the answer, or the template writes the prompt unasked.
    unasked = marker.split(opening, maxsplit=1)[-1].lstrip()
    if unasked and (probe.between("pA1p", None, _ASK, _ANSWER) or "").endswith(unasked):
        return unasked
    return _from_last_marker(opening, marker)


def learn_landmarks(template: Template, habits: Habits, special_tokens: re.Pattern[str]) -> dict[str, str]:
    """The texts that open each part of a conversation, for reading tokens that have no segments."""
    probe, marker = _Probe(template, habits.notation), _marker(special_tokens)
    between = probe.between("pA1p", "pU2p", _ASK, _ANSWER, _ASK_AGAIN, _ANSWER_AGAIN) or ""
    stop = next((stop for stop in habits.stops if stop in between), "")
    user = (between.partition(stop)[2] if stop else between).strip() or stop
    landmarks = {habits.header.strip(): "assistant", user: "user"}
    for name, role in (("system", "system"), ("developer", "system"), (habits.notation.tool_role, "tool_result")):
        landmarks.setdefault(user.replace("user", name).replace("USER", name.upper()), role)
    if ending := marker.search(probe.between("pU1p", "pA1p", _ASK, _ANSWER) or ""):
        landmarks.setdefault(ending[0], "markup")
    for first, second, kind, messages in (
        ("pU1p", "pR1p", "reasoning", (_ASK, _THOUGHT)),
        ("pU1p", "pF1p", "tool_call", (_ASK, _CALL)),
    ):
        opening = (probe.between(first, second, *messages) or "").rpartition(habits.header.strip() or "\0")[2]
        if opener := marker.search(opening.rpartition("</think>")[2]):
            landmarks.setdefault(opener[0], kind)
    return {text: kind for text, kind in landmarks.items() if text}


def _marker(special_tokens: re.Pattern[str]) -> re.Pattern[str]:
    """A marker is a special token, or looks like one: some templates spell theirs in plain text."""
    return re.compile(rf"{special_tokens.pattern}|<[^<>\s]+>|\[/?[A-Z_]{{2,}}\]")


def _learn_stops(probe: _Probe, marker: re.Pattern[str], header: str) -> tuple[tuple[str, ...], tuple[str, ...], bool]:
    def ending(word: str, *messages: Message) -> str:
        """What follows the last message, less a generation prompt that is there unasked."""
        text = probe.between(word, None, *messages) or ""
        return text.rpartition(header.strip())[0] if header.strip() and header.strip() in text else text

    last = ending("pA1p", _ASK, _ANSWER)
    middle = probe.between("pA1p", "pU2p", _ASK, _ANSWER, _ASK_AGAIN, _ANSWER_AGAIN) or last
    # The ending that both share may be several markers. Where they share none, each has its own.
    stops = (
        marker.findall(_common_start([middle, last], marker))[-1:]
        or marker.findall(middle)[:1] + marker.findall(last)[:1]
    )
    ends_last_turn = marker.search(last) is not None

    if not ends_last_turn:  # whichever role comes next ends the answer
        for following in (Message("system", "pU2p"), Message("assistant", "pU2p")):
            stops += marker.findall(probe.between("pA1p", "pU2p", _ASK, _ANSWER, following) or "")[:1]

    call_last = ending("pV1p", _ASK, _CALL)
    call_middle = probe.between("pV1p", "pT1p", _ASK, _CALL, _RESULT, _ANSWER_AGAIN) or call_last
    call_stops = []
    if not any(stop in call_middle for stop in stops):
        shared = _common_start([call_middle, call_last], marker)
        call_stops = marker.findall(shared)[-1:] if ends_last_turn else marker.findall(call_middle[len(shared) :])[:1]
    # Some templates close a turn properly only after a second call.
    if any(stop in ending("pV1p", _ASK, Message("assistant", tool_calls=_CALL.tool_calls * 2)) for stop in stops):
        return tuple(stops), tuple(call_stops), ends_last_turn
    return (*stops, *call_stops), (), ends_last_turn


def _common_start(texts: list[str], marker: re.Pattern[str]) -> str:
    """The longest shared start that cuts no marker and no word in two."""
    atom = re.compile(rf"{marker.pattern}|\w+|.", re.DOTALL)
    return "".join(os.path.commonprefix([atom.findall(text) for text in texts]))  # noqa: RUF071


def _before_reasoning(opening: str) -> str:
    """Think tags belong to the answer, even if the template always writes them."""
    return re.split("</?think>", opening)[0]


def _from_last_marker(text: str, marker: re.Pattern[str]) -> str:
    return text[max((match.start() for match in marker.finditer(text)), default=0) :].lstrip()
