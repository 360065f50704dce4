"""What a worker does for an untokenized output: read a unit again, and save a line for each example that is used."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import groupby
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
from xxhash import xxh3_64_intdigest

from sft_assets.core.errors import ROW_ERRORS, UserError
from sft_assets.core.json_types import MIXED, JsonType, merged, type_of
from sft_assets.kinds import kind_of
from sft_assets.kinds.json_rows import JsonStyle, Untokenizer, untokenizer_for
from sft_assets.mixing.row_columns import RowLines
from sft_assets.rows.dialects.fields import Row, as_json_text
from sft_assets.shards.shard import TokenShard
from sft_assets.shards.source_reader import NO_PART, Said, SourceReader
from sft_assets.sources.units import Blank, out_of_memory
from sft_assets.stages.reread import UnitTexts

_PLAIN_TURNS: JsonType = [{"role": "string", "content": "string"}]
_to_json = msgspec.json.Encoder(enc_hook=str).encode

_NOT_READ_BACK = "would be read back as something else, by a source with no other keys"
_PARTLY_TRAINED = "[trains|train] only a part of an answer, which `train_detail` says in a way that few trainers read"
_WITH_CONTEXT = "[has|have] `tools` or `chat_template_kwargs`, which verl doesn't read from a row"


@dataclass(frozen=True)
class RowTask:
    texts: UnitTexts
    source: str
    row_base: int
    shard: Path
    number: int  # of the shard, in the plan
    uses: np.ndarray  # [entries]: how often the plan has each
    style: JsonStyle
    lines: RowLines
    for_parquet: bool


@dataclass
class RowResult:
    size: int
    columns: dict[str, JsonType] = field(default_factory=dict)  # besides the origin and the kept ones
    digest: int = 0  # the sum of the lines' hashes, each as often as it is used
    warnings: Counter[str] = field(default_factory=Counter)
    first_places: dict[str, str] = field(default_factory=dict)  # of each warning


def save_rows(task: RowTask) -> RowResult:
    lines = _UnitLines(task)
    try:
        task.lines.save(task.number, len(task.uses), lines)
    except MemoryError:
        raise out_of_memory(task.texts.file) from None
    return lines.result


class _UnitLines:
    def __init__(self, task: RowTask) -> None:
        self._task = task
        self._untokenizer = untokenizer_for(task.texts.spec, task.texts.shape, task.style)
        self._kept_names = list(task.texts.spec.keep_columns)
        self.result = RowResult(task.texts.unit.size)

    def __iter__(self) -> Iterator[tuple[int, bytes]]:
        task, uses = self._task, self._task.uses.tolist()
        for entry, number, said, example in _used_examples(task, self._untokenizer):
            row, origin = self._untokenizer.to_row(example), task.row_base + number
            try:
                warnings = (
                    self._for_parquet(row) if task.for_parquet else self._for_messages(row, said, example, origin)
                )
                line = _to_json(row) + b"\n"
            except ROW_ERRORS as error:  # in a field that the template doesn't write, or tokenizing would have met it
                raise UserError(
                    f"{task.texts.file}, row {origin}, can't be written as JSON ({error}). Mend it, or leave it out."
                ) from None
            for warning in warnings:
                self.result.warnings[warning] += uses[entry]
                self.result.first_places.setdefault(warning, f"{task.source}, {task.texts.file.name}, row {origin}")
            self.result.digest += uses[entry] * xxh3_64_intdigest(line)
            yield entry, line

    def _for_messages(self, row: Row, said: Said, example: Any, origin: int) -> list[str]:
        """Adds a row's origin and kept columns to it, and returns its warnings."""
        is_plain = not self._kept_names
        for name, value in row.items():
            kind = _loose_type(value)
            self._note_type(name, kind)
            is_plain = is_plain and (kind is _PLAIN_TURNS or name in ("text", "label"))
        warnings = []
        if not is_plain and any("train_detail" in turn for turn in row.get("messages", ())):
            warnings.append(_PARTLY_TRAINED)
        row |= {"source": self._task.source, "file": self._task.texts.file.name, "row": origin}
        for name, value in zip(self._kept_names, said.kept, strict=True):
            row.setdefault(name, value and msgspec.json.decode(value))  # the stage refuses a name that is taken
        if not (is_plain or self._untokenizer.reads_back(row, example)):
            warnings.append(_NOT_READ_BACK)
        return warnings

    def _for_parquet(self, row: Row) -> list[str]:
        """Makes JSON text of what has no fixed keys, which a struct would fill with nulls. Returns its warnings."""
        context = row.keys() - {"prompt"}
        for name in context:
            row[name] = as_json_text(row[name])
        for turn in row["prompt"] if isinstance(row["prompt"], list) else ():
            for call in turn.get("tool_calls", ()):
                call["function"]["arguments"] = as_json_text(call["function"]["arguments"])
        for name, value in row.items():
            kind = _loose_type(value)
            self._note_type(name, kind if kind is _PLAIN_TURNS else type_of(msgspec.to_builtins(value, enc_hook=str)))
        return [_WITH_CONTEXT] if context else []

    def _note_type(self, name: str, kind: JsonType) -> None:
        columns = self.result.columns
        if columns.get(name) is not kind:
            columns[name] = merged(columns.get(name), kind)


def _loose_type(value: Any) -> JsonType:
    """Returns a column's type, in which only messages of a role and a content are objects with fixed keys."""
    if type(value) is list:
        is_plain = all(len(turn) == 2 and "role" in turn and "content" in turn for turn in value)
        return _PLAIN_TURNS if is_plain else [MIXED]
    return MIXED if type(value) is dict else type_of(value)


def _used_examples(task: RowTask, untokenizer: Untokenizer) -> Iterator[tuple[int, int, Said, Any]]:
    """Yields each used entry of the shard with the number of its row, what that row says, and the entry's content."""
    texts, shard = task.texts, TokenShard.open(task.shard)
    assert shard.row_ids is not None, "shards without row ids are tokenized again"
    rows, row_ids, uses = shard.rows.tolist(), shard.row_ids.tolist(), task.uses.tolist()
    parts = [NO_PART] * len(rows) if shard.parts is None else shard.parts.tolist()
    read = SourceReader(kind_of(texts.shape), texts.spec, texts.shape).read
    items = enumerate(texts.items(int(shard.rows[task.uses > 0].max())), 1)

    last_read, results = 0, []
    for (number, part), group in groupby(range(len(rows)), lambda entry: (rows[entry], parts[entry])):
        entries = list(group)
        if not any(map(uses.__getitem__, entries)):
            continue
        if number != last_read:
            item = next((item for position, item in items if position == number), Blank)
            results = [] if item is Blank else read(item)
            last_read = number
        said = next((own for own in results if type(own) is Said and own.part == part), None)
        if said is None or said.row_id != row_ids[entries[0]]:
            raise _reads_differently(task, number)
        try:
            examples = untokenizer.examples(said.content, len(entries))
        except ROW_ERRORS:
            raise _reads_differently(task, number) from None
        if len(examples) != len(entries):
            raise _reads_differently(task, number)
        for entry, example in zip(entries, examples, strict=True):
            if uses[entry]:
                yield entry, number, said, example
    next(items, None)  # its end checks that the file has not changed


def _reads_differently(task: RowTask, number: int) -> UserError:
    return UserError(
        f"{task.texts.file}, row {task.row_base + number}, is not what it was when it was tokenized, so it can't be "
        "written untokenized. A `transform` must make the same of a row every time."
    )
