"""The conversation in one of Claude Code's session files, whose events hold Anthropic's messages and form a tree."""

from itertools import zip_longest
from typing import Any

from sft_assets.core.errors import RowRejected
from sft_assets.recipe.source import ChatOptions
from sft_assets.rows.conversation import Message
from sft_assets.rows.dialects.fields import without
from sft_assets.rows.dialects.nested import Object, peek
from sft_assets.rows.dialects.translation import (
    HIDDEN_REASONING,
    OTHER_EVENTS,
    UNFINISHED_ANSWER,
    Remarks,
    read_translated,
)

BOOKKEEPING = frozenset(
    # Of the session
    {"cwd", "version", "git_branch", "slug", "user_type", "entrypoint", "session_kind", "permission_mode", "effort"}
    # Of an event
    | {"is_sidechain", "is_meta", "is_api_error_message", "is_compact_summary", "is_visible_in_transcript_only"}
    | {"origin", "prompt_source", "command_mode", "thinking_metadata", "todos", "tool_denial_kind", "mcp_meta"}
    | {"attribution_agent", "attribution_skill", "attribution_plugin", "attribution_mcp_server", "attribution_mcp_tool"}
    | {"tool_use_result"}  # a tool's result again, as the terminal shows it
    # Of a message and its blocks
    | {"model", "usage", "stop_reason", "stop_sequence", "stop_details", "diagnostics", "context_management"}
    | {"container", "signature", "is_error", "caller", "cache_control"}
)


def is_message(event: Object) -> bool:
    return event.get("type") in ("user", "assistant") and bool(peek(event.get("message")))


def read_events(events: list[Object], options: ChatOptions, remarks: Remarks) -> list[Message]:
    spoken = _spoken(events, remarks)
    on_branch = _last_branch(events, spoken, remarks)
    kept = _without_asides(on_branch, remarks)
    turns = [_turn(event, remarks) for event in _calls_together(kept)]
    return read_translated([turn for turn in turns if turn["content"] != []], options, "\n\n")


def _message(event: Object) -> Object:
    """Returns an event's message. What the user typed while the agent was at work is stored as an attachment."""
    attachment = peek(event.get("attachment"))
    if attachment.get("type") == "queued_command" and attachment.get("prompt"):
        return {"content": attachment["prompt"]}
    return peek(event.get("message")) if is_message(event) else {}


def _blocks(event: Object, kind: str) -> list[Object]:
    content = _message(event).get("content")
    blocks = content if isinstance(content, list) else []
    return [block for block in blocks if isinstance(block, dict) and block.get("type") == kind]


def _is_answer(event: Object) -> bool:
    return event["type"] == "assistant"


def _is_sidechain(event: Object) -> bool:
    return bool(event.get("isSidechain") or event.get("parent_tool_use_id"))


def _spoken(events: list[Object], remarks: Remarks) -> list[Object]:
    """Returns the events that hold the user's and the model's messages, each once."""
    is_subagents_log = all(_is_sidechain(event) for event in events if is_message(event))
    seen: dict[str, Object] = {}
    spoken = []
    for event in events:
        message, uuid = _message(event), str(event.get("uuid"))
        if event.get("type") in ("user", "assistant") and not message:
            raise RowRejected("bad_message", f"an event of the type {event['type']} has no `message`")
        if not message and peek(event.get("message")).get("role"):
            raise RowRejected("bad_message", f"an event of the unknown type {event.get('type')!r:.40} has a message")
        if not message or not event.get("type"):
            remarks.add(OTHER_EVENTS, str(event.get("type") or "untyped"), event)
        elif _is_sidechain(event) and not is_subagents_log:
            remarks.add(OTHER_EVENTS, "sidechain", event)
        elif event.get("isApiErrorMessage") or message.get("model") == "<synthetic>":  # no model wrote these
            remarks.add(OTHER_EVENTS, "synthetic", event)
        elif event.get("uuid") and seen.get(uuid) == message:  # a resumed session writes events again
            remarks.add(OTHER_EVENTS, "repeated", event)
        else:
            seen[uuid] = message
            spoken.append(event)
    return spoken


def _last_branch(events: list[Object], spoken: list[Object], remarks: Remarks) -> list[Object]:
    """Returns the spoken events that lead to the last answer, without those that the user went back on.

    Calls that ran side by side fork the tree too, so an answer's other events and its calls' results are kept.
    """
    answers = list(filter(_is_answer, spoken))
    if not answers:
        return []
    kept = _ancestors(events, answers[-1])
    answer_ids = {str(_message(event).get("id")) for event in answers if id(event) in kept} - {"None"}
    kept |= {id(event) for event in answers if str(_message(event).get("id")) in answer_ids}
    call_ids = {str(call.get("id")) for event in answers if id(event) in kept for call in _blocks(event, "tool_use")}
    branch, left_out_as = [], "abandoned"
    for event in spoken:
        answers_a_call = any(str(result.get("tool_use_id")) in call_ids for result in _blocks(event, "tool_result"))
        if id(event) in kept or answers_a_call:
            branch.append(event)
        else:
            remarks.add(OTHER_EVENTS, left_out_as, event)
        if event is answers[-1]:
            left_out_as = "unanswered"
    return branch


def _ancestors(events: list[Object], last: Object) -> set[int]:
    """Returns the `id` of an event and of each of its ancestors.

    Where a link is missing, the file's order holds. A log with no links may hold several sessions, told by their ids.
    """
    places: dict[str, int] = {}
    for place, event in enumerate(events):
        if event.get("uuid"):
            places.setdefault(str(event["uuid"]), place)
    is_linked = any(str(_parent(event)) in places for event in events)
    if not is_linked and _session(last):
        events = [event for event in events if _session(event) in (None, _session(last))]
    place = next(place for place, event in enumerate(events) if event is last)
    ancestors = set()
    while place >= 0:
        ancestors.add(id(events[place]))
        parent = _parent(events[place])
        if is_linked and not parent and not _is_answer_or_result(events[place]):
            break
        parents_place = places.get(str(parent), place)
        place = parents_place if parents_place < place else place - 1
    return ancestors


def _session(event: Object) -> Any:
    return event.get("sessionId") or event.get("session_id")


def _parent(event: Object) -> Any:
    return event.get("parentUuid") or event.get("logicalParentUuid")  # the second leads back across a compaction


def _is_answer_or_result(event: Object) -> bool:
    return event.get("type") == "assistant" or bool(_blocks(event, "tool_result"))


def _without_asides(events: list[Object], remarks: Remarks) -> list[Object]:
    """Leaves out what Claude Code wrote in the user's name, unless it is what an answer answers, as a skill is."""
    kept: list[Object] = []
    for event, following in zip_longest(events, events[1:]):
        is_answered = following is not None and _is_answer(following) and not (kept and _is_prompt(kept[-1]))
        if event.get("isMeta") and not is_answered and not _is_answer_or_result(event):
            remarks.add(OTHER_EVENTS, "meta", event)
        else:
            kept.append(event)
    return kept


def _is_prompt(event: Object) -> bool:
    """Tells whether an event is a prompt of the user's, and not just the name of a command that stands for one."""
    return not _is_answer_or_result(event) and "<command-name>" not in str(_message(event).get("content"))


def _calls_together(events: list[Object]) -> list[Object]:
    """Moves an answer's later calls up to its first event. A quick tool's result is logged before the next call."""
    groups: list[list[Object]] = []
    answer: list[Object] = []
    for event in events:
        answer_id = _message(event).get("id")
        is_same_answer = answer and answer_id and answer_id == _message(answer[0]).get("id")
        if is_same_answer and (answer is groups[-1] or _is_only_calls(event)):
            answer.append(event)
            continue
        groups.append([event])
        if not _blocks(event, "tool_result"):
            answer = groups[-1] if _is_answer(event) else []
    return [event for group in groups for event in group]


def _is_only_calls(event: Object) -> bool:
    return _blocks(event, "tool_use") == _message(event).get("content")


def _turn(event: Object, remarks: Remarks) -> Object:
    message = _message(event)
    content = message.get("content")
    if content is None:
        raise RowRejected("bad_message", f"an event's message has no `content`, only {', '.join(message)}")
    if message.get("stop_reason") == "max_tokens" or event.get("isAbortedMidStream"):
        remarks.add(UNFINISHED_ANSWER, "isAbortedMidStream" if event.get("isAbortedMidStream") else "stop_reason")
    hidden = _blocks(event, "redacted_thinking")
    hidden += [block for block in _blocks(event, "thinking") if block.get("signature") and not block.get("thinking")]
    for block in hidden:
        remarks.add(HIDDEN_REASONING, block["type"], block)
    if hidden:
        content = [block for block in content if block not in hidden]
    role = "assistant" if _is_answer(event) else message.get("role") or "user"
    return without(message, "id", "type", *BOOKKEEPING) | {"role": role, "content": content}
