"""Wrap the row's text in sentinels before rendering, to see where the template placed it.

Sentinels are letters and digits, so that they pass through `tojson`. They go inside any white space and
inside <think> and <tool_call> tags, so that a template that trims or splits the text still can.
"""

import re
from typing import Any, NamedTuple

from sft_assets.core.segments import SegmentKind
from sft_assets.rows.texts import split_reasoning

NONCE = "zq7xj"
HIDDEN = "\0"
_TOOL_CALL = re.compile(r"(<tool_call>)((?:(?!<tool_call>).)*?)(</tool_call>)", re.DOTALL)
_COMMANDS = re.compile(r"(/\w+\s+)?(.*?)((?<!\s)\s*/\w+\s*)?", re.DOTALL)  # such as /nothink, before and after a text


class Fragment(NamedTuple):
    """A piece of the row's text, wrapped in one pair of sentinels."""

    turn: int
    kind: SegmentKind  # `markup` if it takes the kind of whatever surrounds it
    drop_reason: str = ""  # the row is rejected as `dropped_<this>` if the template drops it; empty if it may


class Placement(NamedTuple):
    """Where a fragment lies in the rendered text."""

    start: int
    stop: int
    fragment: int  # an index into `Sentinels.fragments`


class TextHook:
    """What `to_variables` passes all of the row's text through. By default it changes nothing."""

    def text(self, text: str, turn: int, kind: SegmentKind, drop_reason: str) -> str:
        return text

    def answer(self, text: str, turn: int) -> str:
        return text

    def call_name(self, name: str, turn: int) -> str:
        return name

    def tool(self, tool: dict[str, Any]) -> Any:
        return tool

    def arguments(self, arguments: dict[str, Any] | str) -> Any:
        return self.data(arguments)

    def data(self, value: Any) -> Any:
        return value


VERBATIM = TextHook()


class FragmentHook(TextHook):
    """Hands `text` each fragment on its own."""

    def answer(self, text: str, turn: int) -> str:
        """Passes on an assistant's content, with inline reasoning and inline calls as fragments of their own."""
        if "<" not in text:
            return self.text(text, turn, SegmentKind.assistant, "message")
        opening, reasoning, closing, answer = split_reasoning(text)
        pieces = [opening, self.text(reasoning, turn, SegmentKind.reasoning, "reasoning"), closing]
        for index, piece in enumerate(_TOOL_CALL.split(answer)):  # text, tag, call, tag, text, ...
            if index % 4 == 0:
                piece = self.text(piece, turn, SegmentKind.assistant, "message")
            elif index % 4 == 2:
                piece = self.text(piece, turn, SegmentKind.tool_call, "tool_call")
            pieces.append(piece)
        return "".join(pieces)

    def call_name(self, name: str, turn: int) -> str:
        return self.text(name, turn, SegmentKind.tool_call, "tool_call")


class _WrappedName(str):
    """A name in its sentinels that still equals the bare name, for a template that looks it up."""

    __slots__ = ("_bare",)
    _bare: str

    def __eq__(self, other: object) -> bool:
        return other == self._bare

    def __ne__(self, other: object) -> bool:
        return other != self._bare

    def __hash__(self) -> int:
        return hash(self._bare)


class Sentinels(FragmentHook):
    """Wraps each fragment as `<nonce><index>o<text><nonce>c`, and finds it again in the rendering."""

    def __init__(self, control_text: re.Pattern[str], nonce: str) -> None:
        self.fragments: list[Fragment] = []
        self._control_text = control_text
        self._nonce = nonce

    def text(self, text: str, turn: int, kind: SegmentKind, drop_reason: str) -> str:
        stripped = text.strip()
        if not stripped:
            return text
        wrapped = self._wrap(stripped)
        self.fragments.append(Fragment(turn, kind, drop_reason))
        if stripped is text:
            return wrapped
        start = len(text) - len(text.lstrip())
        return text[:start] + wrapped + text[start + len(stripped) :]

    def _wrap(self, text: str) -> str:
        return f"{self._nonce}{len(self.fragments)}o{text}{self._nonce}c"

    def call_name(self, name: str, turn: int) -> str:
        wrapped = _WrappedName(super().call_name(name, turn))
        wrapped._bare = name
        return wrapped

    def tool(self, tool: dict[str, Any]) -> Any:
        if isinstance(tool.get("function"), dict):
            return {key: self._function(item) if key == "function" else self.data(item) for key, item in tool.items()}
        return self._function(tool)

    def _function(self, function: dict[str, Any]) -> Any:
        """Wraps a tool's name, which is enough to show that the tool was listed."""
        key = "name" if isinstance(function.get("name"), str) else "type"
        wrapped = self.data(function)
        if isinstance(function.get(key), str):
            wrapped[key] = self.text(function[key], 0, SegmentKind.markup, "tools")
        return wrapped

    def data(self, value: Any) -> Any:
        """Returns a copy of JSON-like data in which only the control text is wrapped."""
        if isinstance(value, str):
            return self._control_text.sub(self._wrap_control_text, value)
        if isinstance(value, dict):
            return {self.data(key): self.data(item) for key, item in value.items()}
        if isinstance(value, list | tuple):
            return type(value)(map(self.data, value))
        return value

    def _wrap_control_text(self, match: re.Match[str]) -> str:
        # The first character stays outside, so that sorted keys keep their order.
        return match[0][0] + self.text(match[0][1:], 0, SegmentKind.markup, "")

    def unwrap(self, rendering: str) -> tuple[str, list[Placement]] | None:
        """Returns the text without its sentinels and the fragments' places in it, or None if a pair is torn."""
        head, *rest = rendering.split(self._nonce)
        if len(rest) % 2:
            return None
        pieces = [head]
        placements = []
        position = len(head)
        for opened, closed in zip(rest[::2], rest[1::2], strict=True):
            number, _, text = opened.partition("o")
            if not number.isdecimal() or int(number) >= len(self.fragments) or not closed.startswith("c"):
                return None
            placements.append(Placement(position, position + len(text), int(number)))
            pieces += [text, closed[1:]]
            position += len(text) + len(closed) - 1
        return "".join(pieces), placements


class EmptySentinels(Sentinels):
    """Hands the template each pair without its text, since together they may pass a limit that it sets on length."""

    def __init__(self, control_text: re.Pattern[str], nonce: str) -> None:
        super().__init__(control_text, nonce)
        self._full_pairs: dict[str, str] = {}

    def _wrap(self, text: str) -> str:
        pair = super()._wrap("")
        self._full_pairs[pair] = super()._wrap(text)
        return pair

    def unwrap(self, rendering: str) -> tuple[str, list[Placement]] | None:
        pairs = re.compile(rf"{self._nonce}\d+o{self._nonce}c")
        return super().unwrap(pairs.sub(lambda pair: self._full_pairs.get(pair[0], pair[0]), rendering))


class SentinelsInsideCommands(Sentinels):
    """Leaves a command at either end of a question or a system prompt outside, where the template can see it."""

    def text(self, text: str, turn: int, kind: SegmentKind, drop_reason: str) -> str:
        match = _COMMANDS.fullmatch(text) if kind in (SegmentKind.system, SegmentKind.user) else None
        if match is None or self._control_text.search(text):
            return super().text(text, turn, kind, drop_reason)
        before, body, after = match.groups("")
        return before + super().text(body, turn, kind, drop_reason) + after


def nonce_absent_from(text: str) -> str:
    nonce = NONCE
    while nonce in text:
        nonce += str(len(text) * len(nonce) % 97)
    return nonce


def hide(text: str, placements: list[Placement]) -> str:
    """Blanks out the row's text, so that a search finds only what the template wrote."""
    pieces, cursor = [], 0
    for start, stop, _ in placements:
        pieces += [text[cursor:start], HIDDEN * (stop - start)]
        cursor = stop
    return "".join([*pieces, text[cursor:]])
