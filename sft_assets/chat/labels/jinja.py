"""Label a conversation under a model's own, unmodified template.

The conversation is rendered twice, plain and with sentinels round the row's text. The sentinels say where
each message went, and they are believed only if taking them out gives exactly the plain rendering.
Most rows are spared both renderings by `frames`, which gives the same result.
"""

import re
from contextlib import suppress
from itertools import pairwise

from sft_assets.chat.labels.frames import Frames
from sft_assets.chat.labels.labelled import LabelledText, template_controls
from sft_assets.chat.labels.locate import locate
from sft_assets.chat.template.conventions import learn_conventions
from sft_assets.chat.template.render import ChatTemplate
from sft_assets.chat.template.sentinels import (
    EmptySentinels,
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


class JinjaLabeller:
    def __init__(self, template: ChatTemplate, reference: Reference, with_tools: bool) -> None:
        self._template = template
        self._reference = reference
        self.conventions = learn_conventions(self._template, reference.special_pattern, with_tools)
        marker_patterns = [re.escape(marker) for marker in self.conventions.markers if len(marker) > 1]
        self._control_text = re.compile("|".join([reference.special_pattern.pattern, *marker_patterns]))
        self.frames = Frames(template, self.conventions, reference)

    def label(self, conversation: Conversation) -> LabelledText:
        """Returns the conversation's labelled text. Raises `RowRejected` if a message can't be located."""
        if labelled := self.frames.label(conversation):
            return labelled
        try:
            return self.label_by_sentinels(conversation)
        except RowRejected:
            # Sentinels can steer a template where the text doesn't. The first row of a shape must fare as the others.
            if labelled := self.frames.label(conversation):
                return labelled
            raise

    def label_by_sentinels(self, conversation: Conversation) -> LabelledText:
        variables = to_variables(conversation, self.conventions.notation)
        if self.conventions.notation.needs_tools and "tools" not in variables:
            raise RowRejected("template_error", "the template fails without a tool list, and the row has none")
        text = self._template.render(variables)
        fragments, placements = self._place_fragments(conversation, text)
        roles = [message.role for message in conversation.messages]
        hidden = hide(text, placements)
        layout = locate(hidden, placements, fragments, roles, self.conventions, conversation.awaits_answer)
        lengths = [stop - start for start, stop in pairwise([0, *layout.stops])]
        row_spans = [(start, stop) for start, stop, _ in placements]
        controls = template_controls(text, row_spans, self._reference.special_pattern)
        return LabelledText([text], lengths, layout.labels, {} if controls is None else {0: controls}, layout.notes)

    def generation_prompt(self, prompt: Conversation) -> str | None:
        """Returns a prompt's text with the generation prompt, or None. Use it only where a labelled text starts so."""
        variables = to_variables(prompt, self.conventions.notation) | {"add_generation_prompt": True}
        try:
            return self._template.render_quickly(variables) or self._template.render(variables)
        except RowRejected:
            return None

    def _place_fragments(self, conversation: Conversation, text: str) -> tuple[list[Fragment], list[Placement]]:
        """Renders again with sentinels, and returns the fragments and their places in `text`, the plain rendering."""
        for wrapping in (Sentinels, EmptySentinels, SentinelsInsideCommands):
            sentinels = wrapping(self._control_text, nonce_absent_from(text))
            variables = to_variables(conversation, self.conventions.notation, sentinels)
            for render in (self._template.render_quickly, self._template.render):
                with suppress(RowRejected):  # the template took the plain row, so it is the sentinels that it refuses
                    if unwrapped := sentinels.unwrap(render(variables) or ""):
                        unwrapped_text, placements = unwrapped
                        if unwrapped_text == text:
                            return sentinels.fragments, placements
        raise RowRejected("unplaced", "the template rewrites the text of a message, so it can't be located")
