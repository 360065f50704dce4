"""Label a conversation without rendering it, by filling the frame of its shape.

    conversation ─▶ shape + values           template.slots
                      │ once for each shape
                    rendering with proxies   template.tracing: the template's text, and what it asked of the row's
                      │ labels.locate
                    Frame ─▶ fill(values) ─▶ LabelledText

A row that answers one of the template's questions differently gets no text here, and is rendered.
"""

import marshal
import re
from collections.abc import Callable, Collection, Hashable
from itertools import accumulate, compress, pairwise
from operator import attrgetter, itemgetter
from typing import Any

from sft_assets.chat.labels.labelled import LabelledText
from sft_assets.chat.labels.locate import Layout, locate
from sft_assets.chat.template.conventions import Conventions
from sft_assets.chat.template.proxies import Trace
from sft_assets.chat.template.render import ChatTemplate
from sft_assets.chat.template.sentinels import HIDDEN, Fragment, Placement
from sft_assets.chat.template.slots import SLOT, SLOTS, NoFrame, Slots, number_of
from sft_assets.chat.template.variables import to_variables
from sft_assets.core.errors import RowRejected
from sft_assets.rows.conversation import Conversation
from sft_assets.tokenizer.reference import Reference

_CACHED_CHARACTERS = 2**22  # of shapes and frames: a few thousand of them, or a few very long ones
_SEEN_SHAPES = 2**16
_LONGEST_TEXT = 2**22  # a longer one is left to the sandbox, which has limits for it
_MOST_COPIES = 8  # of a slot, in a text that a question is about
_CONTENT = attrgetter("content")


class Frame:
    """The labelled text of all the conversations of one shape that answer the template's questions alike."""

    def __init__(self, text: str, trace: Trace, layout: Layout, in_sight: list[int]) -> None:
        self._rewritings = trace.rewritings
        self._questions = [(ask, _filler(subject), _filler(answer)) for ask, subject, answer in trace.questions]
        self.in_sight = in_sight
        self.written = sorted(set(map(number_of, SLOT.findall(text))))
        self.is_confirmed = False

        stops = sorted({*layout.stops, *(edge for slot in SLOT.finditer(text) for edge in slot.span())} - {0})
        self._pieces = [text[start:stop] for start, stop in pairwise([0, *stops])]
        self._slots = [(place, number_of(piece)) for place, piece in enumerate(self._pieces) if SLOT.match(piece)]
        run_stops = set(layout.stops)
        self._ends_run = [stop in run_stops for stop in stops]  # a slot of data, such as a name, lies within a run
        self._layout = layout

    def fill(self, values: list[Any]) -> LabelledText | None:
        """Returns a row's labelled text, or None if the row would steer the template. Adds to `values`."""
        try:
            for write, source in self._rewritings:
                values.append(write(values[source]))
        except (TypeError, ValueError, RecursionError):  # it is no JSON
            return None
        for ask, subject, answer in self._questions:
            if ask(subject(values)) != answer(values):
                return None
        pieces = self._pieces.copy()
        for place, number in self._slots:
            pieces[place] = values[number]
        lengths = list(map(len, pieces))
        if sum(lengths) > _LONGEST_TEXT:
            return None
        _, labels, notes = self._layout
        if len(lengths) > len(labels):
            lengths = [stop - start for start, stop in pairwise([0, *compress(accumulate(lengths), self._ends_run)])]
        return LabelledText(["".join(pieces)], lengths, labels, notes=notes)


def _filler(spelled: Any) -> Callable[[list[Any]], Any]:
    """Returns a function from a row's values to a question's subject or answer, with its slots filled."""
    if isinstance(spelled, list | tuple):
        fillers = list(map(_filler, spelled))
        return lambda values: type(spelled)([fill(values) for fill in fillers])
    if not isinstance(spelled, str):
        return lambda values: spelled
    if SLOT.fullmatch(spelled):
        return itemgetter(number_of(spelled))
    if any(spelled.count(slot) > _MOST_COPIES for slot in set(SLOT.findall(spelled))):
        raise NoFrame
    form = SLOT.sub(lambda slot: f"{{{number_of(slot[0])}}}", spelled.replace("{", "{{").replace("}", "}}"))
    return lambda values: form.format(*values)


class Frames:
    def __init__(self, template: ChatTemplate, conventions: Conventions, reference: Reference) -> None:
        self._template = template
        self._conventions = conventions
        self._reference = reference
        # `locate` searches for these, and would find them in the row's data, which sentinels don't hide.
        sought = {*reference.special_ids, *conventions.markers, conventions.reasoning_end, "</think>"} - {""}
        self._sought = re.compile("|".join(map(re.escape, sought)))
        self._forbidden = re.compile(f"{self._sought.pattern}|{SLOT.pattern}")
        self._special_halves, self._sought_halves = _Halves(reference.special_ids), _Halves(sought)
        self._frames: dict[Hashable, Frame | None] = {}
        self._seen: set[int] = set()
        self._cached_characters = 0

    def label(self, conversation: Conversation) -> LabelledText | None:
        """Returns what rendering the conversation and locating its messages would, or None if that may differ.

        The first row of a shape also gets None, since a frame costs more than a rendering and many shapes come once.
        """
        frame, values = self._frame_and_values(conversation)
        if not (frame and (labelled := frame.fill(values))) or self._spells_marker(frame, values):
            return None
        frame.is_confirmed = frame.is_confirmed or self._renders_as(conversation, labelled.parts[0])
        return labelled if frame.is_confirmed else None

    def label_plain(self, conversation: Conversation) -> LabelledText | None:
        """Does as `label` in fewer steps, but only for plain messages of a shape that `label` has taken before."""
        frame = self._frames.get(_roles_if_plain(conversation))
        if not (frame and frame.is_confirmed):
            return None
        values = list(map(_CONTENT, conversation.messages))
        labelled = frame.fill(values)
        return labelled if labelled and not self._spells_marker(frame, values) else None

    def _spells_marker(self, frame: Frame, values: list[Any]) -> bool:
        if self._reference.spells_special("".join([values[number] for number in frame.written])):
            return True
        return bool(frame.in_sight and self._sought.search("".join([values[number] for number in frame.in_sight])))

    def _frame_and_values(self, conversation: Conversation) -> tuple[Frame | None, list[Any]]:
        plain_roles = _roles_if_plain(conversation)
        if plain_roles in self._frames:
            return self._frames[plain_roles], list(map(_CONTENT, conversation.messages))
        slots = Slots(self._forbidden)
        roles = [message.role for message in conversation.messages]
        try:
            variables = to_variables(conversation, self._conventions.notation, slots)
            packed = marshal.dumps((variables, roles), 2)  # unlike `==`, it tells 1 from True and sees the keys' order
        except (NoFrame, RowRejected, ValueError):  # marshal takes no dates
            return None, []
        shape = plain_roles or (packed, *slots.origins)
        if shape not in self._frames:
            if self._is_new(shape):
                return None, []
            self._cached_characters += len(packed)
            try:
                self._frames[shape] = self._make_frame(variables, Trace(slots.origins), roles)
            except (NoFrame, RowRejected):
                self._frames[shape] = None
        return self._frames[shape], slots.values

    def _is_new(self, shape: Hashable) -> bool:
        """Tells whether a shape comes for the first time, as far as is remembered. Keeps the caches small."""
        if self._cached_characters > _CACHED_CHARACTERS:
            self._frames.clear()
            self._cached_characters = 0
        if (key := hash(shape)) in self._seen:
            return False
        if len(self._seen) > _SEEN_SHAPES:
            self._seen.clear()
        self._seen.add(key)
        return True

    def _make_frame(self, variables: dict[str, Any], trace: Trace, roles: list[Any]) -> Frame:
        if self._conventions.notation.needs_tools and "tools" not in variables:
            raise NoFrame
        text = self._template.render_with_proxies(variables, trace)
        self._cached_characters += len(text) + sum(len(question.subject) for question in trace.questions)
        placements, in_sight = [], []
        between = SLOT.split(text + HIDDEN)[::2]
        for slot, (before, after) in zip(SLOT.finditer(text), pairwise(between), strict=True):
            source = trace.source_of(number_of(slot[0]))
            is_hidden = trace.origins[source][0] == "fragment"
            if (self._special_halves if is_hidden else self._sought_halves).meet(before, after):
                raise NoFrame
            placements.append(Placement(*slot.span(), source))
            if not is_hidden:
                in_sight.append(number_of(slot[0]))
        fragments = [Fragment(*origin[1:]) for origin in trace.origins]
        awaits_answer = "add_generation_prompt" in variables
        layout = locate(SLOT.sub(HIDDEN, text), placements, fragments, roles, self._conventions, awaits_answer)
        return Frame(text, trace, layout, in_sight)

    def _renders_as(self, conversation: Conversation, text: str) -> bool:
        variables = to_variables(conversation, self._conventions.notation)
        return text == self._template.render_quickly(variables) or text == self._template.render(variables)


def _roles_if_plain(conversation: Conversation) -> tuple[Any, ...] | None:
    """Returns the shape in short, if each message is just a role and the text of one slot."""
    if conversation.tools or conversation.template_args or len(conversation.messages) > len(SLOTS):
        return None
    roles: list[Any] = [conversation.awaits_answer]
    for message in conversation.messages:
        if message.reasoning or message.tool_calls or message.function_calls or message.functions or message.extra:
            return None
        content = message.content
        if not content or "<" in content or content.strip() is not content or message.role_name == "developer":
            return None
        roles.append(message.role)
    return tuple(roles)


class _Halves:
    """Tells whether a slot's text could spell one of some markers together with the template's text beside it."""

    def __init__(self, markers: Collection[str]) -> None:
        self._starts = {marker[:cut] for marker in markers for cut in range(1, len(marker))}
        self._ends = {marker[cut:] for marker in markers for cut in range(1, len(marker))}
        self._middles = [marker[1:-1] for marker in markers]
        self._sizes = range(1, max(map(len, markers), default=0))

    def meet(self, before: str, after: str) -> bool:
        if any(before[-size:] in self._starts or after[:size] in self._ends for size in self._sizes):
            return True
        return any(after in middle for middle in self._middles)
