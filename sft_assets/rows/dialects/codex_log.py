"""The conversation in one of Codex's rollout files, whose `response_item` events hold the Responses API's items."""

import re

from sft_assets.recipe.source import ChatOptions
from sft_assets.rows.conversation import Message
from sft_assets.rows.dialects import response_items
from sft_assets.rows.dialects.fields import without
from sft_assets.rows.dialects.nested import Object, as_list, as_object, peek
from sft_assets.rows.dialects.translation import OTHER_EVENTS, Remarks

_ITEM_METADATA = ("metadata", "internal_chat_message_metadata_passthrough")
BOOKKEEPING = response_items.BOOKKEEPING | {"ordinal", *_ITEM_METADATA}

# How the messages begin that Codex itself writes in the user's name.
_CONTEXT = re.compile(
    r"\s*(<(environment_context|user_instructions|turn_aborted|skill|user_shell_command)>|# AGENTS\.md)"
)


def is_item(event: Object) -> bool:
    """Tells whether an event holds an item, or is one, as in the earliest logs."""
    return event.get("type") == "response_item" or response_items.is_item(event)


def read_events(events: list[Object], options: ChatOptions, remarks: Remarks) -> list[Message]:
    kept: list[Object] = []
    instructions = session_id = None
    for event in events:
        payload = peek(event.get("payload"))
        if is_item(event) and payload.get("type") != "ghost_snapshot":  # that is a commit, which no model sees
            kept.append(event)
            continue
        kind = payload.get("type") if is_item(event) else event.get("type")
        remarks.add(OTHER_EVENTS, str(kind or "untyped"), event)
        if kind == "session_meta":
            if kept and payload.get("id") != session_id:  # another session's log was joined to this one
                remarks.add(OTHER_EVENTS, "abandoned", *kept)
                kept, instructions, session_id = [], None, None
            session_id = session_id or payload.get("id")
            instructions = instructions or _instructions(payload)
        elif payload.get("type") == "thread_rolled_back":
            start = _start_of_last_turns(kept, payload.get("num_turns"))
            remarks.add(OTHER_EVENTS, "abandoned", *kept[start:])
            del kept[start:]
    messages = response_items.read_items(list(map(_item, kept)), options, remarks)
    if instructions and not any(instructions in message.content for message in messages):
        return [Message("system", instructions), *messages]
    return messages


def _item(event: Object) -> Object:
    item = as_object(event.get("payload"), "an event's payload") if event["type"] == "response_item" else event
    return without(item, *_ITEM_METADATA)


def _instructions(session: Object) -> str | None:
    given = session.get("base_instructions") or session.get("instructions")
    text = given.get("text") if isinstance(given, dict) else given
    return text if isinstance(text, str) else None


def _start_of_last_turns(events: list[Object], count: object) -> int:
    """Returns the index of the prompt that opens the last `count` turns."""
    prompts = [index for index, event in enumerate(events) if _is_prompt(_item(event))]
    if not prompts or not isinstance(count, int) or count < 1:
        return len(events)
    return prompts[-min(count, len(prompts))]


def _is_prompt(item: Object) -> bool:
    texts = [peek(part).get("text", part) for part in as_list(item.get("content"))]
    return item.get("role") == "user" and not any(_CONTEXT.match(str(text)) for text in texts)
