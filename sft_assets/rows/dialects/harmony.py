"""OpenAI's Harmony, where an answer is several messages, each on a channel or to a recipient."""

from typing import Any

from msgspec.structs import replace

from sft_assets.core.errors import RowRejected
from sft_assets.core.notes import ignorable
from sft_assets.recipe.source import Role
from sft_assets.rows.conversation import ToolCall
from sft_assets.rows.dialects.fields import Row, as_text, from_json, lower_keys, without
from sft_assets.rows.dialects.pieces import Piece, aside_if_known

KEYS = frozenset({"channel", "recipient"})
SETTINGS_TYPES = ("system_content", "developer_content")
_FUNCTIONS = "functions"  # the namespace of a row's own tools
_BUILT_IN = ("browser", "python")
_SETTINGS = ("model_identity", "reasoning_effort", "tools")
_UNWRITTEN_SETTINGS = ("conversation_start_date", "knowledge_cutoff", "channel_config")
_NOT_TOOLS = ("", "all", "user", "assistant")
_PARAGRAPH = "\n\n"

SYSTEM_SETTINGS = ignorable(
    "system_settings",
    "Harmony's {subject} is no message: a template is given only its `model_identity`, `reasoning_effort` and "
    "`builtin_tools`, and may not read those",
    "No key writes the rest.",
)


def without_author(turn: Row) -> Row:
    """Returns the turn with the role and the name of its `author` as keys of its own."""
    author = turn.get("author")
    if not isinstance(author, dict) or author.get("role") is None or turn.get("role") is not None:
        return turn
    return without(turn, "author") | lower_keys(author)


def on_channel(piece: Piece, turn: Row) -> Piece:
    """Returns the piece as what its channel and its recipient make it: reasoning, a call, a result or text."""
    if piece.role == "tool":
        return _without_namespace(piece)
    if piece.role != "assistant":
        return piece
    channel = str(turn.get("channel") or "").strip().lower()
    recipient = str(turn.get("recipient") or "").strip()
    is_on_the_way = channel in ("analysis", "commentary")
    is_call = recipient.partition(".")[0] in (_FUNCTIONS, *_BUILT_IN) or (is_on_the_way and recipient not in _NOT_TOOLS)
    is_call = is_call and "@" not in recipient  # or it is an address
    if not (is_call or is_on_the_way or channel == "final"):  # such as the channel of a help desk
        return piece

    extra = {key: value for key, value in (piece.extra or {}).items() if key not in (*KEYS, "content_type")}
    piece = replace(piece, extra=extra or None, gap=_PARAGRAPH, is_open=is_on_the_way)
    if not is_call and channel != "analysis":
        return piece
    # Spans are of `content`, so a flag on a part of anything else holds for all of it.
    moved = replace(piece, content="", trainable=piece.trainable and not piece.untrained, untrained=())
    if not is_call:
        return replace(moved, reasoning=piece.reasoning + piece.content)
    if piece.tool_calls:  # spelled out already, so the content is not their arguments
        return replace(piece, continues=True)
    call = ToolCall(recipient.removeprefix(f"{_FUNCTIONS}."), piece.content.strip() or {})
    return replace(moved, tool_calls=(call,), continues=True)


def _without_namespace(result: Piece) -> Piece:
    if result.extra and isinstance(name := result.extra.get("name"), str) and name.startswith(f"{_FUNCTIONS}."):
        extra = result.extra | {"name": name.removeprefix(f"{_FUNCTIONS}.")}
        return replace(result, extra=extra, set_aside=(*result.set_aside, name))
    return result


def read_settings(part: dict[str, Any], role: Role, where: str) -> Piece:
    """Reads the part of a system or a developer message that holds its instructions, tools and settings."""
    if role != "system":
        raise RowRejected("bad_message", f"{where} is a {role} turn, but has the settings of a system turn")
    namespaces = from_json(part.get("tools"), f"the tools of {where}", "bad_tools") or {}
    if not isinstance(namespaces, dict):
        raise RowRejected("bad_tools", f"the tools of {where} should be namespaces by name, not {namespaces!r:.60}")
    namespaces = {name: namespace for name, namespace in namespaces.items() if namespace is not None}
    if part.get("type") == "developer_content":
        instructions = as_text(part.get("instructions"), f"the instructions of {where}")
        return Piece(role, instructions, has_settings=True, tools=_tools_in(namespaces), set_aside=tuple(namespaces))

    arguments = {
        "model_identity": as_text(part.get("model_identity"), "`model_identity`"),
        "reasoning_effort": as_text(part.get("reasoning_effort"), "`reasoning_effort`").lower(),
        "builtin_tools": [name for name in _BUILT_IN if name in namespaces],
    }
    return Piece(
        role,
        has_settings=True,
        tools=_tools_in({name: namespace for name, namespace in namespaces.items() if name not in _BUILT_IN}),
        template_args={key: value for key, value in arguments.items() if value},
        notes=(SYSTEM_SETTINGS.about("system_content"),),
        set_aside=aside_if_known(part, *_SETTINGS, *_UNWRITTEN_SETTINGS),
    )


def _tools_in(namespaces: dict[str, Any]) -> tuple[dict[str, Any], ...]:
    """Returns the tools in OpenAI's notation, each named as a recipient names it."""
    tools = []
    for name, namespace in namespaces.items():
        listed = namespace.get("tools") if isinstance(namespace, dict) else None
        if not isinstance(listed, list) or not all(isinstance(tool, dict) and tool.get("name") for tool in listed):
            raise RowRejected("bad_tools", f"the namespace `{name}` should list tools with names: {namespace!r:.60}")
        prefix = "" if name == _FUNCTIONS else f"{name}."
        for tool in listed:
            function = {key: value for key, value in tool.items() if value is not None}
            tools.append({"type": "function", "function": function | {"name": f"{prefix}{tool['name']}"}})
    return tuple(tools)
