"""FREQSFT1: `X.bin` of right-padded int32 rows, and `X.mask.bin` of uint8 rows."""

import struct
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

import numpy as np

from sft_assets.core.array_files import map_array, size_of, write_at
from sft_assets.core.batch import Batch
from sft_assets.core.dataset_rules import Rules
from sft_assets.core.errors import Damaged
from sft_assets.core.ragged import Ragged
from sft_assets.formats.base import BaseReader, BaseWriter
from sft_assets.published.example_index import ExampleIndex

MAGIC = b"FREQSFT1"
_HEADER = struct.Struct("<8sIQIII16x")
HEADER_BYTES = _HEADER.size
_BLOCK_CELLS = 1 << 18  # padded rows are built a block at a time


class Header(NamedTuple):
    examples: int
    row_length: int
    vocab_size: int
    pad_id: int

    def pack(self) -> bytes:
        return _HEADER.pack(MAGIC, 1, *self)

    @property
    def of_mask(self) -> "Header":
        return self._replace(vocab_size=0, pad_id=0)

    @classmethod
    def read(cls, path: Path, cell_bytes: int) -> "Header":
        size = size_of(path)
        with path.open("rb") as file:
            data = file.read(HEADER_BYTES)
        if len(data) < HEADER_BYTES or not data.startswith(MAGIC):
            raise Damaged(f"{path} doesn't start with a FREQSFT1 header.")
        _, version, *fields = _HEADER.unpack(data)
        header = cls(*fields)
        if version != 1 or not header.row_length:
            raise Damaged(f"{path} has version {version} and row length {header.row_length}; expected 1 and above 0.")
        expected = HEADER_BYTES + header.examples * header.row_length * cell_bytes
        if size != expected:
            raise Damaged(
                f"{path} has {size:,} bytes, but {header.examples:,} rows of {header.row_length:,} need {expected:,}."
            )
        return header


def paths(folder: Path, stem: str) -> tuple[Path, Path]:
    return folder / f"{stem}.bin", folder / f"{stem}.mask.bin"


def header_for(rules: Rules, examples: int) -> Header:
    return Header(examples, rules.row_length or 0, rules.vocab_size, rules.pad_id)


def create(folder: Path, stem: str, header: Header) -> None:
    ids, mask = paths(folder, stem)
    ids.write_bytes(header.pack())
    mask.write_bytes(header.of_mask.pack())


class Writer(BaseWriter):
    @staticmethod
    def estimate_bytes(rules: Rules, examples: float, tokens: float) -> float:
        return 5 * examples * (rules.row_length or 0)

    def begin(self) -> None:
        create(self.folder, self.split.name, header_for(self.rules, len(self.split)))

    def write(self, number: int, examples: range) -> None:
        ids_path, mask_path = paths(self.folder, self.split.name)
        width = self.rules.row_length or 0
        step = max(_BLOCK_CELLS // width, 1)
        ids = np.empty((step, width), "<i4")
        mask = np.empty((step, width), np.uint8)
        for start in examples[::step]:
            batch = self.split.batch(start, min(start + step, examples.stop))
            ids.fill(self.rules.pad_id)
            mask.fill(0)
            values = batch.ids.values
            trained = batch.full_mask
            for row, (first, last) in enumerate(pairwise(batch.ids.offsets.tolist())):
                ids[row, : last - first] = values[first:last]
                mask[row, : last - first] = trained[first:last]
            write_at(ids_path, HEADER_BYTES + start * width * 4, ids[: len(batch.ids)])
            write_at(mask_path, HEADER_BYTES + start * width, mask[: len(batch.ids)])


class Reader(BaseReader):
    def __init__(self, folder: Path, split: str, index: ExampleIndex | None) -> None:
        self._path, mask_path = paths(folder, split)
        self._index = index
        self.header = Header.read(self._path, 4)
        self.vocab_size = self.header.vocab_size
        shape = self.header[:2]
        mask_shape = Header.read(mask_path, 1)[:2]
        if mask_shape != shape:
            raise Damaged(f"{mask_path} has rows {mask_shape}, but {self._path.name} has {shape}.")
        self.ids = map_array(self._path, "<i4", HEADER_BYTES).reshape(shape)
        self.mask = map_array(mask_path, np.uint8, HEADER_BYTES).reshape(shape)

    def __len__(self) -> int:
        return self.header.examples

    def read(self, start: int, stop: int) -> Batch:
        ids = self.ids[start:stop]
        mask = self.mask[start:stop]
        if self._index:
            lengths = np.diff(self._index.token_offsets[start : stop + 1])
        else:
            lengths = _guess_lengths(ids, mask, self.header.pad_id)
        batch = Batch(_unpadded(ids, lengths), _unpadded(mask, lengths).values)
        if not _has_clean_padding(ids, mask, batch, self.header.pad_id):
            raise Damaged(f"{self._path}: an example from {start} to {stop - 1} has tokens or a mask in its padding.")
        return batch


def _guess_lengths(ids: np.ndarray, mask: np.ndarray, pad_id: int) -> np.ndarray:
    """Returns each row's length up to its last cell that can't be padding."""
    # [rows, width] -> [rows]
    is_token = (ids != pad_id) | (mask != 0)
    padding = is_token[:, ::-1].argmax(axis=1)
    return np.where(is_token.any(axis=1), ids.shape[1] - padding, 0)


def _unpadded(rows: np.ndarray, lengths: np.ndarray) -> Ragged:
    return Ragged.from_rows([row[:length] for row, length in zip(rows, lengths.tolist(), strict=True)], rows.dtype)


def _has_clean_padding(ids: np.ndarray, mask: np.ndarray, unpadded: Batch, pad_id: int) -> bool:
    """Returns whether the padded rows hold no more tokens and mask than the examples that were cut from them."""
    # `ids` and `mask` are [rows, width]. Comparing 64 rows at a time keeps the temporary array small.
    tokens_in_rows = sum(np.count_nonzero(ids[first : first + 64] != pad_id) for first in range(0, len(ids), 64))
    in_rows = tokens_in_rows + np.count_nonzero(mask)
    in_examples = np.count_nonzero(unpadded.ids.values != pad_id) + np.count_nonzero(unpadded.full_mask)
    return bool(in_rows == in_examples)
