"""A published folder, opened for questions. It needs no recipe and no store."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
import pyarrow as pa

from sft_assets.core.errors import Damaged, UserError
from sft_assets.core.system_errors import raise_if_system_error
from sft_assets.formats.dataset import find_dataset_folder
from sft_assets.published.build import replaced
from sft_assets.published.example_index import ExampleIndex
from sft_assets.published.manifest import Manifest, read_manifest
from sft_assets.published.row_table import open_row_table

_NAME_A_FOLDER = "Name a dataset's folder, such as `out/datasets/sft`."


@dataclass(frozen=True)
class Published:
    home: Path  # of its manifest
    manifest: Manifest

    @property
    def folder(self) -> Path:
        return self.home / self.manifest.folder

    @cached_property
    def indexes(self) -> dict[str, ExampleIndex]:
        indexes = {split: ExampleIndex(self.folder / "index", split) for split in self.manifest.splits}
        for split, index in indexes.items():
            ends = (self.manifest.splits[split].tokens, len(index.pieces), len(index.segments))
            if index.starts[[0, -1]].tolist() != [(0, 0, 0), ends]:
                raise Damaged(f"{self.folder / 'index'} is damaged: its {split} arrays don't fit the manifest.")
        return indexes

    @property
    def files(self) -> list[tuple[str, str]]:
        """The source and the name of each file, by its number."""
        return next(iter(self.indexes.values())).files

    @cached_property
    def rows(self) -> np.ndarray | None:
        return open_row_table(self.manifest, self.folder)


@contextmanager
def open_published(path: Path) -> Iterator[Published]:
    """Opens the dataset that a path lies in. Raises at the end if a build has replaced it meanwhile."""
    home = _home_of(path)
    dataset = Published(home, read_manifest(home))
    try:
        yield dataset
    except FileNotFoundError as error:
        raise Damaged(f"{error.filename or error} is missing. `sft-assets verify` has a remedy.") from None
    except pa.ArrowInvalid as error:
        raise_if_system_error(error, home)
        raise Damaged(f"{home} is damaged: {error}") from None
    finally:
        if not (home / "manifest.json").exists() or read_manifest(home).files != dataset.manifest.files:
            raise replaced(home)


def _home_of(path: Path) -> Path:
    if ":/" in str(path) and not path.exists():
        raise UserError("A dataset is memory-mapped, so copy its folder to a local disk first.")
    if not path.exists():
        raise UserError(f"{path} doesn't exist. {_NAME_A_FOLDER}")
    if home := find_dataset_folder(path.absolute()):
        return home
    raise UserError(f"{path} has no manifest.json. {_NAME_A_FOLDER}")
