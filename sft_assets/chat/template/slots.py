"""Take the row's text out of a template's variables, and leave slots. What remains is the row's shape.

A slot is one character, half of a surrogate pair, which no text that can be encoded has. White space round a text and
the tags of inline reasoning and calls belong to the shape. So no slot's text has white space at an end.
"""

import re
from typing import Any, Literal

from sft_assets.chat.template.sentinels import FragmentHook
from sft_assets.core.segments import SegmentKind

SLOTS = [chr(point) for point in range(0xD800, 0xE000)]
SLOT = re.compile(r"([\ud800-\udfff])")

# A `fragment` is what sentinels would wrap. They would leave `data` and an `object` unwrapped.
Form = Literal["fragment", "data", "object"]
Origin = tuple[Form, int, SegmentKind, str]  # and the turn, the kind and the drop reason, as in a `Fragment`

_DATA: Origin = ("data", 0, SegmentKind.markup, "")
_ARGUMENTS: Origin = ("object", 0, SegmentKind.markup, "")
_TOOL: Origin = ("object", 0, SegmentKind.markup, "tools")


class NoFrame(BaseException):
    """The row has to be rendered. This is no `Exception`, so that Jinja can't take it for a missing value."""


def slot_for(number: int) -> str:
    if number >= len(SLOTS):
        raise NoFrame
    return SLOTS[number]


def number_of(slot: str) -> int:
    return ord(slot) - ord(SLOTS[0])


class Slots(FragmentHook):
    """Collects the row's texts and objects. Raises `NoFrame` if what stays in the shape matches `forbidden`."""

    def __init__(self, forbidden: re.Pattern[str]) -> None:
        self.values: list[Any] = []
        self.origins: list[Origin] = []
        self._forbidden = forbidden

    def text(self, text: str, turn: int, kind: SegmentKind, drop_reason: str) -> str:
        return self._take_text(text, ("fragment", turn, kind, drop_reason))

    def tool(self, tool: dict[str, Any]) -> Any:
        return self._take(tool, _TOOL) if tool else {}

    def arguments(self, arguments: dict[str, Any] | str) -> Any:
        if isinstance(arguments, str):
            return self._take_text(arguments, _DATA)
        return self._take(arguments, _ARGUMENTS) if arguments else {}

    def data(self, value: Any) -> Any:
        """Takes the texts out of objects, such as ids. A `type` and a switch stay, as templates branch on them."""
        if isinstance(value, str) and self._forbidden.search(value):
            raise NoFrame
        if isinstance(value, dict):
            return {
                self.data(key): self._take_text(item, _DATA) if type(item) is str and key != "type" else self.data(item)
                for key, item in value.items()
            }
        if isinstance(value, list | tuple):
            return type(value)(map(self.data, value))
        return value

    def _take_text(self, text: str, origin: Origin) -> str:
        stripped = text.strip()
        if not stripped:
            return text
        slot = self._take(stripped, origin)
        return slot if stripped is text else text.replace(stripped, slot, 1)

    def _take(self, value: Any, origin: Origin) -> str:
        slot = slot_for(len(self.values))
        self.values.append(value)
        self.origins.append(origin)
        return slot
