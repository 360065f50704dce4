"""`open_dataset`: any of our formats, and other tools' FREQSFT1 and Megatron files, by example."""

import operator
import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from sft_assets.core.batch import Batch
from sft_assets.core.errors import Damaged, UserError, suggest
from sft_assets.core.examples import Example
from sft_assets.core.segments import describe
from sft_assets.core.system_errors import explaining_system_errors, raise_if_system_error
from sft_assets.formats import FORMATS, freqsft, messages
from sft_assets.formats.base import BaseReader
from sft_assets.published.build import Build, Replaced
from sft_assets.published.example_index import ExampleIndex
from sft_assets.published.manifest import read_manifest

_SPLIT_OF_NAME = {"train_dataset": "train", "validation_dataset": "val", "validation": "val"}


class Dataset:
    """A sequence of `Example`s. It pickles as its path and its build, so worker processes map the files themselves.

    `_reader` and `_index` serve our own commands. The underscores keep them out of the public interface.
    """

    def __init__(
        self, folder: Path, format: str, split: str, index_folder: Path | None, build: Build | None = None
    ) -> None:
        if format == messages.NAME:
            raise UserError(
                f"{folder} has no tokens. Read it as JSON Lines or with `datasets.load_dataset`. "
                "For tokens, open another of the dataset's `outputs`, or add one such as `parquet`."
            )
        if format not in FORMATS:
            raise UserError(f"{folder} is in a format that this version of sft-assets can't read. Upgrade it.")
        self.path = folder
        self.format = format
        self.split = split
        self._index_folder = index_folder
        self._build = build
        self._index, self._reader = self._open()

    def _open(self) -> tuple[ExampleIndex | None, BaseReader]:
        with explaining_system_errors(self.path):
            if self._build:
                return self._build.open(lambda files: self._open_at(files / self.format, files / "index"))
            return self._open_at(self.path, self._index_folder)

    def _open_at(self, folder: Path, index_folder: Path | None) -> tuple[ExampleIndex | None, BaseReader]:
        split = self.split
        try:
            index = ExampleIndex(index_folder, split) if index_folder else None
        except (OSError, ValueError, EOFError) as error:
            raise_if_system_error(error, index_folder)
            raise Damaged(f"{index_folder} is damaged: {error}") from None
        reader = FORMATS[self.format].reader(folder, split, index)
        if index and len(index) != len(reader):
            raise Damaged(f"{folder} has {len(reader):,} {split} examples, but its index has {len(index):,}.")
        return index, reader

    def _read(self, index: int) -> Batch:
        try:
            return self._reader.read(index, index + 1)
        except Replaced:  # only a reader that opens its files as it goes meets this
            if self._build is None:
                raise
        self._index, self._reader = self._open()
        return self._reader.read(index, index + 1)

    def __reduce__(self) -> tuple[Any, ...]:
        return Dataset, (self.path, self.format, self.split, self._index_folder, self._build)

    def __repr__(self) -> str:
        return f"Dataset({str(self.path)!r}, format={self.format!r}, split={self.split!r}, examples={len(self)})"

    def __len__(self) -> int:
        return len(self._reader)

    def __iter__(self) -> Iterator[Example]:
        return map(self.__getitem__, range(len(self)))

    def __getitem__(self, index: int) -> Example:
        if not -len(self) <= operator.index(index) < len(self):
            raise IndexError(f"there is no example {index} among {len(self):,}")
        index = operator.index(index) % len(self)
        batch = self._read(index)
        parts, label = (batch.parts.of(0), batch.parts.label_of(0)) if batch.parts else ((), None)
        if self._index is None:
            return Example(batch.ids.values, batch.full_mask, parts=parts, label=label)
        self._index.check(index, [len(batch.ids.values)])
        segments = describe(self._index.segments_of(index, index + 1).values)
        return Example(batch.ids.values, batch.full_mask, segments, self._index.origins(index), parts, label)


def open_dataset(path: str | os.PathLike[str], *, split: str | None = None, format: str | None = None) -> Dataset:
    """Opens a published dataset, one of its format folders, or a file or prefix such as `freqsft/val`.

    `split` is `train` or `val`, and `format` one of the dataset's outputs. By default they are those
    that the path names, or else `train` and the first output.
    """
    if "://" in os.fspath(path):
        raise UserError(f"{path}: a dataset is memory-mapped, so copy its folder to a local disk first.")
    path = Path(path).absolute()
    home = find_dataset_folder(path)
    if home is None:
        return _open_without_manifest(path, split)
    manifest = read_manifest(home)
    files = home / manifest.folder
    inside = path.relative_to(files).parts if path.is_relative_to(files) else ()  # such as ("freqsft", "val.bin")
    if inside == ("manifest.json",):
        inside = ()
    if not format:
        format = inside[0] if inside else manifest.formats[0]
    if not split:
        split = inside[1].split(".")[0] if len(inside) > 1 else "train"
    split = _SPLIT_OF_NAME.get(split, split)
    for what, name, choices in (("output", format, manifest.formats), ("split", split, manifest.splits)):
        if name not in choices:
            raise UserError(f"{home} has no {what} `{name}`. {suggest(name, choices)}")
    return Dataset(files / format, format, split, files / "index", Build.of(home, manifest, format))


def find_dataset_folder(path: Path) -> Path | None:
    """Returns the folder of the published dataset that a path lies in, or None."""
    for folder in (path, *path.parents[:4]):
        manifest = folder / "manifest.json"
        if manifest.is_file() and (folder == path or b'"format_version"' in manifest.read_bytes()[:100]):
            return folder
    return None


def datasets_without_manifest(path: Path) -> list[Dataset]:
    """Opens every dataset that a folder holds, or the one that a path names."""
    return [_open_without_manifest(path / stem, None) for stem in _stems(path)] or [_open_without_manifest(path, None)]


def _stems(folder: Path) -> list[str]:
    return sorted({_stem(file.name) for pattern in ("*.bin", "*.idx", "*.jsonl") for file in folder.glob(pattern)})


def _open_without_manifest(path: Path, split: str | None) -> Dataset:
    if path.suffix == ".parquet":
        path = path.parent
    if path.is_dir():
        if any(file.name != "rejected.parquet" for file in path.glob("*.parquet")):
            return Dataset(path.parent, "parquet", path.name, None)
        if (path / "train_dataset").is_dir():
            return Dataset(path, "parquet", split or "train", None)
        stems = _stems(path)
        wanted = split or (stems[0] if len(stems) == 1 else "train")
        if wanted not in stems:
            hint = f"Name one of: {', '.join(stems)}." if stems else "It has no manifest.json, and no .bin file."
            raise UserError(f"{path} is not one dataset. {hint}")
        path /= wanted
    return _open_prefix(path)


def _open_prefix(path: Path) -> Dataset:
    """Opens the Megatron, FREQSFT1 or JSON Lines files that share this path's stem."""
    folder = path.parent
    stem = _stem(path.name)
    if (folder / f"{stem}.idx").exists():
        return Dataset(folder, "megatron", stem, None)
    if (folder / f"{stem}.bin").is_file():
        with (folder / f"{stem}.bin").open("rb") as file:
            is_freqsft = file.read(len(freqsft.MAGIC)) == freqsft.MAGIC
        if not is_freqsft:
            raise Damaged(f"{folder / stem}.bin has no FREQSFT1 header, and no {stem}.idx beside it.")
        return Dataset(folder, "freqsft", stem, None)
    if (folder / f"{stem}.jsonl").is_file():
        return Dataset(folder, "jsonl", stem, None)
    raise UserError(f"{path} is not a dataset of tokens." if path.exists() else f"{path} doesn't exist.")


def _stem(name: str) -> str:
    return re.sub(r"(\.mask|\.seq_lengths)?\.(bin|idx|jsonl)$", "", name)
