"""Write TNTIDX, the index before MMIDIDX, for `--dataset-impl lazy` and `cached`."""

from pathlib import Path

import numpy as np

from sft_assets.formats.megatron import Writer
from sft_assets.formats.mmididx import LEGACY_HEADER, LEGACY_MAGIC


class LegacyWriter(Writer):
    @property
    def dtype(self) -> np.dtype:
        return np.dtype("<i4")

    def write_index(self, offsets: np.ndarray, documents: np.ndarray | None = None) -> None:
        documents = np.arange(len(offsets)) if documents is None else documents
        write_legacy_index(self.path("idx"), offsets, documents)


def write_legacy_index(path: Path, offsets: np.ndarray, documents: np.ndarray) -> None:
    """Writes the index of int32 data, which is all that TNTIDX is used for."""
    count = len(offsets) - 1
    with path.open("wb") as file:
        file.write(LEGACY_HEADER.pack(LEGACY_MAGIC, 1, 4, 4, count, count, len(documents)))
        for array in (np.arange(count + 1), offsets, np.diff(offsets), documents):
            file.write(array.astype("<i8").data)
