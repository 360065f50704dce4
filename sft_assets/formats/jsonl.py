"""JSON Lines: `{"token_ids": [1, 2], "source": "key"}`, with `loss_mask` for chat and `seq_lengths` if packed."""

import json
from functools import cache
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.json

from sft_assets.core.array_files import map_array
from sft_assets.core.batch import Batch
from sft_assets.core.dataset_rules import Rules
from sft_assets.core.errors import Damaged
from sft_assets.core.ragged import Ragged
from sft_assets.formats.base import BaseReader, JoinedWriter
from sft_assets.formats.integer_lists import checked_batch, integer_lists
from sft_assets.published.example_index import ExampleIndex

_SCAN_BYTES = 1 << 24


class Writer(JoinedWriter):
    @staticmethod
    def estimate_bytes(rules: Rules, examples: float, tokens: float) -> float:
        return tokens * (8.7 if rules.masked else 5.7)

    def write(self, number: int, examples: range) -> None:
        with self.part_path(number).open("wb") as file:
            for part, batch in self.split.batches(examples):
                fields = ['{"token_ids": [', _joined(batch.ids, self.rules.vocab_size)]
                if batch.mask is not None:
                    fields += ['], "loss_mask": [', _joined(Ragged(batch.mask, batch.ids.offsets), 2)]
                if batch.sequences is not None:
                    fields += ['], "seq_lengths": [', _joined(batch.sequences, int(self.rules.max_length or 0) + 1)]
                lines = pc.binary_join_element_wise(*fields, '], "source": ', self._sources(part), "}\n", "")
                file.write(_concatenated(lines))

    def _sources(self, examples: range) -> pa.Array:
        """Returns each example's source as a JSON string. A pack from several names them all, with commas between."""
        index = self.split.index
        pieces = index.pieces_of(examples.start, examples.stop)
        names = []
        for example in range(len(pieces)):
            sources = dict.fromkeys(index.files[file][0] for file in pieces[example]["file"].tolist())
            names.append(json.dumps(",".join(sources)))
        return pa.array(names)


@cache
def _numerals(count: int) -> pa.Array:
    return pa.array(np.arange(count)).cast(pa.string())


def _joined(rows: Ragged, below: int) -> pa.Array:
    """Formats rows of integers under `below`, without leaving Arrow: [[1, 2], [3]] -> ["1, 2", "3"]."""
    numerals = _numerals(below).take(rows.values)
    return pc.binary_join(pa.ListArray.from_arrays(rows.offsets.astype(np.int32), numerals), ", ")


def _concatenated(strings: pa.Array) -> pa.Buffer:
    """Returns the strings back to back, as Arrow already stores them."""
    _, offsets, text = strings.buffers()
    return text[: np.frombuffer(offsets, np.int32)[len(strings)]]


class Reader(BaseReader):
    def __init__(self, folder: Path, split: str, index: ExampleIndex | None) -> None:
        self._path = folder / f"{split}.jsonl"
        self._text = map_array(self._path, np.uint8)
        blocks = range(0, len(self._text), _SCAN_BYTES)
        ends = [np.flatnonzero(self._text[start : start + _SCAN_BYTES] == ord("\n")) + start + 1 for start in blocks]
        self._lines = np.concatenate([[0], *ends])
        if self._lines[-1] != len(self._text):
            raise Damaged(f"{self._path} ends in the middle of line {len(self._lines)}.")

    def __len__(self) -> int:
        return len(self._lines) - 1

    def read(self, start: int, stop: int) -> Batch:
        text = self._text[self._lines[start] : self._lines[stop]]
        options = pyarrow.json.ReadOptions(use_threads=False, block_size=len(text) + 1)
        where = f"{self._path}: lines {start + 1} to {stop}"
        try:
            table = pyarrow.json.read_json(pa.BufferReader(pa.py_buffer(text)), options)
            names = [name for name in table.column_names if name in ("token_ids", "loss_mask", "seq_lengths")]
            columns = {name: table[name].combine_chunks().cast(pa.list_(pa.int32())) for name in names}
        except (pa.ArrowException, UnicodeDecodeError) as error:
            raise Damaged(f"{where} are not all rows of `token_ids` ({error}).") from None
        if len(table) != stop - start or "token_ids" not in columns:
            raise Damaged(f"{where} are not all rows of `token_ids`.")
        lists = {name: integer_lists(columns, name, where) for name in columns}
        return checked_batch(lists["token_ids"], lists.get("loss_mask"), lists.get("seq_lengths"), where)
