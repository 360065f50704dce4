"""A folder as Hugging Face's `save_to_disk` makes it: for each split, Arrow streams and two files of JSON."""

import json
import os
from collections.abc import Iterable
from pathlib import Path

import numpy as np
import pyarrow as pa

from sft_assets.core.array_files import map_array, size_of
from sft_assets.core.errors import Damaged
from sft_assets.core.ragged import offsets_of, owners_at
from sft_assets.core.system_errors import raise_if_system_error
from sft_assets.formats.base import examples_in

_FOLDERS = {"val": "validation"}


def split_folder(folder: Path, split: str) -> Path:
    return folder / _FOLDERS.get(split, split)


def _shard_name(number: int) -> str:
    return f"data-{number:05d}.arrow"


def write_shard(folder: Path, number: int, batches: Iterable[pa.RecordBatch]) -> None:
    batches = iter(batches)
    first = next(batches)
    with (folder / _shard_name(number)).open("wb") as file, pa.ipc.new_stream(file, first.schema) as stream:
        stream.write_batch(first)
        for batch in batches:
            stream.write_batch(batch)


def describe_split(folder: Path, shards: int) -> None:
    """Writes the JSON that makes a split's shards a dataset, and lists the split in the folder above."""
    (folder / "state.json").write_text(_state(shards))
    # With no features given, each version of `datasets` takes them from the Arrow schema. They spell them differently.
    (folder / "dataset_info.json").write_text("{}\n")
    splits = sorted(path.name for path in folder.parent.glob("*/"))
    (folder.parent / "dataset_dict.json").write_text(json.dumps({"splits": splits}) + "\n")


def _state(shards: int) -> str:
    state: dict[str, object] = {
        "_data_files": [{"filename": _shard_name(number)} for number in range(shards)],
        "_fingerprint": None,  # `datasets` then makes one from the files
        "_format_columns": None,
        "_format_kwargs": {},
        "_format_type": None,
        "_output_all_columns": False,
        "_split": None,
    }
    return json.dumps(state, indent=2) + "\n"


class SavedSplit:
    """The rows of a split's shards as one sequence, memory-mapped."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        shards = max(len(list(folder.glob("data-*.arrow"))), 1)  # with none, opening the first says that it is missing
        self._batches = [batch for number in range(shards) for batch in _map_batches(folder / _shard_name(number))]
        if map_array(folder / "state.json", np.uint8).tobytes() != _state(shards).encode():
            raise Damaged(f"{folder / 'state.json'} doesn't describe the shards beside it.")
        if not self._batches or any(batch.schema != self._batches[0].schema for batch in self._batches):
            raise Damaged(f"{folder} has no rows, or its shards don't all have the same columns.")
        self.metadata: dict[bytes, bytes] = self._batches[0].schema.metadata or {}
        self._starts = offsets_of([len(batch) for batch in self._batches])

    def __len__(self) -> int:
        return int(self._starts[-1])

    def read(self, start: int, stop: int) -> dict[str, pa.Array]:
        first, last = owners_at(self._starts, [start, stop - 1])
        try:
            batches = pa.Table.from_batches(self._batches[first : last + 1])
            table = batches.slice(start - self._starts[first], stop - start)
            table.validate(full=True)  # Arrow would follow a damaged offset out of the file
            return {
                name: column.combine_chunks() for name, column in zip(table.column_names, table.columns, strict=True)
            }
        except pa.ArrowException as error:
            raise Damaged(f"{examples_in(self._folder, start, stop)}, can't be read: {error}") from None


def _map_batches(path: Path) -> list[pa.RecordBatch]:
    size_of(path)  # which says so if it is missing
    try:
        with pa.memory_map(os.fsencode(path)) as file:
            batches = list(pa.ipc.open_stream(file.read_buffer()))
        for batch in batches:
            batch.validate()
            batch.schema.names  # noqa: B018  # a damaged name is not UTF-8
    except (pa.ArrowException, OSError, UnicodeDecodeError) as error:
        raise_if_system_error(error, path)
        raise Damaged(f"{path} can't be read as Arrow: {error}") from None
    return batches
