"""Which column of a benchmark holds its items, and the items in one of its values."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import chain
from typing import Any

from sft_assets.core.errors import RowRejected, UserError, suggest
from sft_assets.curation.decontamination.ngram_index import MIN_WORDS
from sft_assets.curation.words import words_of
from sft_assets.kinds.misread import are_encoded_twice, field_hint, refuse_pandas_layout
from sft_assets.kinds.text import TEXT_COLUMNS
from sft_assets.recipe.source import ChatOptions, SourceSpec
from sft_assets.rows import dialects
from sft_assets.rows.columns import ABSENT, column_of, spelled_data
from sft_assets.rows.dialects.fields import as_text
from sft_assets.sources.files import DataFile

ColumnPath = tuple[str, ...]  # a column and the fields inside it; empty for the row as a whole

_PLAIN = ChatOptions(label=None)  # an item is one whatever is said of its answer


def item_column(file: DataFile, rows: list[Any], spec: SourceSpec) -> ColumnPath:
    """Returns where a file's items are. Raises `UserError` if that is in doubt."""
    refuse_pandas_layout(file, spec, rows)
    if are_encoded_twice(rows):
        raise UserError(f"{file}: each row is a string of JSON. Save the rows with one `json.dumps`, not two.")
    objects = [row for row in rows if isinstance(row, dict)]
    if rows and not objects and (spec.column or "text").lower() not in (*TEXT_COLUMNS, "messages"):
        raise UserError(f"{file} has no column `{spec.column}`: its rows are bare values, such as {rows[0]!r:.60}.")
    if not objects or (not spec.column and dialects.detect_dialect(objects[0], spec.chat_options)):
        return ()
    columns = dict.fromkeys(chain.from_iterable(objects))
    path = _named_column(spec.column, columns) if spec.column else _usual_column(file, list(columns))
    lone_object = {path[0]: column_of(objects[0], path[0])} if path else objects[0]
    if len(rows) == 1 and (hint := field_hint(file, spec, [lone_object])):
        raise UserError(hint)
    if path:
        return path
    if spec.column:
        raise UserError(f"{file} has no column `{spec.column}`, which `column` names. {suggest(spec.column, columns)}")
    raise UserError(f"{file}: set `column` to the one that holds the items, of {', '.join(list(columns)[:20])}.")


def items_in(row: Any, path: ColumnPath) -> list[str]:
    """Returns a row's items, of which there is at least one. Raises `RowRejected` if they can't be read."""
    values = list(_values_at(row, path))
    if not values:
        raise RowRejected("missing_column", f"no `{'.'.join(path)}` among {', '.join(map(str, row))[:200]}")
    value = values[0] if len(values) == 1 else values
    try:
        return _items(value, path) or [""]
    except RowRejected as rejection:
        _, inner = max(_texts_inside(value), default=(0, ()))
        if not inner or any(map(str.isdigit, inner)):  # those are the rows' numbers, as pandas writes them
            raise
        advice = f"To take a field inside it, name that, as in `column: {'.'.join(path + inner)}`."
        problem = f"`{'.'.join(path)}` is an object" if path and isinstance(value, dict) else rejection.detail
        # A dialect's own advice names keys that a benchmark doesn't have.
        raise RowRejected(rejection.reason, f"{problem.partition('. ')[0]}. {advice}") from None


def _named_column(name: str, columns: dict[str, None]) -> ColumnPath:
    paths = [(name,), tuple(name.split("."))]
    return next((path for path in paths if column_of(columns, path[0]) is not ABSENT), ())


def _usual_column(file: DataFile, columns: list[str]) -> ColumnPath:
    for column, is_long in zip(columns, _are_long(columns), strict=True):
        if is_long or column.endswith("?"):
            raise UserError(
                f"{file}: its first line is read as the header, but looks like an item: {column[:60]!r}. "
                "Add a line that names the columns. If that is a column's name, set `column`."
            )
    return next(((column,) for column in columns if column in TEXT_COLUMNS or len(columns) == 1), ())


def _values_at(value: Any, path: ColumnPath) -> Iterator[Any]:
    """Yields what a path leads to, through every entry of each list on its way. It ends early at a text."""
    value = spelled_data(value) if path else value
    if not path or not isinstance(value, dict | list):
        yield value
    elif isinstance(value, list):
        for entry in value:
            yield from _values_at(entry, path)
    elif (inner := column_of(value, path[0])) is not ABSENT:
        yield from _values_at(inner, path[1:])


def _items(value: Any, path: ColumnPath) -> list[str]:
    if isinstance(value, str):
        return _items_spelled_by(value, path) or [value]
    entries = value if isinstance(value, list) else [value]
    if any(isinstance(entry, dict) for entry in entries) and (isinstance(value, list) or not path):
        return _users_turns(value)
    if any(isinstance(entry, list) for entry in entries):
        return [item for entry in entries for item in _items(entry, path)]
    texts = [as_text(entry, f"`{'.'.join(path) or 'the row'}`") for entry in entries]
    if len(texts) == 1:
        return texts
    # These may be the lines of one text, or each a question.
    long_texts = _long_ones(texts)
    return long_texts if len(long_texts) == len(texts) else ["\n".join(texts), *long_texts]


def _items_spelled_by(text: str, path: ColumnPath) -> list[str]:
    """Returns the items of a CSV's cell that holds a list of messages or of strings, and none for any other text."""
    entries = spelled_data(text)
    if isinstance(entries, list) and all(isinstance(entry, str | dict) for entry in entries):
        with suppress(RowRejected):
            return _items(entries, path)
    return []


def _users_turns(conversation: Any) -> list[str]:
    """Returns the user's turns that say more than "Hi" or "Are you sure?", or if none does, the first."""
    turns = [turn.content for turn in dialects.to_conversation(conversation, _PLAIN).messages if turn.role == "user"]
    return _long_ones(turns) or turns[:1]


def _long_ones(texts: list[str]) -> list[str]:
    return [text for text, is_long in zip(texts, _are_long(texts), strict=True) if is_long]


def _are_long(texts: Sequence[str]) -> list[bool]:
    return (words_of(texts).lengths >= MIN_WORDS).tolist()


def _texts_inside(value: Any, path: ColumnPath = ()) -> Iterator[tuple[int, ColumnPath]]:
    """Yields the length of each text in a value, and the fields that lead to it."""
    if isinstance(value, str):
        yield len(value), path
    elif isinstance(value, list):
        for entry in value:
            yield from _texts_inside(entry, path)
    elif isinstance(value, dict):
        for key, inner in value.items():
            yield from _texts_inside(inner, (*path, str(key)))
