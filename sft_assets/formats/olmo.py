"""OLMo-core: raw arrays named `.npy`, with no NumPy header, and a CSV of where each conversation lies."""

import gzip
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.csv

from sft_assets.core.array_files import map_array, size_of
from sft_assets.core.batch import Batch
from sft_assets.core.dataset_rules import Rules
from sft_assets.core.errors import Damaged
from sft_assets.core.ragged import Ragged, offsets_of, owners_at
from sft_assets.core.system_errors import raise_if_system_error
from sft_assets.formats.base import BaseReader, ShardedWriter
from sft_assets.published.example_index import ExampleIndex

_EOS_WARNING = (
    "[doesn't|don't] have exactly one EOS, at [its|their] end. OLMo-core finds the examples of local files by "
    "scanning for EOS, so it will cut or join [this one|these]"
)


def _paths(folder: Path, number: int) -> tuple[Path, Path, Path]:
    """Returns the paths of a part's ids, mask and CSV."""
    ids = folder / f"token_ids_part_{number:04d}.npy"
    return ids, folder / f"labels_mask_part_{number:04d}.npy", ids.with_suffix(".csv.gz")


class Writer(ShardedWriter):
    @staticmethod
    def estimate_bytes(rules: Rules, examples: float, tokens: float) -> float:
        return tokens * (np.min_scalar_type(rules.vocab_size - 1).itemsize + 1)

    def begin(self) -> None:
        (self.folder / self.split.name).mkdir()

    def write(self, number: int, examples: range) -> Counter[str]:
        ids_path, mask_path, table_path = _paths(self.folder / self.split.name, number)
        dtype = np.min_scalar_type(self.rules.vocab_size - 1)
        position = 0
        irregular = 0
        with (
            ids_path.open("wb") as ids,
            mask_path.open("wb") as mask,
            gzip.GzipFile(table_path, "wb", mtime=0) as table,
        ):
            for _, batch in self.split.batches(examples):
                ids.write(batch.ids.values.astype(dtype).data)
                mask.write(batch.full_mask.data)
                bounds = offsets_of(batch.full_sequences.values)
                spans = pa.table({"start": bounds[:-1] + position, "end": bounds[1:] + position})
                pyarrow.csv.write_csv(spans, table, pyarrow.csv.WriteOptions(include_header=False))
                position += int(bounds[-1])
                irregular += _count_irregular(batch.ids.values == self.rules.eos_id, bounds)
        return Counter({} if self.rules.chunk else {_EOS_WARNING: irregular})


def _count_irregular(is_eos: np.ndarray, bounds: np.ndarray) -> int:
    """Counts the sequences that don't have exactly one EOS, at their end."""
    # `is_eos` is [tokens] and `bounds` is [sequences + 1].
    has_one = Ragged(is_eos, bounds).sums() == 1
    ends_with_one = is_eos[bounds[1:] - 1]
    return int(np.count_nonzero(~(has_one & ends_with_one)))


def _open_part(folder: Path, number: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Returns a part's ids and mask, memory-mapped, and the lengths of its conversations."""
    ids_path, mask_path, table_path = _paths(folder, number)
    tokens = size_of(mask_path)
    id_bytes = size_of(ids_path)
    try:
        spans = pyarrow.csv.read_csv(table_path, pyarrow.csv.ReadOptions(column_names=["start", "end"]))
        starts = spans["start"].cast(pa.int64()).to_numpy()
        ends = spans["end"].cast(pa.int64()).to_numpy()
    except (pa.ArrowException, OSError) as error:
        raise_if_system_error(error, table_path)
        raise Damaged(f"{table_path} can't be read: {error}") from None
    spans_cover_tokens = np.array_equal(np.append(starts, tokens), np.append(0, ends))
    if not spans_cover_tokens or id_bytes not in (tokens, 2 * tokens, 4 * tokens):
        raise Damaged(f"{ids_path}, its mask and its CSV disagree on the number of tokens.")
    return map_array(ids_path, f"<u{id_bytes // tokens}"), map_array(mask_path, np.uint8), ends - starts


class Reader(BaseReader):
    def __init__(self, folder: Path, split: str, index: ExampleIndex | None) -> None:
        found = len(list((folder / split).glob("token_ids_part_*.npy")))
        # With none found, opening the first says that it is missing.
        parts = [_open_part(folder / split, number) for number in range(max(found, 1))]
        self._ids, self._masks, lengths = zip(*parts, strict=True)
        self._part_offsets = offsets_of([len(mask) for mask in self._masks])
        self._sequence_offsets = offsets_of(np.concatenate(lengths))
        # The CSV lists conversations; only the index knows which of them were packed together.
        self._example_offsets = index.token_offsets if index else self._sequence_offsets

    def __len__(self) -> int:
        return len(self._example_offsets) - 1

    def read(self, start: int, stop: int) -> Batch:
        offsets = np.array(self._example_offsets[start : stop + 1])
        spans = self._spans(offsets[0], offsets[-1])
        ids = Ragged(_gather(self._ids, spans), offsets - offsets[0])
        # [examples + 1]: the number of each example's first sequence, then the end.
        firsts = np.searchsorted(self._sequence_offsets, offsets)
        lengths = np.diff(self._sequence_offsets[firsts[0] : firsts[-1] + 1])
        return Batch(ids, _gather(self._masks, spans), Ragged(lengths, firsts - firsts[0]))

    def _spans(self, start: int, stop: int) -> dict[int, slice]:
        """Returns, for each part that holds some of the split's tokens from `start` to `stop`, where they lie in it."""
        first, last = owners_at(self._part_offsets, [start, stop - 1])
        spans = {}
        for part in range(first, min(last + 1, len(self._ids))):
            offset = self._part_offsets[part]
            spans[part] = slice(max(start - offset, 0), max(stop - offset, 0))
        return spans


def _gather(parts: Sequence[np.ndarray], spans: dict[int, slice]) -> np.ndarray:
    return Ragged.from_rows([parts[part][span] for part, span in spans.items()], parts[0].dtype).values
