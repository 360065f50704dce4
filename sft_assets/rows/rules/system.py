"""`system`: set, extend or remove the system prompt, and keep any tools that it lists."""

from itertools import takewhile
from typing import Any

from msgspec.structs import replace

from sft_assets.core.errors import RowRejected
from sft_assets.core.notes import WHOLE_DOCUMENT
from sft_assets.recipe.source_rules import SystemPrompt
from sft_assets.rows.conversation import Conversation, Message
from sft_assets.rows.dialects import require_prompt
from sft_assets.rows.dialects.fields import from_json_or_python
from sft_assets.rows.dialects.tools import read_tools
from sft_assets.rows.rules.base import Outcome, Rule
from sft_assets.rows.texts import split_tagged

_ARGUMENT = "custom_instructions"  # smoltalk2 keeps a row's system prompt among its template arguments


class SetSystem(Rule):
    """A row's system prompt is the system messages that open it. Any later one is part of the conversation."""

    names = ("system",)

    def __init__(self, system: SystemPrompt) -> None:
        self._text, self._mode = system.text, system.mode

    def apply(self, value: Conversation) -> Outcome | None:
        if not value.templated:
            if self._text is None or WHOLE_DOCUMENT in value.notes:
                return None
            raise RowRejected("dropped_message", "`system` needs a template: set `as_chat: true`")
        edited = self._edited(value)
        return None if edited == value else Outcome(edited, edits=self.names)

    def _edited(self, conversation: Conversation) -> Conversation:
        opening = list(takewhile(lambda message: message.role == "system", conversation.messages))
        argument = conversation.template_args.get(_ARGUMENT)
        has_message = any(message.content.strip() for message in opening)
        if self._mode == "replace" or not (has_message or argument):
            return _with_prompt(conversation, opening, self._text)
        if self._mode == "if_missing":
            return conversation
        if not has_message:
            arguments = conversation.template_args | {_ARGUMENT: f"{self._text}\n\n{argument}"}
            return replace(conversation, template_args=arguments)
        first, *rest = conversation.messages
        return replace(conversation, messages=[replace(first, content=f"{self._text}\n\n{first.content}"), *rest])


def _with_prompt(conversation: Conversation, opening: list[Message], text: str | None) -> Conversation:
    """Returns the conversation with this prompt, or none, in place of its opening messages."""
    messages = conversation.messages[len(opening) :]
    listed = [tool for message in opening for tool in _tools_in_text(message.content)]
    if text is None:
        require_prompt(messages)
    else:
        first, *opening = opening or [Message("system")]
        messages = [replace(first, content=text), *messages]
    listed += [tool for message in opening for tool in read_tools(message.functions)]
    tools = conversation.tools + [tool for tool in listed if tool not in conversation.tools]
    arguments = {key: value for key, value in conversation.template_args.items() if key != _ARGUMENT or not value}
    return replace(conversation, messages=messages, tools=tools, template_args=arguments)


def _tools_in_text(prompt: str) -> list[dict[str, Any]]:
    """Returns the tools that a prompt lists between `<tools>` tags, as one list or as one a line."""
    tools = []
    for listing in split_tagged(prompt, "tools")[1]:
        try:
            tools += _read_listing(listing)
        except RowRejected:
            detail = "`system` would lose the tools in the system prompt, which can't be read. `mode: prepend` wouldn't"
            raise RowRejected("dropped_tools", detail) from None
    return tools


def _read_listing(listing: str) -> list[dict[str, Any]]:
    try:
        return read_tools(from_json_or_python(listing, ""))
    except RowRejected:
        return read_tools([from_json_or_python(line, "") for line in listing.splitlines() if line.strip()])
