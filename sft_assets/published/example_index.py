"""The example index: each example's length, pack boundaries, segments and origin.

It is published with the dataset, as `.npy` arrays that are memory-mapped. docs/reference/outputs.md has the layout.
"""

import json
from bisect import bisect_right
from collections.abc import Iterator
from functools import cached_property
from itertools import count, pairwise
from pathlib import Path

import msgspec
import numpy as np

from sft_assets.core.array_files import map_records
from sft_assets.core.errors import Damaged
from sft_assets.core.examples import Origin
from sft_assets.core.ragged import Ragged, in_blocks
from sft_assets.core.segments import SEGMENT, SegmentKind

# Where each example starts in the tokens, the pieces and the segments, with one entry more for the end.
STARTS = np.dtype([("token", "<i8"), ("piece", "<i8"), ("segment", "<i8")])
ORIGIN = np.dtype([("row", "<u8"), ("file", "<u4"), ("length", "<u4")])


class _File(msgspec.Struct):
    source: str
    name: str


class ExampleIndex:
    """One split's index. A piece is a run of an example's tokens that came from one row."""

    def __init__(self, folder: Path, split: str) -> None:
        self._folder = folder
        self._files = (folder / "files.json").read_bytes()  # now, since the folder may be replaced
        self.starts = map_records(folder / f"{split}.examples.npy", STARTS)
        self.pieces = map_records(folder / f"{split}.pieces.npy", ORIGIN)
        self.segments = map_records(folder / f"{split}.segments.npy", SEGMENT)
        if not len(self.starts):
            raise Damaged(f"{folder / split}.examples.npy is damaged: it is empty.")

    def __len__(self) -> int:
        return len(self.starts) - 1

    @property
    def token_offsets(self) -> np.ndarray:
        return self.starts["token"]

    @cached_property
    def files(self) -> list[tuple[str, str]]:
        """The source and the name of each file, in the order in which `pieces["file"]` numbers them."""
        try:
            return [(file.source, file.name) for file in msgspec.convert(json.loads(self._files), list[_File])]
        except (ValueError, RecursionError) as error:
            raise Damaged(f"{self._folder / 'files.json'} is damaged: {error}") from None

    def check(self, start: int, lengths: list[int]) -> None:
        """Raises `Damaged` unless the entries of the examples from `start` are whole, and have these many tokens."""
        bounds = pairwise(self.starts[start : start + len(lengths) + 1].tolist())
        for example, (firsts, stops), tokens in zip(count(start), bounds, lengths):
            if stops[0] - firsts[0] != tokens or not self._is_whole(firsts, stops, tokens):
                raise Damaged(f"{self._folder} doesn't fit example {example}, of {tokens:,} tokens. One is damaged.")

    def _is_whole(self, firsts: tuple[int, int, int], stops: tuple[int, int, int], tokens: int) -> bool:
        (_, first_piece, first_segment), (_, piece_stop, segment_stop) = firsts, stops
        has_pieces = 0 <= first_piece <= piece_stop <= len(self.pieces)
        has_segments = 0 <= first_segment <= segment_stop <= len(self.segments)
        if not (has_pieces and has_segments):
            return False
        pieces = self.pieces[first_piece:piece_stop].tolist()
        segments = self.segments[first_segment:segment_stop].tolist()
        files, kinds = len(self.files), len(SegmentKind)
        # An entry with an unknown file or kind spoils its sum. Text has no segments.
        in_pieces = sum(length if file < files else tokens + 1 for _, file, length in pieces)
        in_segments = sum(length if kind < kinds else tokens + 1 for length, _, kind, _ in segments)
        return in_pieces == tokens and (in_segments == tokens or not segments)

    def pieces_of(self, start: int, stop: int) -> Ragged:
        return Ragged(self.pieces, self.starts["piece"]).slice(start, stop)

    def segments_of(self, start: int, stop: int) -> Ragged:
        return Ragged(self.segments, self.starts["segment"]).slice(start, stop)

    def pieces_from(self, file: int, row: int) -> Iterator[np.ndarray]:
        """Yields the numbers of the pieces that came from a row, in runs that split no example. It reads them all."""
        for examples in in_blocks(len(self), 1 << 18):
            first, stop = self.starts["piece"][[examples.start, examples.stop]].tolist()
            found = first + np.flatnonzero(self.pieces["row"][first:stop] == row)
            found = found[self.pieces["file"][found] == file]
            if len(found):
                yield found

    def examples_holding(self, pieces: np.ndarray) -> np.ndarray:
        """Returns the example of each of these pieces, which are in order."""
        firsts = self.starts["piece"]
        # NumPy would copy the whole of this strided view to search it.
        low, high = (bisect_right(firsts, piece) for piece in pieces[[0, -1]].tolist())
        return low - 1 + np.searchsorted(firsts[low:high], pieces, side="right")

    def place_of(self, piece: int) -> tuple[int, int]:
        """Returns a piece's example, and the token of that at which it starts."""
        example = bisect_right(self.starts["piece"], piece) - 1
        return example, int(self.pieces["length"][self.starts["piece"][example] : piece].sum())

    def origins(self, example: int) -> tuple[Origin, ...]:
        origins = []
        position = 0
        for row, file, length in self.pieces_of(example, example + 1).values.tolist():
            source, name = self.files[file]
            origins.append(Origin(position, position + length, source, name, row))
            position += length
        return tuple(origins)


def save_files(folder: Path, files: list[tuple[str, str]]) -> None:
    lines = (json.dumps({"source": source, "name": name}) for source, name in files)
    (folder / "files.json").write_text("[\n" + ",\n".join(lines) + "\n]\n")
