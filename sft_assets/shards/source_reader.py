"""Stored rows to what they say, with no tokenizer. Tokenizing and curating both read a source through this."""

from collections.abc import Iterable, Iterator
from typing import Any

import msgspec

from sft_assets.core.errors import ROW_ERRORS, RowRejected, as_rejection
from sft_assets.core.notes import UNUSED_COLUMN, Note
from sft_assets.kinds.base import RowKind
from sft_assets.recipe.source import SourceSpec
from sft_assets.rows.columns import kept_values
from sft_assets.rows.identity import NO_ID
from sft_assets.sources.raw import Shape
from sft_assets.sources.units import Blank


class Said(msgspec.Struct):
    """What a row says."""

    content: Any  # of the kind's own type, after the edits
    row_id: int = NO_ID
    prompt_hash: int = 0
    kept: tuple[bytes | None, ...] = ()  # beside `keep_columns`


class Lost(msgspec.Struct):
    """Why a row says nothing that can be used."""

    rejection: RowRejected
    row_id: int = NO_ID


def read_contents(items: Iterable[Any], kind: RowKind, spec: SourceSpec, shape: Shape) -> Iterator[tuple[int, Any]]:
    """Yields the number and the edited content of each of a unit's rows that can be read and that no rule leaves out.

    Numbers start at 1, as in the unit's shard. A row of which `transform` makes several comes once for each.
    """
    read = SourceReader(kind, spec, shape, identify=False).read
    for number, item in enumerate(items, 1):
        if item is not Blank:
            for result in read(item):
                if type(result) is Said:
                    yield number, result.content


class SourceReader:
    """Reads one source's stored rows. Without `identify` it takes nothing of a row but its content."""

    def __init__(self, kind: RowKind, spec: SourceSpec, shape: Shape, identify: bool = True) -> None:
        self._kind = kind
        self._rows = kind.reader(spec, shape)
        self._identify = identify
        self._keep_columns = spec.keep_columns
        self._used_columns = {name.strip().lower() for name in spec.keep_columns}

    def read(self, item: Any) -> list[Said | Lost]:
        """Returns what becomes of one of a unit's items, which is not `Blank`."""
        if isinstance(item, RowRejected):
            return [Lost(item)]
        try:
            return [self._said(item)]
        except ROW_ERRORS as error:
            return [Lost(as_rejection(error))]

    def answers(self, note: Note) -> bool:
        """Tells whether a note calls a column unused that one of the source's keys uses."""
        return note.topic == UNUSED_COLUMN.topic and note.subject.partition(".")[0] in self._used_columns

    def _said(self, row: Any) -> Said:
        content = self._rows.read(row)
        if not self._identify:
            return Said(content)
        said = Said(content, self._rows.identify(content))
        if self._kind.has_prompts:
            said.prompt_hash = self._kind.prompt_hash(content)
        if self._keep_columns:
            said.kept = kept_values(row, self._keep_columns)
        return said
