"""Files that can be read, but not into the rows that were meant: rows inside one object, or saved as text."""

import re
from typing import Any

from sft_assets.core.errors import UserError
from sft_assets.core.notes import Finding, Note
from sft_assets.recipe.source import SourceSpec
from sft_assets.sources.files import DataFile, suffix_of
from sft_assets.sources.readers import format_of

ENCODED_TWICE = Note(
    "encoded_twice",
    "each row is a string of JSON, and is trained as it stands",
    "dialect",
    "Save the rows with one `json.dumps`, not two. To train on the JSON as text, set `dialect: text`.",
    unit="source",
)
TABLE_AS_TEXT = Note(
    "table_as_text",
    "a text file looks like {subject}, and is trained as it stands",
    "format",
    "Set `format: {subject}` to read its rows, or `format: text` if that is meant.",
    unit="source",
)
ONE_OBJECT = Note(
    "one_object",
    "the file is one JSON object, and makes one document",
    "field",
    "If its rows are under `{subject}`, set `field: {subject}`. If not, name the text with `column`.",
    unit="source",
)
_JSON_ROWS = re.compile(r'\s*(\[\s*)?\{\s*"[^"\n]{1,100}"\s*:')
_HEADER = re.compile(r"(?i)(\w*[,;\t])*(text|messages|instruction|prompt|question|output|chosen)([,;\t]\w+)*\n")


def doubts_about_file(file: DataFile, spec: SourceSpec, rows: list[Any], is_only_file: bool) -> tuple[Finding, ...]:
    """Returns a finding if the first rows of a source of text or prompts suggest that its file was misread."""
    if spec.transform or spec.dialect == "text":
        return ()
    if are_encoded_twice(rows):
        return (Finding(ENCODED_TWICE),)
    if format_of(file, spec) == "text":
        table = None if spec.format else _format_of_text("\n".join(row["text"][:300] for row in rows[:2]))
        return (Finding(TABLE_AS_TEXT.about(table)),) if table else ()
    is_said = spec.column or spec.columns or spec.text_template or spec.kind == "prompts"
    if is_only_file and not is_said and _is_one_object(file, spec, rows) and (key := _key_of_rows(rows[0])):
        return (Finding(ONE_OBJECT.about(key)),)
    return ()


def are_encoded_twice(rows: list[Any]) -> bool:
    return bool(rows) and all(isinstance(row, str) and _JSON_ROWS.match(row) for row in rows)


def refuse_pandas_layout(file: DataFile, spec: SourceSpec, rows: list[Any]) -> None:
    """Raises `UserError` for a table that `to_json` wrote as one object: by column, by index or split."""
    if not _is_one_object(file, spec, rows):
        return
    table = rows[0]
    is_of_objects = all(isinstance(value, dict) for value in table.values())
    by_index = is_of_objects and _is_numbered(table)
    by_column = is_of_objects and bool(table) and all(map(_is_numbered, table.values()))
    if by_index or by_column or table.keys() - {"index"} == {"columns", "data"}:
        raise UserError(
            f"{file} is one JSON object, which holds a table as pandas writes it. "
            'Save it with `to_json(orient="records", lines=True)`.'
        )


def field_hint(file: DataFile, spec: SourceSpec, rows: list[Any]) -> str | None:
    """Returns the advice for a JSON file that is one object, if a list in it may be the rows."""
    key = _key_of_rows(rows[0]) if _is_one_object(file, spec, rows) else None
    return key and f"{file} is one JSON object. If its rows are under `{key}`, set `field: {key}`."


def _is_one_object(file: DataFile, spec: SourceSpec, rows: list[Any]) -> bool:
    is_json = not spec.field and spec.format != "jsonl" and suffix_of(file.name) == ".json"
    return is_json and len(rows) == 1 and isinstance(rows[0], dict)


def _key_of_rows(only_row: dict[str, Any]) -> str | None:
    """Returns the key of the longest list, where one of objects comes first, and one of numbers last."""
    lists = {key: value for key, value in only_row.items() if isinstance(value, list) and value}
    ranks = {key: (isinstance(own[0], dict), isinstance(own[0], str), len(own)) for key, own in lists.items()}
    return max(ranks, key=ranks.__getitem__, default=None)


def _is_numbered(entries: dict[str, Any]) -> bool:
    return bool(entries) and all(str(key).isdecimal() for key in entries)


def _format_of_text(start: str) -> str | None:
    if _JSON_ROWS.match(start):
        return "json"
    return "csv" if (header := _HEADER.match(start)) and re.search(r"[,;\t]", header[0]) else None
