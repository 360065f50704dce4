"""The example index: each example's length, pack boundaries, segments and origin.

It is published with the dataset, as `.npy` arrays that are memory-mapped. docs/formats.md has the layout.
"""

import json
from functools import cached_property
from pathlib import Path

import numpy as np

from sft_assets.core.examples import Origin
from sft_assets.core.ragged import Ragged

# Where each example starts in the tokens, the pieces and the segments, with one entry more for the end.
STARTS = np.dtype([("token", "<i8"), ("piece", "<i8"), ("segment", "<i8")])
ORIGIN = np.dtype([("row", "<u8"), ("file", "<u4"), ("length", "<u4")])


class ExampleIndex:
    def __init__(self, folder: Path, split: str) -> None:
        self._files = (folder / "files.json").read_bytes()  # now, since the folder may be replaced
        self.starts = _map(folder / f"{split}.examples.npy")
        self.pieces = _map(folder / f"{split}.pieces.npy")
        self.segments = _map(folder / f"{split}.segments.npy")

    def __len__(self) -> int:
        return len(self.starts) - 1

    @property
    def token_offsets(self) -> np.ndarray:
        return self.starts["token"]

    @cached_property
    def files(self) -> list[tuple[str, str]]:
        """The source and the name of each file, in the order in which `pieces["file"]` numbers them."""
        return [(file["source"], file["name"]) for file in json.loads(self._files)]

    def pieces_of(self, start: int, stop: int) -> Ragged:
        return Ragged(self.pieces, self.starts["piece"]).slice(start, stop)

    def segments_of(self, start: int, stop: int) -> Ragged:
        return Ragged(self.segments, self.starts["segment"]).slice(start, stop)

    def origins(self, example: int) -> tuple[Origin, ...]:
        origins = []
        position = 0
        for row, file, length in self.pieces_of(example, example + 1).values.tolist():
            source, name = self.files[file]
            origins.append(Origin(position, position + length, source, name, row))
            position += length
        return tuple(origins)


def _map(path: Path) -> np.ndarray:
    return np.load(path, mmap_mode="r").view(np.ndarray)


def save_files(folder: Path, files: list[tuple[str, str]]) -> None:
    lines = (json.dumps({"source": source, "name": name}) for source, name in files)
    (folder / "files.json").write_text("[\n" + ",\n".join(lines) + "\n]\n")
