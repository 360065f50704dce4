"""Read one entry of a message list, in any notation."""

from typing import Any

from msgspec.structs import replace

from sft_assets.core.errors import RowRejected
from sft_assets.recipe.source import ChatOptions, Role
from sft_assets.rows.conversation import Message, ToolCall
from sft_assets.rows.dialects import flags, harmony
from sft_assets.rows.dialects.empty import check_really_empty, key_with_text
from sft_assets.rows.dialects.fields import Row, as_json_text, as_text, first_filled, first_present, lower_keys
from sft_assets.rows.dialects.parts import are_parts, read_parts, read_reasoning
from sft_assets.rows.dialects.pieces import Piece, has_more_than_text, join
from sft_assets.rows.dialects.results import around_responses
from sft_assets.rows.dialects.tools import read_calls
from sft_assets.rows.dialects.usual import read_usual_turn

_NO_OPTIONS = ChatOptions()
_CALL_ROLES = ("function_call", "tool_call", "function-call")  # their content is a call
_DOCUMENT_ROLE = "pretrain"  # xtuner's
ROLES: dict[str, Role] = {
    **dict.fromkeys(("system", "developer"), "system"),
    **dict.fromkeys(("user", "human"), "user"),
    **dict.fromkeys(("assistant", "gpt", "chatgpt", "bing", "bard", "model", "bot", "ai", *_CALL_ROLES), "assistant"),
    **dict.fromkeys(("tool", "observation", "function", "ipython", "environment", "tool_response"), "tool"),
}
# These are roles only as a value. As a key they name no speaker, and no template is told of them.
_RARE_ROLES: dict[str, Role] = {
    **dict.fromkeys(("function_response", "function-response", "observations"), "tool"),
    _DOCUMENT_ROLE: "assistant",
}
_CONTENT_KEYS = ("content", "value", "text", "refusal")
_REASONING_KEYS = ("reasoning_content", "reasoning", "thinking", "thinking_blocks")
_ANSWER_KEYS = flags.KEYS | {*_REASONING_KEYS}
_KNOWN_KEYS = _ANSWER_KEYS | {"role", "from", *_CONTENT_KEYS}
_KNOWN_KEYS |= {"tool_calls", "function_call", "functions", "function_calls", "tool_responses"}


def is_turn(entry: Any, options: ChatOptions) -> bool:
    if not isinstance(entry, dict):
        return False
    turn = harmony.without_author(lower_keys(entry))
    return _role_name(turn, options) is not None or len(_speakers(turn, options)) > 1


def read_turn(entry: Any, number: int, options: ChatOptions) -> list[Message]:
    """Reads the `number`th entry. It gives several messages if it has several speakers or holds tool results.

    They are finished by `with_context`, which joins those that are one answer and takes their notes.
    """
    if not isinstance(entry, dict):
        raise RowRejected("bad_message", f"message {number} should be an object, not {entry!r:.60}")
    if len(entry) == 2 and not options.roles and not options.content_field:  # nearly every message
        name = entry.get("role") or entry.get("from")
        content = entry.get("content") or entry.get("value")
        if type(content) is str and name in ("user", "assistant", "human", "gpt", "system"):
            return [Message(ROLES[name], content)]
    if not (options.roles or options.content_field or options.role_field) and (usual := read_usual_turn(entry)):
        return [usual]

    turn = lower_keys(entry)
    if "author" in turn and not options.role_field:
        turn = harmony.without_author(turn)
    name = _role_name(turn, options)
    if name is None:
        if speakers := _speakers(turn, options):
            return _read_speakers(turn, speakers, number, options)
        raise RowRejected(
            "bad_message",
            f"message {number} has no role. If a key holds one, name it with `role_field`. "
            "If the keys are the speakers, map them with `roles`.",
        )
    role = _role(name, options) or _RARE_ROLES.get(name)
    if role is None:
        raise RowRejected("unknown_role", f"message {number} has the role {name!r:.40}. Map it with `roles`.")
    return _read_message(turn, role, name, number, options)


def _read_speakers(turn: Row, speakers: list[tuple[Role, str]], number: int, options: ChatOptions) -> list[Message]:
    """Reads an entry whose keys are the speakers, such as {"user": "...", "bot": "..."}."""
    answer_fields = {key: value for key, value in turn.items() if key in _ANSWER_KEYS}
    part_options = ChatOptions(content_field=options.content_field) if options.content_field else _NO_OPTIONS
    messages: list[Message] = []
    for role, key in speakers:
        if turn[key] == "" and any(turn[other] for other_role, other in speakers if other_role == role):
            continue
        if type(turn[key]) is str and key not in _CALL_ROLES and not answer_fields:  # nearly every pair
            messages.append(Message(role, turn[key]))
            continue
        fields = {"content": turn[key]}
        if role == "assistant":
            fields |= answer_fields
        messages += _read_message(fields, role, key, number, part_options)
    for message in filter(_is_empty, messages):
        unread = {key: value for key, value in turn.items() if key not in _ANSWER_KEYS and not _role(key, options)}
        if other := key_with_text(unread, options):
            hint = f"To read that, add `{other}: {message.role}` to `roles`."
            raise RowRejected(
                "bad_message",
                f"the {message.role} of message {number} is empty, but there is text under `{other}`. "
                + (hint if isinstance(turn[other], str) else "It is not a string, so no key reads it."),
            )
    return messages


def _read_message(turn: Row, role: Role, name: str, number: int, options: ChatOptions) -> list[Message]:
    """Reads one speaker's message, and any tool results that it holds."""
    where = f"message {number}"
    content_keys = _content_keys(role, options)
    content = first_filled(turn, *content_keys)
    message, results = _read_body(turn, content, role, name, where, options)
    if role != "assistant" and has_more_than_text(message):
        raise RowRejected("bad_message", f"{where} is a {role} turn, but has tool calls or reasoning")
    responses = turn.get("tool_responses")
    if not results and not responses and _is_empty(message):
        unread = {key: value for key, value in turn.items() if key not in _KNOWN_KEYS}
        check_really_empty(unread, where, options, lambda other: _read_message(turn, role, name, number, other))
        if all(turn.get(key) is None for key in content_keys):  # Parquet can't tell a null from no key
            _check_needs_no_content(message, where, is_null=not turn.keys().isdisjoint(content_keys))

    message = _among_neighbours(flags.with_flags(message, turn, where), turn, name, options)
    if responses:
        return [*results, *around_responses(message, responses, number)]
    if results and role != "assistant" and not message.content:  # the entry only carried the results
        return [replace(results[0], notes=results[0].notes + message.notes), *results[1:]]
    return [*results, message]


def _content_keys(role: Role, options: ChatOptions) -> tuple[str, ...]:
    """Returns the keys that may hold a message's content. The first that has some is read."""
    keys = (*_CONTENT_KEYS, "system_prompt") if role == "system" else _CONTENT_KEYS
    return (options.content_field.lower(), *keys) if options.content_field else keys


def _read_body(
    turn: Row, content: Any, role: Role, name: str, where: str, options: ChatOptions
) -> tuple[Piece, list[Piece]]:
    """Returns all that a message says, and apart from it the tool results among its parts."""
    given_calls = turn.get("tool_calls") or turn.get("function_call")
    calls = read_calls(given_calls) if given_calls else ()
    reasoning = next(filter(None, map(turn.get, _REASONING_KEYS)), None)
    pieces = read_reasoning(reasoning, role, where, options) if isinstance(reasoning, list) else []
    results: list[Piece] = []
    text = ""
    if name in _CALL_ROLES:
        calls += _with_id_of(turn, read_calls(content))
    elif role == "tool" and isinstance(content, dict | list | bool) and not are_parts(content):
        text = as_json_text(content)
    elif isinstance(content, list):
        parts, results = read_parts(content, role, where, options)
        pieces += parts
    else:
        text = as_text(content, f"the content of {where}")
    message = Piece(
        role,
        text,
        "" if isinstance(reasoning, list) else as_text(reasoning, f"the reasoning of {where}"),
        calls,
        role_name=name if "role" in turn and name in ROLES else "",
        functions=as_json_text(turn.get("functions")),
        function_calls=as_json_text(turn.get("function_calls")),
        extra=_extra(turn, role, options),
    )
    return join([message, *pieces]) if pieces else message, results


def _with_id_of(turn: Row, calls: tuple[ToolCall, ...]) -> tuple[ToolCall, ...]:
    """Gives a call that is a message of its own the id that the message has for it."""
    call_id = first_present(turn, "tool_call_id", "call_id")
    if call_id is None or len(calls) != 1:
        return calls
    return (replace(calls[0], envelope={"id": call_id} | calls[0].envelope),)


def _extra(turn: Row, role: Role, options: ChatOptions) -> Row | None:
    """Returns the keys that are not read here, which a template may read."""
    if turn.keys() <= _KNOWN_KEYS:
        return None
    known = _KNOWN_KEYS | {*_content_keys(role, options), (options.role_field or "role").lower()}
    extra = {key: value for key, value in turn.items() if key not in known and value is not None}
    match extra.get("tool_call_ids"):
        case [call_id] if role == "tool":  # SWE-agent's
            extra.setdefault("tool_call_id", call_id)
    return extra or None


def _is_empty(message: Message) -> bool:
    return not (message.content.strip() or has_more_than_text(message))


def _check_needs_no_content(message: Message, where: str, is_null: bool) -> None:
    """Rejects an empty message that has no content at all, if it is a question or has other keys instead."""
    has_others_instead = message.extra and not (is_null or message.functions or message.role == "tool")
    if message.role == "user" or has_others_instead:
        others = f", only {', '.join(message.extra)}" if message.extra else ""
        raise RowRejected("bad_message", f"{where} has no content{others}. It has no text for `content_field` to name.")


def _among_neighbours(message: Piece, turn: Row, name: str, options: ChatOptions) -> Piece:
    """Returns the message with what its notation says of its place: it may be a piece of an answer, or no turn."""
    if name == _DOCUMENT_ROLE and _role(name, options) is None:
        return replace(message, is_document=True, is_open=True)
    if name in _CALL_ROLES:
        return replace(message, continues=True)
    if "message_type" in turn and turn.get("agent"):  # in SWE-agent's history, the name of the agent that ran
        message = replace(message, set_aside=(*message.set_aside, turn["agent"]))
    if message.role == "tool" or not harmony.KEYS.isdisjoint(turn):
        message = harmony.on_channel(message, turn)
    # ms-swift cuts an answer into messages to weigh them apart. Its `loss` is also xtuner's, where each is a turn.
    if turn.get("loss_scale") is not None:
        return replace(message, continues=True, is_open=True)
    if turn.get("loss") is not None and message.content.rstrip().endswith("</think>"):
        return replace(message, is_open=True)
    return message


def role_of(fields: dict[Any, Any], options: ChatOptions) -> Role | None:
    """Returns the role of an object that is a message, and None for any other."""
    name = _role_name(fields, options)
    return (_role(name, options) or _RARE_ROLES.get(name)) if name else None


def _role_name(turn: Row, options: ChatOptions) -> str | None:
    name = turn.get(options.role_field.lower()) if options.role_field else first_present(turn, "role", "from")
    return None if name is None else str(name).strip().lower()


def _role(name: str, options: ChatOptions) -> Role | None:
    """Returns the role that a name stands for. The source's `roles` come before the usual names."""
    for own_name, role in options.roles.items():
        if own_name.lower() == name:
            return role
    return ROLES.get(name)


def _speakers(turn: Row, options: ChatOptions) -> list[tuple[Role, str]]:
    """Returns the keys that name a role, in the order of speaking, which an object's key order doesn't promise."""
    order = ["system", "user", "assistant", "tool"]
    speakers = [(role, key) for key in turn if (role := _role(key, options)) and turn[key] is not None]
    return sorted(speakers, key=lambda speaker: order.index(speaker[0]))
