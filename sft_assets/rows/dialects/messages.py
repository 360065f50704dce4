"""A list of turns: Tulu and TRL, OpenAI, Anthropic, ShareGPT, Hermes, Dolci, smoltalk2, Nemotron."""

import json
from typing import Any

from msgspec.structs import replace

from sft_assets.core.errors import RowRejected
from sft_assets.core.notes import WHOLE_DOCUMENT, ignorable
from sft_assets.recipe.source import ChatOptions
from sft_assets.rows.conversation import Conversation, Message
from sft_assets.rows.dialects.fields import MESSAGE_COLUMNS, Row, as_text, from_json_or_python
from sft_assets.rows.dialects.pieces import Piece, as_messages, has_more_than_text, join_answers
from sft_assets.rows.dialects.results import in_order_of_calls
from sft_assets.rows.dialects.tools import read_tools
from sft_assets.rows.dialects.turns import is_turn, read_turn

# Turns under these names are one part of another dialect.
_OTHER_DIALECTS_COLUMNS = ("prompt", "completion", "input", "output", "chosen", "rejected")
HISTORY_COLUMNS = ("history", "chat_history", "conversation_history")
PAIR_AMONG_CHAT = (
    "a `chosen`/`rejected` pair among chat. A source with `kind: chat` and no `column` trains on `chosen`."
)

ANSWER_APART = ignorable(
    "answer_apart", "only the turns are trained, and not the answer in the column {subject}", "No key joins them."
)


def matches(row: Row, options: ChatOptions) -> bool:
    return find_column(row, options) is not None


def find_column(row: Row, options: ChatOptions) -> str | None:
    """Returns the name of the column that holds the turns, or None if there is no clear one."""
    if options.column:
        column = options.column.lower()
        return column if _is_list(row.get(column)) else None
    for column in MESSAGE_COLUMNS:
        if _is_list(row.get(column)):
            return column
    if "instruction" in row or "completion" in row or "output" in row:  # any turns are their history
        return None
    candidates = [key for key, value in row.items() if isinstance(value, list) and value and is_turn(value[0], options)]
    if len(candidates) == 1 and candidates[0] in HISTORY_COLUMNS and _has_later_exchange(row, candidates[0]):
        return None
    if len(candidates) == 1 and candidates[0] not in _OTHER_DIALECTS_COLUMNS:
        return candidates[0]
    return None


def _has_later_exchange(row: Row, history: str) -> bool:
    """Tells whether a question and its answer follow these turns, in columns of their own."""
    if "query" in row and "response" in row:
        return True
    return any(map(row.get, ("query", "prompt", "input", "question"))) and bool(_answer_apart(row, history))


def _answer_apart(row: Row, column: str) -> str | None:
    """Returns the column of an answer that is not the last of the turns in another."""
    last = row[column][-1].values() if isinstance(row[column][-1], dict) else ()
    return next((key for key in ("response", "answer") if row.get(key) and row[key] not in last), None)


def holds_turns(column: str, row: Row, options: ChatOptions) -> bool:
    """Tells whether a column is one for turns and holds them, be it as a JSON string."""
    return column in (*MESSAGE_COLUMNS, (options.column or "").lower()) and _is_list(row[column])


def _is_list(value: Any) -> bool:
    """Tells whether the value is a list, or looks like a JSON string of a list of objects."""
    return isinstance(value, list) or (isinstance(value, str) and value.lstrip()[:1] == "[" and "{" in value[:40])


def read(row: Row, options: ChatOptions) -> Conversation:
    column = str(find_column(row, options))
    messages = read_messages(read_list(row, column), options)
    if messages and messages[-1].role != "assistant":
        if row.get("chosen") and row.get("rejected"):
            raise RowRejected("preference_pair", PAIR_AMONG_CHAT)
        for key in ("response", "completion", "output", "answer"):
            if row.get(key):
                hint = f"Set `prompt: {column}` and `completion: {key}`."
                if not _is_answer(row[key], options):
                    hint = f"`{key}` is neither text nor messages, so no key reads it."
                raise RowRejected("unknown_shape", f"the answer is apart. {hint}")
    conversation = with_context(messages, row)
    is_guess = not options.column and column not in MESSAGE_COLUMNS
    if is_guess and (apart := _answer_apart(row, column)):
        return replace(conversation, notes=(*conversation.notes, ANSWER_APART.about(apart)))
    return conversation


def _is_answer(value: Any, options: ChatOptions) -> bool:
    """Tells whether `completion` can read a value: it is text, a number, a message or messages."""
    if isinstance(value, str | int | float):
        return not isinstance(value, bool)
    return all(is_turn(entry, options) for entry in (value if isinstance(value, list) else [value]))


def read_list(row: Row, column: str) -> list[Any]:
    """Returns the list in a column, which may hold it as a string. It is empty if the column is."""
    value = row.get(column) or []
    if isinstance(value, str):
        value = from_json_or_python(value, f"`{column}`") or []
    if not isinstance(value, list):
        raise RowRejected("bad_field", f"`{column}` should be a list, not {value!r:.60}")
    return value


def read_history(row: Row, options: ChatOptions) -> list[Message]:
    """Reads the turns that come before a prompt: messages, or pairs of a question and its answer."""
    column = (
        "history"
        if row.get("history")
        else next((name for name in HISTORY_COLUMNS if _is_list(row.get(name))), "history")
    )
    turns = [
        {"user": entry[0], "assistant": entry[1]} if isinstance(entry, list) and len(entry) == 2 else entry
        for entry in read_list(row, column)
    ]
    return read_messages(turns, options)


def read_messages(turns: list[Any], options: ChatOptions) -> list[Message]:
    messages: list[Message] = []
    for number, turn in enumerate(turns, 1):
        messages += read_turn(turn, number, options)
    return messages


def with_context(messages: list[Message], row: Row) -> Conversation:
    """Makes a conversation of the messages, and of the system prompt, tools and template arguments beside them."""
    for message in messages:
        if type(message) is Piece or message.role == "tool":
            conversation = _assemble(messages)
            break
    else:
        conversation = Conversation(messages)
    if len(row) > 1:
        conversation = _with_columns(conversation, row)
    return conversation if conversation.templated else _as_document(conversation)


def _assemble(messages: list[Message]) -> Conversation:
    """Joins the pieces of each answer, orders the results, and gathers what the pieces hold for the whole row."""
    joined = join_answers(messages) if Piece in map(type, messages) else messages
    pieces = [message for message in joined if isinstance(message, Piece)]
    ordered, notes = in_order_of_calls(as_messages(joined))
    tools: list[dict[str, Any]] = []
    arguments: dict[str, Any] = {}
    set_aside: list[Any] = []
    for piece in pieces:
        tools += piece.tools
        arguments |= piece.template_args or {}
        notes += piece.notes
        set_aside += piece.set_aside
    templated = not any(piece.is_document for piece in pieces)
    return Conversation(ordered, tools, arguments, templated, tuple(dict.fromkeys(notes)), tuple(set_aside))


def _as_document(conversation: Conversation) -> Conversation:
    """Returns a lone `pretrain` message as the completion of an empty prompt."""
    text, *others = conversation.messages
    if others or conversation.tools or has_more_than_text(text):
        raise RowRejected(
            "bad_message",
            "a `pretrain` message has no template, so it can't go with turns, tools or reasoning. "
            "To make it an answer, set `roles: {pretrain: assistant}`.",
        )
    return replace(conversation, messages=[Message("user"), text], notes=(*conversation.notes, WHOLE_DOCUMENT))


def _with_columns(conversation: Conversation, row: Row) -> Conversation:
    messages = conversation.messages
    arguments = from_json_or_python(row.get("chat_template_kwargs"), "`chat_template_kwargs`") or {}
    if not isinstance(arguments, dict):
        raise RowRejected("bad_field", f"`chat_template_kwargs` should be an object, not {arguments!r:.60}")
    documents = row.get("documents")
    if isinstance(documents, list) and documents and isinstance(documents[0], dict):
        arguments = {**arguments, "documents": documents}
    given_tools = row.get("tools") or row.get("functions") or _tools_in_metadata(row)
    tools = conversation.tools
    if given_tools:
        tools = [*tools, *(tool for tool in read_tools(given_tools) if tool not in tools)]
    if system := _system_prompt(row.get("system") or row.get("system_prompt")):
        if not messages or messages[0].role != "system":
            messages = [Message("system", system), *messages]
        elif messages[0].content != system:
            raise RowRejected("bad_field", "the row has a `system` column and a different system message")
    if tools and messages and messages[0].role == "system" and _lists_tools(messages[0].content, tools):
        tools = []
    if not (system or tools or arguments or conversation.tools):
        return conversation
    return replace(conversation, messages=messages, tools=tools, template_args=conversation.template_args | arguments)


def _system_prompt(value: Any) -> str:
    if isinstance(value, list):
        return read_turn({"role": "system", "content": value}, 0, ChatOptions())[0].content
    return as_text(value, "`system`")


def _tools_in_metadata(row: Row) -> Any:
    metadata = row.get("metadata")
    if isinstance(metadata, str) and ('"tools"' in metadata or (metadata.startswith("{'") and "'tools':" in metadata)):
        metadata = from_json_or_python(metadata, "`metadata`")
    return metadata.get("tools") if isinstance(metadata, dict) else None


def _lists_tools(system: str, tools: list[dict[str, Any]]) -> bool:
    """Tells whether a system prompt lists these tools already, as Hermes's does. A template would list them again."""
    if "<tools>" not in system:
        return False
    return all(str(name) in system or json.dumps(name) in system for name in map(_tool_name, tools))


def _tool_name(tool: dict[str, Any]) -> Any:
    function = tool.get("function")
    return function.get("name") if isinstance(function, dict) else tool.get("name")
