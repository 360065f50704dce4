"""For `preview`: the first row that each of a source's rules acts on, before and after."""

import json
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from sft_assets.core.shortening import first_difference, shortened
from sft_assets.kinds.base import RowKind
from sft_assets.recipe.source import SourceSpec
from sft_assets.rows.rules.base import RuleFailed
from sft_assets.shards.source_reader import SourceReader, Step
from sft_assets.sources.files import DataFile
from sft_assets.sources.raw import RawSource
from sft_assets.sources.readers import read_first
from sft_assets.sources.units import Blank

_ROWS, _FILES = 1000, 50
_CHARACTERS, _BEFORE_THE_CHANGE, _MOST_LINES = 160, 40, 3
_Line = tuple[str, str]  # a column or a role, and its text


@dataclass(frozen=True)
class RuleExample:
    file: str
    row: int
    why: str  # it was left out; empty for an edit
    before: list[str]  # lines
    after: list[str]


def rule_examples(raw: RawSource, spec: SourceSpec, kind: RowKind) -> dict[str, list[RuleExample]]:
    """Returns, by rule, the first row that it leaves out and the first that it changes, among the first rows."""
    if not spec.rule_keys:
        return {}
    reader = SourceReader(kind, spec, raw.shape, identify=False)
    examples: dict[str, dict[bool, RuleExample]] = {}
    for file, number, item in _first_items(raw, spec):
        try:
            steps = [step for result in reader.read(item) for step in result.steps]
        except RuleFailed as failure:
            raise failure.in_file(f"{raw.key}: {file}", number) from None
        for step in steps:
            if step.outcome is None:
                continue
            why = step.outcome.left_out
            for name in step.rule.names if why else step.outcome.edits:
                if bool(why) not in examples.setdefault(name, {}):
                    examples[name][bool(why)] = RuleExample(file.name, number, why, *_before_and_after(step, kind))
    return {name: list(own.values()) for name, own in examples.items()}


def _first_items(raw: RawSource, spec: SourceSpec) -> Iterator[tuple[DataFile, int, Any]]:
    wanted = min(spec.limit or _ROWS, _ROWS)
    for file in raw.listing.files[:_FILES]:
        items = (item for unit in read_first(file, spec, raw.shape.column, wanted) for item in unit.items)
        for number, item in enumerate(items, 1):
            if item is not Blank:
                wanted -= 1
                yield file, number, item
        if not wanted:
            return


def _before_and_after(step: Step, kind: RowKind) -> tuple[list[str], list[str]]:
    """Returns the lines of a row that is left out, or those that an edit changed."""
    assert step.outcome is not None
    is_columns = isinstance(step.before, dict)
    before = _column_lines(step.before) if is_columns else list[_Line](kind.texts(step.before))
    if step.outcome.left_out:
        return _first_lines([step.outcome.culprit] if step.outcome.culprit else before, []), []
    if not is_columns:
        after = list[_Line](kind.texts(step.outcome.value))
    elif len(step.outcome.value) == 1:
        after = _column_lines(step.outcome.value[0])
    else:
        after = [(f"row {number}", _as_json(row)) for number, row in enumerate(step.outcome.value, 1)]
    removed = [line for line in before if line not in after]
    added = [line for line in after if line not in before]
    return _first_lines(removed, added), _first_lines(added, removed)


def _column_lines(row: dict[str, Any]) -> list[_Line]:
    return [(str(column), _as_json(value)) for column, value in row.items()]


def _as_json(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False, default=str, skipkeys=True)


def _first_lines(lines: list[_Line], others: list[_Line]) -> list[str]:
    """Returns the first lines, each cut to the stretch in which it starts to differ from the other side's."""
    shown = []
    for index, (name, text) in enumerate(lines[:_MOST_LINES]):
        other = others[index][1] if index < len(others) and others[index][0] == name else ""
        start = max(first_difference(text, other) - _BEFORE_THE_CHANGE, 0)
        shown.append(f"{name}: {shortened(text, _CHARACTERS, start)}".replace("\n", "↵"))
    return shown + [f"and {len(lines) - _MOST_LINES:,} more"] * (len(lines) > _MOST_LINES)
