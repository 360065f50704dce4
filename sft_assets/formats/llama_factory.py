"""The folder that LLaMA-Factory loads as its `tokenized_path`, with the columns that its own processors make."""

from collections import Counter
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Literal

import msgspec
import numpy as np
import pyarrow as pa

from sft_assets.core.batch import Batch
from sft_assets.core.dataset_rules import Rules
from sft_assets.core.errors import Damaged
from sft_assets.core.layouts import PAIRS, SEQUENCE_KINDS, VOTES
from sft_assets.core.ragged import Ragged, offsets_of, positions_in
from sft_assets.formats.arrow_shards import SavedSplit, describe_split, split_folder, write_shard
from sft_assets.formats.base import BaseReader, ShardedWriter, examples_in
from sft_assets.formats.integer_lists import booleans, integer_lists
from sft_assets.formats.parquet import IGNORED, labelled_columns
from sft_assets.formats.parquet_shards import list_array
from sft_assets.published.example_index import ExampleIndex

KINDS = (*SEQUENCE_KINDS, PAIRS.kind, VOTES.kind)

_Columns = dict[str, pa.Array]

_MEDIA = ("images", "videos", "audios")  # its collators for pairs and votes demand these
_SETTINGS_KEY = b"sft_assets.settings"  # in each shard's schema
_PACKS_WARNING = (
    "[is a pack|are packs]. Set `neat_packing: true` in LLaMA-Factory, "
    "or the conversations of each will attend to each other"
)


class _Settings(msgspec.Struct, frozen=True):
    """All that the columns depend on besides the examples."""

    version: Literal[1]
    shape: Literal["sequences", "packs", "pairs", "votes"]
    max_length: Annotated[int, msgspec.Meta(gt=0, lt=2**32)] | None
    pad_id: Annotated[int, msgspec.Meta(ge=0, lt=2**31)]

    @classmethod
    def of(cls, rules: Rules) -> "_Settings":
        if rules.layout:
            return cls(1, "pairs" if rules.layout == PAIRS else "votes", rules.max_length, rules.pad_id)
        return cls(1, "packs" if rules.packed else "sequences", rules.max_length, rules.pad_id)

    @property
    def pack_width(self) -> int:
        """Its collator pads a batch to a multiple of 8, but not `position_ids`. So it must find nothing to pad."""
        return -(-(self.max_length or 0) // 8) * 8


class Writer(ShardedWriter):
    @staticmethod
    def estimate_bytes(rules: Rules, examples: float, tokens: float) -> float:
        return tokens * (18 if rules.packed or rules.layout else 9)

    def begin(self) -> None:
        split_folder(self.folder, self.split.name).mkdir()

    def write(self, number: int, examples: range) -> Counter[str]:
        batches = (self._record_batch(batch, part.start) for part, batch in self.split.batches(examples))
        write_shard(split_folder(self.folder, self.split.name), number, batches)
        return Counter({_PACKS_WARNING: len(examples)} if self.rules.packed else {})

    def _record_batch(self, batch: Batch, start: int) -> pa.RecordBatch:
        settings = _Settings.of(self.rules)
        previous = (start - 1) % len(self.split)
        columns = _columns(batch, settings, lambda: self.split.batch(previous, previous + 1))
        return pa.record_batch(columns, metadata={_SETTINGS_KEY: msgspec.json.encode(settings)})

    def finish(self, parts: int) -> None:
        describe_split(split_folder(self.folder, self.split.name), parts)


def _columns(batch: Batch, settings: _Settings, example_before: Callable[[], Batch]) -> _Columns:
    match settings.shape:
        case "sequences":
            columns = labelled_columns(batch)
        case "packs":
            columns = _pack_columns(batch, settings)
        case "pairs":
            columns = _pair_columns(batch)
        case "votes":
            columns = _vote_columns(batch, example_before(), settings.max_length)
    return columns | dict.fromkeys(_MEDIA, pa.nulls(len(batch.ids)))


def _pair_columns(batch: Batch) -> _Columns:
    chosen, rejected = (labelled_columns(batch.with_answer(side), f"{side}_") for side in PAIRS.answers)
    return chosen | rejected


def _vote_columns(batch: Batch, before: Batch, max_length: int | None) -> _Columns:
    """Returns the columns of votes. For KTO's KL term, each prompt also gets the answer of the example before it."""
    assert batch.parts is not None
    prompts, answers = batch.part("prompt"), batch.part("completion")
    others = Ragged.concatenate([before.part("completion"), answers.slice(0, len(answers) - 1)], np.int32)
    if max_length:
        room = np.repeat(max_length - prompts.lengths, others.lengths)
        others = _only(others, positions_in(others.lengths) < room)
    mismatched = labelled_columns(Batch.of_parts(VOTES, [prompts, others]), "kl_")
    return labelled_columns(batch) | mismatched | {"kto_tags": pa.array(batch.parts.labels)}


def _only(ids: Ragged, is_kept: np.ndarray) -> Ragged:
    """Returns each row with just the ids that are kept."""
    return Ragged(ids.values[is_kept], offsets_of(is_kept)[ids.offsets])


def _pack_columns(batch: Batch, settings: _Settings) -> _Columns:
    """Returns the columns of packs, as `neat_packing` makes them: `attention_mask` numbers the conversations."""
    sequences, width = batch.full_sequences, settings.pack_width
    is_own = (np.arange(width) < batch.ids.lengths[:, None]).ravel()  # [packs * width]

    def padded(values: np.ndarray, filler: int) -> pa.Array:
        rows = np.full(len(is_own), filler, np.int32)
        rows[is_own] = values
        return list_array(rows, np.arange(len(batch.ids) + 1) * width, np.int32)

    positions = positions_in(sequences.values)
    is_trained = (batch.full_mask != 0) & (positions > 0)  # or the conversation before would be trained to predict it
    return {
        "input_ids": padded(batch.ids.values, settings.pad_id),
        "attention_mask": padded(np.repeat(positions_in(sequences.lengths) + 1, sequences.values), 0),
        "labels": padded(np.where(is_trained, batch.ids.values, IGNORED), IGNORED),
        "position_ids": padded(positions, 0),
    }


class Reader(BaseReader):
    """Reads the examples from some of the columns, and then holds every column to what those examples give."""

    def __init__(self, folder: Path, split: str, index: ExampleIndex | None) -> None:
        self._folder = split_folder(folder, split)
        self._rows = SavedSplit(self._folder)
        try:
            self._settings = msgspec.json.decode(self._rows.metadata.get(_SETTINGS_KEY, b""), type=_Settings)
        except (msgspec.DecodeError, UnicodeDecodeError) as error:
            raise Damaged(f"{self._folder} has no settings that this version of sft-assets knows ({error}).") from None
        self.keeps_first_mask = self._settings.shape != "packs"

    def __len__(self) -> int:
        return len(self._rows)

    def read(self, start: int, stop: int) -> Batch:
        found = self._rows.read(start, stop)
        where = examples_in(self._folder, start, stop)
        batch = _examples(found, self._settings, where)
        expected = _columns(batch, self._settings, lambda: self._unchecked((start - 1) % len(self)))
        for name, column in expected.items():
            if name not in found or not found[name].equals(column):
                raise Damaged(f"{where}: `{name}` is missing, or doesn't agree with the other columns.")
        return batch

    def _unchecked(self, example: int) -> Batch:
        return _examples(self._rows.read(example, example + 1), self._settings, f"{self._folder}, example {example}")


def _examples(columns: _Columns, settings: _Settings, where: str) -> Batch:
    match settings.shape:
        case "sequences":
            return _sequences(columns, where)
        case "packs":
            return _packs(columns, settings.pack_width, where)
        case "pairs":
            (prompts, chosen), (_, rejected) = (_answered(columns, where, f"{side}_") for side in PAIRS.answers)
            return Batch.of_parts(PAIRS, [prompts, chosen, rejected])
        case "votes":
            return Batch.of_parts(VOTES, _answered(columns, where), booleans(columns, "kto_tags", where))


def _answered(columns: _Columns, where: str, prefix: str = "") -> tuple[Ragged, Ragged]:
    """Returns the prompts and their answers, which are the ids that have labels."""
    whole = _sequences(columns, where, prefix)
    return _only(whole.ids, whole.full_mask == 0), _only(whole.ids, whole.full_mask != 0)


def _sequences(columns: _Columns, where: str, prefix: str = "") -> Batch:
    ids, labels = (integer_lists(columns, prefix + name, where) for name in ("input_ids", "labels"))
    if not np.array_equal(ids.offsets, labels.offsets):
        raise Damaged(f"{where}: `{prefix}labels` has another length than its ids.")
    return Batch(ids, (labels.values != IGNORED).view(np.uint8))


def _packs(columns: _Columns, width: int, where: str) -> Batch:
    padded = _sequences(columns, where)
    numbers = integer_lists(columns, "attention_mask", where)
    if not width or (padded.ids.lengths != width).any() or (numbers.lengths != width).any():
        raise Damaged(f"{where}: a pack is not padded to {width:,} tokens.")
    grid = numbers.values.reshape(-1, width)  # [packs, width], as are the next two
    is_own = grid != 0
    opens = is_own & (np.diff(grid, prepend=0) != 0)
    lengths = np.diff(np.flatnonzero(opens[is_own]), append=np.count_nonzero(is_own))
    ids = _only(padded.ids, is_own.ravel())
    return Batch(ids, padded.full_mask[is_own.ravel()], Ragged(lengths, offsets_of(opens.sum(axis=1))))
