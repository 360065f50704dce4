"""Megatron's MMIDIDX: a sequence for each example. A mask and pack boundaries are further pairs."""

from collections import Counter
from pathlib import Path

import numpy as np

from sft_assets.core.array_files import write_at
from sft_assets.core.batch import Batch
from sft_assets.core.dataset_rules import Rules
from sft_assets.core.errors import Damaged
from sft_assets.core.ragged import Ragged, in_blocks, offsets_of
from sft_assets.formats.base import BaseReader, BaseWriter, examples_in
from sft_assets.formats.integer_lists import check_sequences
from sft_assets.formats.mmididx import Pair, write_index
from sft_assets.published.example_index import ExampleIndex

UINT16_BELOW = 65_500
_CHUNK_WARNING = (
    "[is a chunk|are chunks]. Megatron's GPTDataset joins and cuts documents for itself, so it would splice unrelated "
    "chunks with no EOS between them. For that trainer, remove `chunk`"
)
_INDEX_BYTES = 20  # of each sequence


def _id_dtype(rules: Rules) -> np.dtype:
    """Returns uint16 where the ids fit, as Megatron does. Chat is always int32, which Nemotron's SFT tools assume."""
    return np.dtype("<u2" if rules.vocab_size < UINT16_BELOW and not rules.masked else "<i4")


class Writer(BaseWriter):
    @staticmethod
    def estimate_bytes(rules: Rules, examples: float, tokens: float) -> float:
        mask_bytes = 1 if rules.masked else 0
        return tokens * (_id_dtype(rules).itemsize + mask_bytes) + examples * _INDEX_BYTES * (1 + mask_bytes)

    @property
    def dtype(self) -> np.dtype:
        return _id_dtype(self.rules)

    def path(self, suffix: str) -> Path:
        return self.folder / f"{self.split.name}.{suffix}"

    def write_index(self, offsets: np.ndarray, documents: np.ndarray | None = None) -> None:
        write_index(self.path("idx"), offsets, self.dtype, documents)

    def begin(self) -> None:
        index = self.split.index
        if self.rules.sentences:  # a sequence for each sentence, and a document for each example
            self.write_index(offsets_of(index.segments["length"]), index.starts["segment"])
        else:
            self.write_index(index.token_offsets)
        self.path("bin").touch()
        if self.rules.masked:
            write_index(self.path("mask.idx"), index.token_offsets, np.uint8)
            self.path("mask.bin").touch()
        if self.rules.packed:
            write_index(self.path("seq_lengths.idx"), index.starts["piece"], "<i4")
            with self.path("seq_lengths.bin").open("wb") as file:
                for part in in_blocks(len(index.pieces)):
                    file.write(index.pieces["length"][part].astype("<i4").data)

    def write(self, number: int, examples: range) -> Counter[str]:
        for part, batch in self.split.batches(examples):
            offset = int(self.split.index.token_offsets[part.start])
            write_at(self.path("bin"), offset * self.dtype.itemsize, batch.ids.values.astype(self.dtype, copy=False))
            if batch.mask is not None:
                write_at(self.path("mask.bin"), offset, batch.mask)
        return Counter({_CHUNK_WARNING: len(examples)} if self.rules.chunk else {})


class Reader(BaseReader):
    def __init__(self, folder: Path, split: str, index: ExampleIndex | None) -> None:
        self.ids = Pair(folder / split)
        self.mask = self._optional_pair(folder, split, "mask")
        self.sequences = self._optional_pair(folder, split, "seq_lengths")
        # Where text was split into sentences, an example is a document of several sequences.
        documents = len(self.ids.documents) - 1
        self._by_document = index is not None and len(index) == documents and len(index) != len(self.ids)

    def __len__(self) -> int:
        return len(self.ids.documents) - 1 if self._by_document else len(self.ids)

    def read(self, start: int, stop: int) -> Batch:
        if self._by_document:
            firsts = self.ids.documents[start : stop + 1]
            if firsts[0] < 0 or firsts[-1] > len(self.ids) or (firsts[1:] <= firsts[:-1]).any():
                raise Damaged(f"{self.ids.index_path}: the document index doesn't rise from 0 to {len(self.ids):,}.")
            sentences = self.ids.read(firsts[0], firsts[-1])
            return Batch(Ragged(sentences.values, sentences.offsets[firsts - firsts[0]]))
        ids = self.ids.read(start, stop)
        mask = None if self.mask is None else _read_mask(self.mask, ids, start, stop)
        if self.sequences is None:
            return Batch(ids, mask)
        sequences = self.sequences.read(start, stop)
        check_sequences(sequences, ids, examples_in(self.sequences.data_path, start, stop))
        return Batch(ids, mask, sequences)

    def _optional_pair(self, folder: Path, split: str, name: str) -> Pair | None:
        prefix = folder / f"{split}.{name}"
        if not Path(f"{prefix}.idx").exists() and not Path(f"{prefix}.bin").exists():
            return None
        pair = Pair(prefix)
        if len(pair) != len(self.ids):
            raise Damaged(f"{pair.index_path} has {len(pair):,} sequences, but {split}.idx has {len(self.ids):,}.")
        return pair


def _read_mask(pair: Pair, ids: Ragged, start: int, stop: int) -> np.ndarray:
    masks = pair.read(start, stop)
    if not np.array_equal(masks.offsets, ids.offsets):
        example = start + (masks.lengths != ids.lengths).argmax()
        raise Damaged(f"{pair.index_path}: the mask of sequence {example} has another length than its ids.")
    return masks.values
