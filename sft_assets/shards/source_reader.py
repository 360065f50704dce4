"""Stored rows to what they say, with no tokenizer. Tokenizing and curating both read a source through this."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import msgspec

from sft_assets.core.errors import ROW_ERRORS, RowRejected, as_rejection
from sft_assets.kinds.base import RowKind
from sft_assets.kinds.row_steps import RowSteps
from sft_assets.recipe.source import SourceSpec
from sft_assets.rows.columns import as_columns
from sft_assets.rows.documents import DocumentReader
from sft_assets.rows.identity import NO_ID, text_ids
from sft_assets.rows.rules.base import Outcome, Rule
from sft_assets.sources.raw import Shape
from sft_assets.sources.units import Batch, Blank, TextBatch

NO_PART = 2**32 - 1
_PLAIN_ROWS = frozenset({dict, list, str})


class Step(msgspec.Struct, frozen=True):
    """One rule's look at a row."""

    rule: Rule
    before: Any  # the row's columns, or its content
    outcome: Outcome | None  # None if the rule left it alone


class Said(msgspec.Struct, gc=False):
    """What a row says."""

    content: Any  # of the kind's own type, after the edits
    row_id: int = NO_ID
    prompt_hash: int = 0
    kept: tuple[bytes | None, ...] = ()  # beside `keep_columns`
    steps: Sequence[Step] = ()
    part: int = NO_PART  # its place among those that `read_contents` yields for one stored row


class Lost(msgspec.Struct):
    """Why a row says nothing that can be used."""

    rejection: RowRejected
    row_id: int = NO_ID
    steps: Sequence[Step] = ()

    @property
    def filter(self) -> str | None:
        """The name of the rule that left the row out, if one did."""
        return self.steps[-1].rule.names[0] if self.rejection.reason == "filtered" else None


class SaidBatch(msgspec.Struct):
    """What a batch of rows says, as a list for each field of `Said`. One that is of no use may be empty."""

    numbers: list[int]  # of each one's stored row
    contents: Sequence[Any]  # or, of a `TextBatch`, its texts
    row_ids: list[int]
    prompt_hashes: list[int] = []
    kept: list[tuple[bytes | None, ...]] = []
    parts: list[int] = []

    @classmethod
    def of(cls, numbers: list[int], said: list[Said]) -> "SaidBatch":
        return cls(
            numbers,
            [own.content for own in said],
            [own.row_id for own in said],
            [own.prompt_hash for own in said],
            [own.kept for own in said],
            [own.part for own in said],
        )


def read_contents(items: Iterable[Any], kind: RowKind, spec: SourceSpec, shape: Shape) -> Iterator[tuple[int, Any]]:
    """Yields the number and the edited content of each of a unit's rows that no rule and not every tokenizer rejects.

    Numbers start at 1, as in the unit's shard. A row of which `transform` makes several comes once for each, in the
    order of the shard's `parts`.
    """
    # Rules can make a text that has no id, such as half of a surrogate pair, and tokenizing rejects that.
    read = SourceReader(kind, spec, shape, identify=bool(spec.rule_keys)).read
    for number, item in enumerate(items, 1):
        if item is not Blank:
            for result in read(item):
                if type(result) is Said and kind.has_something_to_train(result.content):
                    yield number, result.content


class SourceReader:
    """Reads one source's stored rows, and applies its rules. Without `identify` it hashes nothing."""

    def __init__(self, kind: RowKind, spec: SourceSpec, shape: Shape, identify: bool = True) -> None:
        self._kind = kind
        self._rows = kind.reader(spec, shape)
        self._identify = identify
        self._keep_columns = spec.keep_columns
        self._row_steps = RowSteps(spec)
        self._content_rules = kind.content_rules(spec)
        self.has_rules = bool(spec.rule_keys)
        self.columns = self._row_steps.columns

    @property
    def text_column(self) -> str | None:
        """The column whose text is all that is needed of a row, if there is one."""
        is_plain = not (self.has_rules or self._keep_columns)
        return self._rows.only_column if is_plain and isinstance(self._rows, DocumentReader) else None

    def read(self, item: Any) -> list[Said | Lost]:
        """Returns what becomes of an item of a unit that is not `Blank`: one result, unless `transform` makes more."""
        if isinstance(item, RowRejected):
            return [Lost(item)]
        try:
            return self._read_by_rules(item) if self.has_rules else [self._said(item, item)]
        except ROW_ERRORS as error:
            return [Lost(as_rejection(error))]

    def read_all(self, items: Batch, first_number: int) -> SaidBatch | None:
        """Reads a batch in one go, as `read` would. Returns None if there are rules, or a row that needs accounting."""
        numbers = list(range(first_number, first_number + len(items)))
        if isinstance(items, TextBatch):
            return SaidBatch(numbers, items.texts, text_ids(items.texts.encoded))
        if self.has_rules or not _PLAIN_ROWS.issuperset(map(type, items)):
            return None
        try:
            contents = list(map(self._rows.read, items))
            return SaidBatch(
                numbers,
                contents,
                list(map(self._rows.identify, contents)),
                list(map(self._kind.prompt_hash, contents)) if self._kind.has_prompts else [],
                list(map(self._row_steps.kept.values, items)) if self._keep_columns else [],
            )
        except ROW_ERRORS:
            return None

    def _said(self, row: Any, columns: Any) -> Said:
        content = self._rows.read(row)
        if not self._identify:
            return Said(content)
        said = Said(content, self._rows.identify(content))
        if self._kind.has_prompts:
            said.prompt_hash = self._kind.prompt_hash(content)
        if self._keep_columns:
            said.kept = self._row_steps.kept.values(columns)
        return said

    def _read_by_rules(self, row: Any) -> list[Said | Lost]:
        transform = self._row_steps.transform
        if transform is None:
            return [self._follow_rules(row, [])]
        steps: list[Step] = []
        try:
            rows = _apply([transform], as_columns(row), steps)
        except RowRejected as rejection:
            return [Lost(as_rejection(rejection), steps=steps)]
        results = [self._follow_rules(own, steps.copy()) for own in rows]
        said = [own for own in results if isinstance(own, Said) and self._kind.has_something_to_train(own.content)]
        for part, own in enumerate(said):
            own.part = part
        return results

    def _follow_rules(self, row: Any, steps: list[Step]) -> Said | Lost:
        row_id = NO_ID
        try:
            columns = as_columns(row)
            ruled = _apply(self._row_steps.rules, columns, steps)
            said = self._said(row if ruled is columns else ruled, columns)
            row_id = said.row_id
            said.content = _apply(self._content_rules, said.content, steps)
        except ROW_ERRORS as error:
            return Lost(as_rejection(error), row_id, steps)
        said.steps = steps
        return said


def _apply(rules: list[Rule], value: Any, steps: list[Step]) -> Any:
    """Returns a value after the rules, and adds a step for each. Raises `RowRejected` if one leaves it out."""
    for rule in rules:
        outcome = rule.apply(value)
        steps.append(Step(rule, value, outcome))
        if outcome is not None:
            if outcome.left_out:
                raise RowRejected("filtered", outcome.left_out)
            value = outcome.value
    return value
