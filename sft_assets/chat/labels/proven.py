"""Label rows under a template only in the ways in which it has passed its proof."""

from typing import Any, NamedTuple

from sft_assets.chat.labels.frames import Frames
from sft_assets.chat.labels.jinja import JinjaLabeller
from sft_assets.chat.labels.labelled import LabelledText
from sft_assets.chat.labels.proof import Feature, Proof, features_of
from sft_assets.chat.template.probe import LISTED_TOOL, Probe
from sft_assets.chat.template.render import ChatTemplate
from sft_assets.chat.template.variables import switches_of
from sft_assets.core.errors import RowRejected, UserError
from sft_assets.rows.conversation import Conversation
from sft_assets.tokenizer.reference import Reference

_MAX_MODES = 256


class _Mode(NamedTuple):
    """A template with a tool list or without, under one setting of the rows' own template arguments."""

    labeller: JinjaLabeller
    faults: dict[Feature, str]


class ProvenLabeller:
    """Learns and proves each mode of a template when a row first needs it, since the layout may differ by mode."""

    def __init__(self, source: str, constants: dict[str, Any], reference: Reference) -> None:
        self._template = ChatTemplate(source, constants)
        self._reference = reference
        self._modes: dict[tuple[Any, ...], _Mode] = {}

    def label(self, conversation: Conversation, with_tools: bool) -> LabelledText:
        """Labels a conversation. Raises `UserError` if the template fails its proof on conversations of that kind."""
        return self._labeller(conversation, with_tools).label(conversation)

    def generation_prompt(self, prompt: Conversation, with_tools: bool) -> str | None:
        return self._labeller(prompt, with_tools).generation_prompt(prompt)

    def proven_frames(self) -> Frames | None:
        """Returns the frames for rows without tools or switches, once that mode has passed the whole proof."""
        mode = self._modes.get((False,))
        return mode.labeller.frames if mode and not mode.faults else None

    def _labeller(self, conversation: Conversation, with_tools: bool) -> JinjaLabeller:
        switches = {}
        if conversation.template_args:
            switches = self._switches(conversation)
            with_tools = with_tools or bool(conversation.template_args.get("tools"))
        key = (with_tools, *map(self._setting, switches.items())) if switches else (with_tools,)
        mode = self._modes.get(key) or self._add_mode(key, switches, with_tools)
        if mode.faults:
            for feature in features_of(conversation):
                if feature in mode.faults:
                    raise _refusal(feature, mode.faults[feature], with_tools)
        return mode.labeller

    def _switches(self, conversation: Conversation) -> dict[str, Any]:
        """Returns the row's switches that the template names."""
        switches = switches_of(conversation.template_args)
        return {name: value for name, value in switches.items() if name in self._template.source}

    def _setting(self, switch: tuple[str, Any]) -> tuple[str, Any]:
        """Returns a switch as far as the template can branch on it: a text that it names, or else only its truth."""
        name, value = switch
        is_named = isinstance(value, str) and value in self._template.source
        return name, value if is_named else (type(value), bool(value))

    def _add_mode(self, key: tuple[Any, ...], switches: dict[str, Any], with_tools: bool) -> _Mode:
        template = self._template.with_constants(switches)
        try:
            labeller = JinjaLabeller(template, self._reference, with_tools)
        except UserError as error:
            if not switches:
                raise
            raise RowRejected("template_error", f"under the row's template arguments, {error}") from None
        notation = labeller.conventions.notation
        probe = Probe(template, notation, LISTED_TOOL if with_tools or notation.needs_tools else None)
        if len(self._modes) >= _MAX_MODES:
            self._modes.clear()
        self._modes[key] = _Mode(labeller, Proof(probe, labeller.label, self._reference.special_pattern).faults())
        return self._modes[key]


def _refusal(feature: Feature, fault: str, with_tools: bool) -> UserError:
    rows = f"{feature}{' and a tool list' * with_tools}"
    return UserError(
        f"tokenizer.chat_template is refused, since its masks would be wrong. In a test with {rows}, {fault}. "
        "Mend the template, or set `tokenizer.chat_template` to another."
    )
