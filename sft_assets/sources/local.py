"""List and pin the files that a source's `path` names: a file, a folder or a glob."""

import glob
import json
import os
import re
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import chain
from pathlib import Path

from sft_assets.core.errors import UserError, suggest
from sft_assets.core.paths import stat_of_file
from sft_assets.recipe.partitions import Partition
from sft_assets.sources.files import DataFile, choose_data_files, stamp_of
from sft_assets.sources.folder import default_files
from sft_assets.sources.raw import Listing
from sft_assets.sources.splits import Choice, files_of_split
from sft_assets.sources.urls import list_url
from sft_assets.store.fingerprint import checksum

_HASHING_THREADS = 8
_MOST_FILES_A_TURN = 256  # handing a thread one small file costs more than hashing it


def list_path(partition: Partition, known: Sequence[DataFile], exclude: set[Path], read: bool = True) -> Listing:
    """Lists the data files at a source's `path`, each with a digest of its content.

    Files in `known` were pinned before, and are not hashed again while they are unchanged. The folders in `exclude`
    are our own. Without `read`, a file that is not known is identified by its metadata alone.
    """
    spec = partition.spec
    if "://" in str(spec.path):
        return list_url(partition)
    place = partition.path_within(str(spec.path))
    if spec.split or spec.config:
        base, choice = _find_split(partition, exclude)
    else:
        _refuse_several_splits(Path(place))
        base, names = _find(place, exclude)
        choice = Choice(names)
    names, skipped = choice.names, list[str]()
    if not Path(place).is_file():
        names, skipped = choose_data_files(names, place, any_suffix=spec.format is not None)
    if Path(place).is_dir() and not (spec.split or spec.config):
        choice = default_files(place, names, _card_in(base), partition)
        names = choice.names
    digests = {file.stamp: file.digest for file in known if file.digest != file.stamp}
    read = read and not spec.limit  # tokenizing a few rows again costs less than hashing all the files

    def pin(name: str) -> DataFile:
        path = base / name
        if re.search("[\udc80-\udcff]", str(path)):
            raise UserError(f"the name of {str(path)!r} is not UTF-8. Rename the file.")
        stat = stat_of_file(path)
        stamp = stamp_of(stat)
        digest = digests.get(stamp) or (checksum(path) if read else stamp)
        return DataFile(name, str(path), stat.st_size, digest, stamp, card=choice.options)

    step = min(len(names) // _HASHING_THREADS**2 + 1, _MOST_FILES_A_TURN)
    turns = (names[start : start + step] for start in range(0, len(names), step))
    with ThreadPoolExecutor(_HASHING_THREADS) as threads:
        pinned = threads.map(lambda turn: list(map(pin, turn)), turns)
        return Listing(list(chain.from_iterable(pinned)), skipped, findings=choice.findings)


def _find(place: str, exclude: set[Path]) -> tuple[Path, list[str]]:
    """Returns a base folder, and the sorted names within it of the files that `place` matches."""
    path = Path(place)
    if os.path.lexists(path) and not path.is_dir():
        stat_of_file(path)
        return path.parent, [path.name]
    base = next(folder for folder in (path, *path.parents) if folder.exists())
    matches = [path] if base == path else _glob(place, base)
    exclude = exclude - {base.resolve(), *base.resolve().parents}  # what is asked for by name is read
    matches = [match for match in matches if exclude.isdisjoint(Path(os.path.realpath(match)).parents)]
    files = {file for match in matches for file in _files_under(match, exclude, set())}
    return base, sorted(file.relative_to(base).as_posix() for file in files)


def _glob(place: str, base: Path) -> list[Path]:
    """Returns the matches of a path that exists only as far as `base`. Raises if there are none."""
    pattern = Path(place).relative_to(base)
    if not re.search(r"[*?[]", str(pattern)):
        names = sorted(entry.name for entry in base.iterdir()) if base.is_dir() else []
        hint = suggest(pattern.parts[0], names) if names else ""
        raise UserError(f"{place} doesn't exist. {hint}".strip())
    matches = list(_matches(base, pattern.parts))
    if not matches:
        raise UserError(f"{place} matches no file.")
    return matches


def _matches(folder: Path, parts: tuple[str, ...]) -> Iterator[Path]:
    """Yields what a glob's parts match. Python's own `**` would follow a link that leads back, again and again."""
    if not parts:
        yield folder
    elif not folder.is_dir():
        return
    elif parts[0] != "**":
        for name in glob.glob(parts[0], root_dir=folder):  # noqa: PTH207
            yield from _matches(folder / name, parts[1:])
    elif len(parts) == 1:
        yield folder
    else:
        for inner in _folders_under(folder, set()):
            yield from _matches(inner, parts[1:])


def _folders_under(folder: Path, ancestors: set[Path]) -> Iterator[Path]:
    """Yields a folder, and those under it that are not hidden. It follows links, except back to one of `ancestors`."""
    real = folder.resolve()
    if real not in ancestors:
        yield folder
        for name in glob.glob("*/", root_dir=folder):  # noqa: PTH207
            yield from _folders_under(folder / name, ancestors | {real})


def _find_split(partition: Partition, exclude: set[Path]) -> tuple[Path, Choice]:
    folder = Path(str(partition.spec.path))
    base, names = _find(str(folder), exclude)
    if base != folder:
        raise UserError(f"`split` and `config` choose among the files of a folder, and {folder} is not one.")
    choose_data_files(names, str(folder), any_suffix=partition.spec.format is not None)
    return base, files_of_split(str(folder), names, _card_in(folder), partition)


def _card_in(folder: Path) -> bytes:
    card = folder / "README.md"
    return card.read_bytes() if card.is_file() else b""


def _files_under(path: Path, exclude: set[Path], ancestors: set[Path]) -> Iterator[Path]:
    """Yields the files under a path that are not hidden. It follows links, except back to one of `ancestors`."""
    if not path.is_dir():
        yield path
        return
    real = path.resolve()
    if real in exclude or real in ancestors:
        return
    for entry in os.scandir(path):
        if entry.name.startswith("."):
            continue
        if entry.is_file(follow_symlinks=False):  # which the listing has told already
            yield path / entry.name
        else:
            yield from _files_under(path / entry.name, exclude, ancestors | {real})


def _refuse_several_splits(folder: Path) -> None:
    """Raises if the folder is a saved `DatasetDict` of several splits: reading it all would train on the test split."""
    path = folder / "dataset_dict.json"
    try:
        splits = list(map(str, json.loads(path.read_bytes())["splits"])) if path.is_file() else []
    except (OSError, ValueError, LookupError, TypeError, RecursionError):
        return
    if len(splits) > 1:
        raise UserError(f"{folder} holds the splits {', '.join(splits)}. Choose with `split`.")
