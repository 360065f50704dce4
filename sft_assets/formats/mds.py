"""MosaicML shards as llm-foundry reads them: `tokens` for text, and `turns` for whatever has a mask.

A turn is a stretch of context and the trained stretch after it. That leaves no place for two things. One is a pack's
boundaries, so each conversation is a sample. The other is what follows the last trained token, such as ChatML's
newline. No loss depends on it, and it is kept in a shard of its own, which the index doesn't list.
"""

from collections import Counter
from collections.abc import Iterable
from pathlib import Path
from typing import Annotated

import msgspec
import numpy as np

from sft_assets.core.batch import Batch, cut_by_tokens
from sft_assets.core.dataset_rules import Rules
from sft_assets.core.errors import Damaged
from sft_assets.core.ragged import Ragged, offsets_of
from sft_assets.formats.base import BaseReader, ShardedWriter, examples_in
from sft_assets.formats.mds_shards import Column, Shards, indexed_column, new_shard, write_index
from sft_assets.published.example_index import ExampleIndex

SHARD_TOKENS = 1 << 24  # 64 MiB of text, which is MosaicML's own size

_TOKENS = Column("tokens", "ndarray:int32")
_TURNS = Column("turns", "json")
_TAIL = Column("tail", "json")

_SEVERAL_TURNS = (
    "[is|are] trained in more than one place. llm-foundry trains only the last, unless you set `target_responses: all`"
)
_NO_EOS = (
    "[doesn't end its|don't end their] last answer with the tokenizer's EOS. llm-foundry will add one, and train on it"
)

_Ids = list[Annotated[int, msgspec.Meta(ge=0, lt=2**31)]]


class _Turn(msgspec.Struct):
    input_ids: _Ids
    labels: _Ids  # the answer, which llm-foundry appends to `input_ids`


def _paths(folder: Path, stem: str, count: int) -> list[Path]:
    return [_path(folder, stem, number) for number in range(count)]


def _path(folder: Path, stem: str, number: int) -> Path:
    return folder / f"{stem}.{number:05d}.mds"


class Writer(ShardedWriter):
    @staticmethod
    def estimate_bytes(rules: Rules, examples: float, tokens: float) -> float:
        return tokens * (4.7 if rules.masked else 4) + examples * 50

    def parts(self) -> list[range]:
        if self._shards:
            return super().parts()
        return cut_by_tokens(self.split.index.token_offsets, range(len(self.split)), SHARD_TOKENS)

    def begin(self) -> None:
        (self.folder / self.split.name).mkdir()

    def write(self, number: int, examples: range) -> Counter[str] | None:
        if self.rules.masked:
            return self._write_turns(number, examples)
        with new_shard(_path(self.folder / self.split.name, "shard", number), _TOKENS, len(examples)) as samples:
            for _, batch in self.split.batches(examples):
                for ids in batch.ids:
                    samples.add(_array_header(len(ids)) + ids.astype("<i4").tobytes())
        return None

    def _write_turns(self, number: int, examples: range) -> Counter[str]:
        folder = self.folder / self.split.name
        pieces = self.split.index.starts["piece"]
        count = int(pieces[examples.stop] - pieces[examples.start]) if self.rules.packed else len(examples)
        warnings = Counter[str]()
        with (
            new_shard(_path(folder, "shard", number), _TURNS, count) as samples,
            new_shard(_path(folder, "tail", number), _TAIL, count) as tails,
        ):
            for _, batch in self.split.batches(examples):
                bounds = offsets_of(batch.full_sequences.values)
                for ids, mask in zip(Ragged(batch.ids.values, bounds), Ragged(batch.full_mask, bounds), strict=True):
                    turns, tail = _turns_and_tail(ids.tolist(), mask)
                    samples.add(msgspec.json.encode(turns))
                    tails.add(msgspec.json.encode(tail))
                    warnings[_SEVERAL_TURNS] += len(turns) > 1
                    warnings[_NO_EOS] += bool(turns) and self.rules.eos_id not in (None, turns[-1].labels[-1])
        return warnings

    def finish(self, parts: int) -> None:
        folder = self.folder / self.split.name
        write_index(folder, _paths(folder, "shard", parts), _TURNS if self.rules.masked else _TOKENS)


def _array_header(length: int) -> bytes:
    """Returns what precedes an array's values: a byte for one axis and the width of its length, then that length."""
    width = np.min_scalar_type(length).itemsize
    return bytes([1 << 2 | width.bit_length() - 1]) + length.to_bytes(width, "little")


def _turns_and_tail(ids: list[int], mask: np.ndarray) -> tuple[list[_Turn], list[int]]:
    # After the first, the bounds alternate: where a trained stretch starts, and where it stops.
    bounds = [0, *np.flatnonzero(np.diff(mask, prepend=0, append=0)).tolist()]
    stretches = zip(bounds[:-1:2], bounds[1::2], bounds[2::2], strict=True)
    return [_Turn(ids[start:answer], ids[answer:stop]) for start, answer, stop in stretches], ids[bounds[-1] :]


class Reader(BaseReader):
    def __init__(self, folder: Path, split: str, index: ExampleIndex | None) -> None:
        self._folder = folder / split
        # With none found, opening the first says that it is missing.
        count = max(len(list(self._folder.glob("shard.*.mds"))), 1)
        paths = _paths(self._folder, "shard", count)
        column = indexed_column(self._folder, paths, [_TOKENS, _TURNS])
        self._samples = Shards(paths, column)
        self._tails = Shards(_paths(self._folder, "tail", count), _TAIL) if column == _TURNS else None
        if self._tails is not None and len(self._tails) != len(self._samples):
            raise Damaged(f"{self._folder} has {len(self._samples):,} samples, but {len(self._tails):,} tails.")
        # Only the index knows which conversations were packed together.
        is_by_piece = column == _TURNS and index is not None and len(index.pieces) == len(self._samples)
        self._firsts = index.starts["piece"] if index and is_by_piece else None

    def __len__(self) -> int:
        return len(self._samples) if self._firsts is None else len(self._firsts) - 1

    def read(self, start: int, stop: int) -> Batch:
        where = examples_in(self._folder, start, stop)
        if self._tails is None:
            return Batch(Ragged.from_rows([_array(own, where) for own in self._samples.read(start, stop)], np.int32))
        firsts = np.arange(start, stop + 1) if self._firsts is None else np.array(self._firsts[start : stop + 1])
        if firsts[0] < 0 or firsts[-1] > len(self._samples) or (firsts[1:] <= firsts[:-1]).any():
            raise Damaged(f"{where}: the index names conversations that are not there.")
        span = int(firsts[0]), int(firsts[-1])
        try:
            ids, mask, lengths = _conversations(zip(self._samples.read(*span), self._tails.read(*span), strict=True))
        except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
            raise Damaged(f"{where}: a sample is not a list of turns ({error}).") from None
        sequences = Ragged(lengths, firsts - firsts[0])
        return Batch(Ragged(ids, offsets_of(sequences.sums())), mask, sequences)


def _array(value: memoryview, where: str) -> np.ndarray:
    start = 1 + (1 << value[0] % 4) if len(value) else 0
    length, rest = divmod(len(value) - start, 4)
    if rest or length < 0 or value[:start] != _array_header(length):
        raise Damaged(f"{where}: a sample is not an array of int32.")
    return np.frombuffer(value[start:], "<i4")


def _conversations(samples: Iterable[tuple[memoryview, memoryview]]) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Returns the ids and the mask of these samples with their tails, back to back, and the length of each."""
    ids: list[int] = []
    mask = bytearray()
    ends = [0]
    for turns, tail in samples:
        for turn in msgspec.json.decode(turns, type=list[_Turn]):
            ids += turn.input_ids + turn.labels
            mask += b"\0" * len(turn.input_ids) + b"\1" * len(turn.labels)
        ids += msgspec.json.decode(tail, type=_Ids)
        mask += b"\0" * (len(ids) - len(mask))
        ends.append(len(ids))
    return np.array(ids, np.int32), np.frombuffer(mask, np.uint8), np.diff(ends)
