"""Check what a reader has parsed before it becomes a batch. Parquet and JSON can hold far more than lists of ids."""

from collections.abc import Mapping

import numpy as np
import pyarrow as pa

from sft_assets.core.batch import Batch
from sft_assets.core.errors import Damaged
from sft_assets.core.ragged import Ragged

_LISTS = (pa.ListType, pa.LargeListType, pa.FixedSizeListType)


def integer_lists(columns: Mapping[str, pa.Array], name: str, where: str) -> Ragged:
    """Returns a column of lists of integers. Raises `Damaged` if it is missing, or holds anything else."""
    if name not in columns:
        raise Damaged(f"{where} has no column `{name}`.")
    column = columns[name]
    if not isinstance(column.type, _LISTS) or column.null_count or column.flatten().null_count:
        raise Damaged(f"{where}: `{name}` has nulls, or is not a column of lists.")
    item = column.type.value_type
    try:
        return Ragged.from_arrow(column.cast(pa.large_list(item if pa.types.is_integer(item) else pa.int32())))
    except pa.ArrowException as error:
        raise Damaged(f"{where}: `{name}` is not a column of lists of integers ({error}).") from None


def booleans(columns: Mapping[str, pa.Array], name: str, where: str) -> np.ndarray:
    if name not in columns or columns[name].type != pa.bool_() or columns[name].null_count:
        raise Damaged(f"{where}: `{name}` is missing, has nulls, or is not a column of booleans.")
    return columns[name].to_numpy(zero_copy_only=False)


def checked_batch(ids: Ragged, mask: Ragged | None, sequences: Ragged | None, where: str) -> Batch:
    """Returns the batch. Raises `Damaged` unless the mask and the sequences' lengths fit the ids."""
    if mask is not None and not np.array_equal(mask.offsets, ids.offsets):
        raise Damaged(f"{where}: a mask has another length than its ids.")
    if mask is not None and mask.values.dtype != np.uint8:
        if (mask.values < 0).any() or (mask.values > 255).any():  # as a byte, it might pass for 0 or 1
            raise Damaged(f"{where}: a mask is neither 0 nor 1.")
        mask = Ragged(mask.values.astype(np.uint8), mask.offsets)
    if sequences is not None:
        check_sequences(sequences, ids, where)
    return Batch(ids, None if mask is None else mask.values, sequences)


def check_sequences(sequences: Ragged, ids: Ragged, where: str) -> None:
    is_possible = (sequences.values >= 0) & (sequences.values <= len(ids.values))
    if not (is_possible.all() and np.array_equal(sequences.sums(), ids.lengths)):
        raise Damaged(f"{where}: the lengths of an example's sequences don't add up to its own.")
