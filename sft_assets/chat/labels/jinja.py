"""Label a conversation under a model's own, unmodified template.

The conversation is rendered twice, plain and with sentinels round the row's text. The sentinels say where
each message went, and they are believed only if taking them out gives exactly the plain rendering.
"""

import re
from itertools import pairwise
from typing import Any, NamedTuple

from sft_assets.chat.labels.labelled import LabelledText, template_controls
from sft_assets.chat.labels.locate import Layout, locate
from sft_assets.chat.template.conventions import learn_conventions
from sft_assets.chat.template.render import ChatTemplate
from sft_assets.chat.template.sentinels import (
    Fragment,
    Placement,
    Sentinels,
    SentinelsInsideCommands,
    hide,
    nonce_absent_from,
)
from sft_assets.chat.template.variables import to_variables
from sft_assets.core.errors import RowRejected
from sft_assets.rows.conversation import Conversation
from sft_assets.tokenizer.reference import Reference

_SKELETON_CHARACTERS = 2**22  # of the shapes in the cache: some 4,000 of them, or a few very long ones


class _Skeleton(NamedTuple):
    """The rendering of every conversation of one shape: the template's text, with slots for the row's."""

    runs: list[str | int]  # an int is a slot: the index of a fragment
    layout: Layout


class JinjaLabeller:
    def __init__(self, template: ChatTemplate, reference: Reference, with_tools: bool) -> None:
        self._template = template
        self._reference = reference
        self.conventions = learn_conventions(self._template, reference.special_pattern, with_tools)
        markers = (
            self.conventions.header.strip(),
            *map(str.strip, self.conventions.headers_after_result),
            *self.conventions.end_markers,
            *self.conventions.fallback_end_markers,
        )
        marker_patterns = [re.escape(marker) for marker in markers if len(marker) > 1]
        self._control_text = re.compile("|".join([reference.special_pattern.pattern, *marker_patterns]))
        self._skeletons: dict[str, _Skeleton | None] = {}
        self._cached_characters = 0

    def label(self, conversation: Conversation) -> LabelledText:
        """Renders the conversation and labels its text. Raises `RowRejected` if a message can't be located."""
        variables = to_variables(conversation, self.conventions.notation)
        if self.conventions.notation.needs_tools and "tools" not in variables:
            raise RowRejected("template_error", "the template fails without a tool list, and the row has none")
        return self._label_by_skeleton(conversation, variables) or self._label_by_sentinels(conversation, variables)

    def generation_prompt(self, prompt: Conversation) -> str | None:
        """Returns a prompt's text with the generation prompt, or None. Use it only where a labelled text starts so."""
        variables = to_variables(prompt, self.conventions.notation) | {"add_generation_prompt": True}
        try:
            return self._template.render_quickly(variables) or self._template.render(variables)
        except RowRejected:
            return None

    def _label_by_sentinels(self, conversation: Conversation, variables: dict[str, Any]) -> LabelledText:
        text = self._template.render(variables)
        fragments, placements = self._place_fragments(conversation, text)
        layout = self._locate(hide(text, placements), placements, fragments, conversation)
        lengths = [stop - start for start, stop in pairwise([0, *layout.stops])]
        row_spans = [(start, stop) for start, stop, _ in placements]
        controls = template_controls(text, row_spans, self._reference.special_pattern)
        return LabelledText([text], lengths, layout.labels, {} if controls is None else {0: controls}, layout.notes)

    def _place_fragments(self, conversation: Conversation, text: str) -> tuple[list[Fragment], list[Placement]]:
        """Renders again with sentinels, and returns the fragments and their places in `text`, the plain rendering."""
        for wrapping in (Sentinels, SentinelsInsideCommands):
            sentinels = wrapping(self._control_text, nonce_absent_from(text))
            variables = to_variables(conversation, self.conventions.notation, sentinels)
            for render in (self._template.render_quickly, self._template.render):
                if unwrapped := sentinels.unwrap(render(variables) or ""):
                    unwrapped_text, placements = unwrapped
                    if unwrapped_text == text:
                        return sentinels.fragments, placements
        raise RowRejected("unplaced", "the template rewrites the text of a message, so it can't be located")

    def _label_by_skeleton(self, conversation: Conversation, variables: dict[str, Any]) -> LabelledText | None:
        """Labels a plain chat by filling the cached skeleton of its shape, which saves a rendering and `locate`.

        Returns None if the chat isn't plain, or if the filled skeleton isn't what the template renders.
        """
        has_only_messages = len(variables) == 1 + conversation.awaits_answer
        if not has_only_messages:
            return None
        for message in conversation.messages:
            if message.tool_calls or message.extra:
                return None
        sentinels = Sentinels(self._control_text, keep_text=False)
        blank_variables = to_variables(conversation, self.conventions.notation, sentinels)
        shape = repr(blank_variables)
        if shape not in self._skeletons:
            if self._cached_characters > _SKELETON_CHARACTERS:
                self._skeletons.clear()
                self._cached_characters = 0
            self._cached_characters += len(shape)
            self._skeletons[shape] = self._make_skeleton(blank_variables, sentinels, conversation)
        skeleton = self._skeletons[shape]
        texts = [fragment.text for fragment in sentinels.fragments]
        if skeleton is None or self._reference.spells_special("".join(texts)):
            return None
        runs = [run if isinstance(run, str) else texts[run] for run in skeleton.runs]
        text = "".join(runs)
        if text != self._template.render_quickly(variables) and text != self._template.render(variables):
            return None
        return LabelledText([text], list(map(len, runs)), skeleton.layout.labels, notes=skeleton.layout.notes)

    def _make_skeleton(
        self, blank_variables: dict[str, Any], sentinels: Sentinels, conversation: Conversation
    ) -> _Skeleton | None:
        """Returns the skeleton of one shape, or None if it can't be rendered and located without its text."""
        try:
            unwrapped = sentinels.unwrap(self._template.render(blank_variables))
            if unwrapped is None:
                return None
            text, placements = unwrapped
            layout = self._locate(text, placements, sentinels.fragments, conversation)
        except RowRejected:
            return None
        slots = {(start, stop): fragment for start, stop, fragment in placements}
        runs = [slots.get((start, stop), text[start:stop]) for start, stop in pairwise([0, *layout.stops])]
        return _Skeleton(runs, layout)

    def _locate(
        self, text: str, placements: list[Placement], fragments: list[Fragment], conversation: Conversation
    ) -> Layout:
        roles = [message.role for message in conversation.messages]
        return locate(text, placements, fragments, roles, self.conventions, conversation.awaits_answer)
