"""Lines of JSON as an Arrow table, where that is beyond doubt what parsing them one by one would give.

Arrow's parser is the quicker and the laxer. So it is held to the fields and types of one row, with nothing skipped or
inferred, and each thing that it alone would let through is looked for.
"""

from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.json

from sft_assets.core.ragged import offsets_of
from sft_assets.sources import units

_DEEPEST = 8
_MOST_FIELDS = 64  # of one object
_TYPES = {str: pa.string(), int: pa.int64(), float: pa.float64(), bool: pa.bool_(), type(None): pa.null()}


class _Doubt(Exception):
    pass


def table_like(row: dict[str, Any], lines: list[bytes]) -> pa.RecordBatch | None:
    """Returns a row for each line, or None unless each is a sound object with no other fields or types than `row`'s."""
    data = b"".join(lines)
    if b"\0" in data or not _is_an_object_a_line(data, lines):  # a parser in C may take a NUL for the end
        return None
    try:
        table = pyarrow.json.read_json(
            pa.BufferReader(data),
            pyarrow.json.ReadOptions(use_threads=False, block_size=len(data) + 1),
            pyarrow.json.ParseOptions(pa.schema(_type_of(row, _DEEPEST)), unexpected_field_behavior="error"),
        )
        table.validate(full=True)  # that strings are UTF-8, with no half of a surrogate pair
    except (_Doubt, pa.ArrowException, UnicodeError):
        return None
    batch = table.to_batches()[0]
    return batch if len(batch) == len(table) == len(lines) and all(map(_is_finite, batch.columns)) else None


def _is_an_object_a_line(data: bytes, lines: list[bytes]) -> bool:
    """Tells whether each line runs from `{` to `}`. No valid JSON has `}` before `{`, so no object then spans lines."""
    lengths = np.fromiter(map(len, lines), np.int64, len(lines))
    if lengths.min() <= len(b"{}\r\n") or lengths.max() > units.MAX_ROW_BYTES:
        return False
    codes, bounds = np.frombuffer(data, np.uint8), offsets_of(lengths)
    lasts = bounds[1:] - 1
    for ending in b"\n\r":
        lasts -= codes[lasts] == ending
    return bool((codes[bounds[:-1]] == ord("{")).all() and (codes[lasts] == ord("}")).all())


def _type_of(value: Any, levels: int) -> pa.DataType:
    if type(value) in _TYPES:
        return _TYPES[type(value)]
    if levels and type(value) is list:
        return pa.list_(_type_of(value[0] if value else None, levels - 1))
    if levels and len(value) <= _MOST_FIELDS:
        return pa.struct({name: _type_of(own, levels - 1) for name, own in value.items()})
    raise _Doubt


def _is_finite(array: pa.Array) -> bool:
    """Tells whether all its numbers are. Arrow has spellings of the others, such as `Inf`, that are not JSON."""
    if pa.types.is_struct(array.type):
        return all(map(_is_finite, array.flatten()))
    if pa.types.is_list(array.type):
        return _is_finite(array.values)
    return not pa.types.is_floating(array.type) or bool(np.isfinite(np.from_dlpack(array.drop_null())).all())
