"""Proxies for symbolic tracing: stand-ins for the row's text, which a template can pass on but can't see into.

A proxy has no text in it, only slots, and by default whatever is done to it raises `NoFrame`. Some things are safe for
any text: joining it, writing it, and trimming white space. A question, such as whether it holds `</think>`, is answered
as if the slots were the text, and is recorded. So a rendering with proxies is that of every row that gives the same
answers.
"""

from collections.abc import Callable
from contextvars import ContextVar
from dataclasses import dataclass, field
from operator import eq, ge, gt, le, lt, methodcaller
from typing import Any, NamedTuple, NoReturn

from sft_assets.chat.template.slots import SLOT, NoFrame, Origin, number_of, slot_for

_LONGEST_PROXY = 2**16
_LONGEST_ARGUMENT = 64
_MOST_QUESTIONS = 4096


class Question(NamedTuple):
    """What a template asked of a text. The subject and the answer are spelled with slots."""

    ask: Callable[[str], Any]
    subject: str
    answer: Any


class Rewriting(NamedTuple):
    """A slot whose text is made from another's value, as by `tojson`. It too has no white space at its ends."""

    write: Callable[[Any], str]
    source: int


@dataclass
class Trace:
    """What one rendering did with its proxies."""

    origins: list[Origin]  # of the row's slots. Those of the rewritings are numbered after them.
    questions: list[Question] = field(default_factory=list)
    rewritings: list[Rewriting] = field(default_factory=list)

    def ask(self, ask: Callable[[str], Any], subject: str) -> Any:
        if len(self.questions) >= _MOST_QUESTIONS:
            raise NoFrame
        answer = ask(subject)
        self.questions.append(Question(ask, subject, answer))
        return self.proxied(answer)

    def rewrite(self, write: Callable[[Any], str], slot: str) -> str:
        self.rewritings.append(Rewriting(write, number_of(slot)))
        return slot_for(len(self.origins) + len(self.rewritings) - 1)

    def source_of(self, number: int) -> int:
        """Returns the row's slot that a slot was made from, or is."""
        while number >= len(self.origins):
            number = self.rewritings[number - len(self.origins)].source
        return number

    def proxied(self, value: Any) -> Any:
        """Returns a copy of JSON-like data with a proxy in place of each text that has slots."""
        if isinstance(value, dict):
            return {key: self.proxied(item) for key, item in value.items()}
        if isinstance(value, list | tuple):
            return type(value)(map(self.proxied, value))
        if not isinstance(value, str) or not (slot := SLOT.search(value)):
            return value
        number = number_of(slot[0])
        is_object = number < len(self.origins) and self.origins[number][0] == "object"
        return ObjectProxy(value) if is_object else TextProxy(value)


TRACE: ContextVar[Trace] = ContextVar("trace")


def _refuse(*_: Any) -> NoReturn:
    raise NoFrame


class Proxy:
    __slots__ = ("spelling",)
    example: Any  # a value of the type that it stands for

    def __init__(self, spelling: str) -> None:
        if len(spelling) > _LONGEST_PROXY:
            raise NoFrame
        self.spelling = spelling

    def __bool__(self) -> bool:
        return True

    __eq__ = __hash__ = __str__ = __repr__ = __len__ = __iter__ = __getitem__ = _refuse


class ObjectProxy(Proxy):
    """A tool or a call's arguments, with at least one key. It can only be written whole."""

    example = {"key": "value"}


class TextProxy(Proxy):
    example = "text"
    METHODS = frozenset(
        {"strip", "lstrip", "rstrip", "removeprefix", "removesuffix", "replace", "startswith", "endswith"}
        | {"split", "rsplit", "partition", "rpartition", "count", "find", "rfind"}
    )

    def call(self, method: str, *args: Any) -> Any:
        require_small(*args)
        ask = methodcaller(method, *args)
        if method.endswith("strip") and all(chars is None or chars.isspace() for chars in args):
            return TextProxy(ask(self.spelling))  # it stops at a slot, as it would at the slot's text
        return TRACE.get().ask(ask, self.spelling)

    def __contains__(self, text: str) -> bool:
        return bool(self.call("__contains__", text))

    def __eq__(self, other: object) -> bool:  # type: ignore[override]
        if isinstance(other, Proxy):
            raise NoFrame
        if not isinstance(other, str) or not other.strip():
            return False
        return bool(TRACE.get().ask(other.__eq__, self.spelling))

    __hash__ = _refuse


def _comparing(compare: Callable[[int, int], bool]) -> Any:
    def method(length: Proxy, other: object) -> Any:
        if type(other) is not int:
            raise NoFrame
        return TRACE.get().ask(lambda text: compare(len(text), other), length.spelling)

    return method


class LengthProxy(Proxy):
    """The length of a proxied text. It can only be compared with a number."""

    example = 1
    __eq__, __lt__, __le__, __gt__, __ge__ = map(_comparing, (eq, lt, le, gt, ge))
    __hash__ = _refuse


def spelling_of(value: Any) -> str:
    """Returns a value as a template writes it, with slots for what is proxied."""
    if isinstance(value, ObjectProxy):
        return TRACE.get().rewrite(str, value.spelling)
    if isinstance(value, TextProxy):
        return value.spelling
    if SLOT.search(text := str(value)):
        raise NoFrame
    return text


def require_small(*arguments: Any) -> None:
    """Allows only short constants, since what is recorded is done again for each row, outside the sandbox."""
    for argument in arguments:
        if type(argument) is tuple:
            require_small(*argument)
        elif type(argument) is str:
            if len(spelling_of(argument)) > _LONGEST_ARGUMENT:
                raise NoFrame
        elif argument is not None and not (isinstance(argument, int) and argument <= _LONGEST_ARGUMENT):
            raise NoFrame
