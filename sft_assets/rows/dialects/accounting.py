"""Account for every field of a row, whatever its dialect.

The stored row is compared with the conversation that was read from it, value by value. A dialect takes no part in
that, so it can't forget to: whatever it did not carry over is found here, and named.
"""

from collections.abc import Collection, Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from typing import Any

from msgspec.structs import replace

from sft_assets.core.errors import RowRejected
from sft_assets.core.notes import UNUSED_COLUMN, Note, ignorable
from sft_assets.recipe.source import ChatOptions
from sft_assets.rows.conversation import Conversation, Message, UnusedField
from sft_assets.rows.dialects import flags
from sft_assets.rows.dialects.fields import Row, from_json_or_python
from sft_assets.rows.dialects.held_values import CONTAINERS, HeldValues, to_json
from sft_assets.rows.dialects.quiet_keys import is_quiet, spellings
from sft_assets.rows.dialects.turns import role_of
from sft_assets.rows.dialects.usual import is_carried_over

UNUSED_FIELD = ignorable("unused_field", "a message has a value under {subject} that is not used")
UNREAD_ARGUMENT = ignorable(
    "unread_argument", "the chat template doesn't read {subject}, which the row gives it, so that has no effect"
)

_TOOL_LIST_KEYS = frozenset({"tools", "functions", "toolconfig", "tool_config"})


def with_unused(
    conversation: Conversation, row: Row, bookkeeping: frozenset[str], options: ChatOptions
) -> Conversation:
    """Returns the conversation with the row's unused fields, and with a note for each of its unused columns."""
    messages = conversation.messages
    columns = {name: value for name, value in row.items() if not _is_plain_turns(value, messages)}
    if not columns:
        return conversation
    has_plain_turns = len(columns) < len(row)
    columns = {name: value for name, value in columns.items() if _holds_value(value)}
    if has_plain_turns and not (conversation.tools or conversation.template_args):
        return _with_unused_noted(conversation, columns, ())  # the turns are all that it holds

    audits = _audits(conversation, columns, bookkeeping, options)
    unused_columns: list[str] = []
    unused_fields: dict[str, UnusedField] = {}
    for name, audit in audits.items():
        if not (audit.texts or audit.pieces or audit.objects) or (
            audit.unused_fields and (has_plain_turns or _only_repeats_others(audit, audits.values()))
        ):
            unused_columns.append(name)
        else:
            unused_columns += audit.unused_paths
            unused_fields |= audit.unused_fields
    return _with_unused_noted(conversation, unused_columns, unused_fields.values())


def _audits(
    conversation: Conversation, columns: Row, bookkeeping: frozenset[str], options: ChatOptions
) -> "dict[str, _Audit]":
    """Audits each column that may have something unused, and the others too if it may only repeat them."""
    doubtful = [name for name, value in columns.items() if not is_carried_over(value, conversation)]
    if not doubtful:
        return {}
    held = HeldValues(conversation)
    audits = {name: _Audit(held, bookkeeping, options).of_column(name, columns[name]) for name in doubtful}
    if any(audit.unused_fields for audit in audits.values()):
        for name in columns.keys() - audits.keys():
            audits[name] = _Audit(held, bookkeeping, options).of_column(name, columns[name])
    return audits


def with_unused_columns(conversation: Conversation, columns: Row) -> Conversation:
    """Returns the conversation with a note for each of these columns that has a value. None of them was read."""
    return _with_unused_noted(conversation, [name for name, value in columns.items() if _holds_value(value)], ())


def _with_unused_noted(
    conversation: Conversation, columns: Iterable[str], fields: Iterable[UnusedField]
) -> Conversation:
    return replace(conversation, notes=(*conversation.notes, *map(_unused_column, columns)), unused=tuple(fields))


def notes_of_unused(fields: Iterable[UnusedField], rendered: str, templates: Iterable[str]) -> list[Note]:
    """Returns a note for each field, except those that the template itself reads and has written."""
    source = "".join(templates)

    def is_written(field: UnusedField) -> bool:
        return isinstance(field.value, str) and field.name in source and field.value.strip() in rendered

    return [UNUSED_FIELD.about(field.name) for field in fields if not is_written(field)]


def notes_of_unread(arguments: dict[str, Any], templates: Collection[str]) -> list[Note]:
    """Returns a note for each of a row's template arguments that no template names. `tools` reach it another way."""
    given = [name for name, value in arguments.items() if name != "tools" and _holds_value(value)]
    return [UNREAD_ARGUMENT.about(name) for name in given if not any(name in template for template in templates)]


def _is_plain_turns(value: Any, messages: list[Message]) -> bool:
    """Tells whether a column is just these messages, each a role and a text. Most rows need no more than this."""
    if type(value) is not list or len(value) != len(messages):
        return False
    for entry, message in zip(value, messages, strict=True):
        if type(entry) is not dict or len(entry) != 2:
            return False
        if not (entry.get("content") is message.content and "role" in entry) and not (
            entry.get("value") is message.content and "from" in entry
        ):
            return False
    return True


@dataclass
class _Audit:
    """One column's values, sorted into used and unused."""

    held: HeldValues
    bookkeeping: frozenset[str]
    options: ChatOptions
    texts: set[str] = field(default_factory=set)  # that the conversation holds as they are
    pieces: set[str] = field(default_factory=set)  # that it holds inside longer ones
    objects: list[Any] = field(default_factory=list)  # that it holds whole
    unused_fields: dict[str, UnusedField] = field(default_factory=dict)  # in its messages, by key
    unused_paths: dict[str, None] = field(default_factory=dict)  # outside them, such as `request.temperature`
    _message: dict[Any, Any] = field(default_factory=dict)  # the one that the visit is inside

    @cached_property
    def wholes(self) -> set[str]:
        return self.texts | {to_json(value).decode() for value in self.objects}

    @cached_property
    def used_length(self) -> int:
        return sum(map(len, self.wholes | self.pieces))

    def of_column(self, name: str, value: Any) -> "_Audit":
        self._visit(name, value, name)
        return self

    def _visit(self, key: str, value: Any, path: str | None) -> bool:
        """Sorts the value under a key, and tells whether any of it is used. Inside a message, `path` is None."""
        if not isinstance(value, CONTAINERS):
            return self._visit_scalar(key, value, path)
        if self.held.has_object(value):
            self.objects.append(value)
            return True
        if isinstance(value, dict):
            return self._visit_object(value, None if "role" in value or "parts" in value else path)
        is_used = False
        path_of_objects = path if _is_in_tool_list(path) else None  # any other objects in a list may be messages
        for item in value:
            if type(item) is not dict:
                is_used |= _holds_value(item) and self._visit(key, item, path)
            elif (
                len(item) == 2
                and "role" in item
                and type(text := item.get("content")) is str
                and text in self.held.texts
            ):
                self.texts.add(text)  # nearly every message
                is_used = True
            else:
                is_used |= self._visit(key, item, path_of_objects)
        return is_used

    def _visit_object(self, fields: dict[Any, Any], path: str | None) -> bool:
        is_message, outer = "role" in fields or "from" in fields, self._message
        if is_message or self.options.role_field in fields:
            self._message = fields
        is_used = False
        for key, value in fields.items():
            if key == "role":
                continue
            if type(value) is str and value in self.held.texts:  # the commonest case, ahead of the slower ones
                if value and not value.isspace():
                    self.texts.add(value)
                    is_used = True
            elif is_quiet(key, value, self.bookkeeping, is_message):
                if path is None and spellings(key)[1] in flags.KEYS and self._is_unheeded_flag(key, value):
                    self.unused_fields[key] = UnusedField(key, value)
            elif _holds_value(value):
                named_before = len(self.unused_fields)
                if self._visit(str(key), value, path and f"{path}.{key}"):
                    is_used = True
                elif path is None and len(self.unused_fields) > named_before:
                    self._name_as_a_whole(str(key), value, named_before)
        self._message = outer
        return is_used

    def _is_unheeded_flag(self, key: Any, value: Any) -> bool:
        """Tells whether a flag asks to keep an answer out of the loss, in a spelling or a place that is not read."""
        name, snake_case = spellings(key)
        if not flags.says_context(snake_case, value) or role_of(self._message, self.options) not in (None, "assistant"):
            return False
        return name != snake_case or not self.held.has_context

    def _name_as_a_whole(self, key: str, value: Any, named_before: int) -> None:
        """Names a key of which nothing is used, such as `usage`, in place of the keys inside it."""
        while len(self.unused_fields) > named_before:
            self.unused_fields.popitem()
        self.unused_fields[key] = UnusedField(key, value)

    def _visit_scalar(self, key: str, value: Any, path: str | None) -> bool:
        text = str(value)
        if text in self.held.texts:
            self.texts.add(text)
            return True
        if (decoded := _decoded(value)) is not None and not self.held.has_piece(key, value):
            return self._visit(key, decoded, path)
        if key in self.unused_fields or path in self.unused_paths:
            return False  # it is named already, and a search that fails reads the whole conversation
        if self.held.has_piece(key, value):
            self.pieces.add(text.strip())
            return True
        if path is None:
            self.unused_fields[key] = UnusedField(key, value)
        else:
            self.unused_paths[path] = None
        return False


def _only_repeats_others(audit: _Audit, audits: Iterable[_Audit]) -> bool:
    """Tells whether a column only repeats some of what larger ones gave, as `rejected` does beside `chosen`."""
    given = {text for other in audits if other.used_length > audit.used_length for text in other.wholes | other.pieces}
    return audit.wholes <= given and all(any(piece in text for text in given) for piece in audit.pieces)


@lru_cache(4096)
def _is_in_tool_list(path: str | None) -> bool:
    return path is not None and not _TOOL_LIST_KEYS.isdisjoint(path.lower().split("."))


def _holds_value(value: Any) -> bool:
    if isinstance(value, str):
        return value not in ("", "[]", "{}") and not value.isspace()
    if isinstance(value, CONTAINERS):
        return bool(value)
    return value is not None and value == value  # pandas writes a missing value as NaN


def _decoded(value: Any) -> dict[Any, Any] | list[Any] | None:
    """Returns the object or the list that a string holds, as JSON or as Python prints it, if it does."""
    if isinstance(value, str) and value.lstrip()[:1] in "[{":
        with suppress(RowRejected):
            decoded = from_json_or_python(value, "")
            return decoded if isinstance(decoded, dict | list) else None
    return None


_unused_column = lru_cache(4096)(UNUSED_COLUMN.about)
