"""The files of a dataset's config and split, in a Hub repository or a folder, as `datasets` finds them."""

import glob
import re
import sys
import uuid
from bisect import bisect_left
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from functools import cached_property
from typing import Any

import fsspec

from sft_assets.core.errors import UserError, suggest
from sft_assets.core.notes import Finding, Note
from sft_assets.recipe.partitions import Partition
from sft_assets.sources.card import Config, configs_of, options_of
from sft_assets.sources.files import CardOptions

PARTIAL_CONVERSION = Note(
    "partial_conversion",
    "the Hub converted only the start of this split to Parquet",
    "revision",
    "The rest is only in the dataset's own files, which are read without `revision`.",
    unit="source",
)
IDLE_CONFIG = Note(
    "idle_key",
    "`config` has no effect: no README.md defines it, or `subsets` decides",
    "config",
    "Remove it.",
    "",
    "source",
)
_CONVERTED_BRANCH = "refs/convert/parquet"
_CONVERTED_FILE = re.compile(r"[^/]+/(?P<folder>(?:partial-)?(?P<split>[^/]+?)(?:-part\d+)?)/\d{4,}\.parquet")


@dataclass(frozen=True)
class Choice:
    """Some of a dataset's files, with how its card says to read them."""

    names: list[str]
    options: CardOptions | None = None
    findings: list[Finding] = field(default_factory=list)


class FileNames:
    """The names of all a dataset's files, arranged so that finding one subset's doesn't go through the others'."""

    def __init__(self, names: Iterable[str]) -> None:
        self._sorted = sorted(names)

    @classmethod
    def of(cls, names: Iterable[str]) -> "FileNames":
        return names if isinstance(names, FileNames) else cls(names)

    def __iter__(self) -> Iterator[str]:
        return iter(self._sorted)

    def starting_with(self, prefix: str) -> list[str]:
        past_them = prefix + chr(sys.maxunicode)
        return self._sorted[bisect_left(self._sorted, prefix) : bisect_left(self._sorted, past_them)]

    @cached_property
    def have_converted_layout(self) -> bool:
        tables = [name for name in self if name.endswith(".parquet")]
        return bool(tables) and all(map(_CONVERTED_FILE.fullmatch, tables))

    @cached_property
    def converted_configs(self) -> dict[str, Config]:
        return _converted_configs(self)


def files_of_split(place: str, files: Iterable[str], card: bytes, partition: Partition) -> Choice:
    """Returns the files of the partition's config and splits. `card` is the README.md, which may define configs."""
    spec, files = partition.spec, FileNames.of(files)
    configs = configs_of(place, card)
    is_converted = _is_converted(files, partition, has_configs=bool(configs))
    if is_converted:
        configs = files.converted_configs
    config, folder = _choose_config(place, configs, spec.config, partition.subset)
    if folder and not files.starting_with(f"{folder}/"):
        folders = sorted({name.rpartition("/")[0] for name in files} - {""})
        raise UserError(f"{place} has no subset `{folder}`. {suggest(folder, folders)}")
    splits = splits_of(place, files, config.get("data_files"), folder)
    names = []
    for pattern in spec.split or ("train",):
        matches = [split for split in splits if fnmatchcase(split, pattern)]
        if not matches:
            raise UserError(f"{place} has no split `{pattern}`. Set `split` to one or more of: {', '.join(splits)}.")
        names += [name for split in matches for name in splits[split]]

    options, findings = options_of(place, config, spec)
    if is_converted and any("/partial-" in name for name in names):
        findings.append(Finding(PARTIAL_CONVERSION))
    if spec.config and (partition.subset or not configs):
        findings.append(Finding(IDLE_CONFIG))
    return Choice(list(dict.fromkeys(names)), options, findings)


def _is_converted(files: FileNames, partition: Partition, has_configs: bool) -> bool:
    """Returns whether these are the Hub's Parquet copies. At a commit or in a clone, only their layout tells."""
    spec = partition.spec
    if spec.revision == _CONVERTED_BRANCH:
        return True
    names_a_folder = any(name.endswith(".parquet") for name in files.starting_with(f"{spec.config}/"))
    is_commit = re.fullmatch("[0-9a-f]{40}", spec.revision or "") is not None
    return files.have_converted_layout and not has_configs and (names_a_folder or is_commit)


def _converted_configs(files: FileNames) -> dict[str, Config]:
    """Returns a config for each top folder. The folders within it are its splits."""
    folders: dict[str, dict[str, set[str]]] = {}
    for name in files:
        if name.endswith(".parquet") and "/" in name:
            splits = folders.setdefault(name.partition("/")[0], {})
            if match := _CONVERTED_FILE.fullmatch(name):
                splits.setdefault(match["split"], set()).add(f"{glob.escape(match['folder'])}/*.parquet")
    return {
        top: {"data_dir": top, "data_files": {split: sorted(patterns) for split, patterns in splits.items()}}
        for top, splits in folders.items()
    }


def _choose_config(place: str, configs: dict[str, Config], name: str | None, subset: str | None) -> tuple[Config, str]:
    """Returns the config, and the folder in which its patterns start. A subset is a config, or else a folder."""
    if subset and subset not in configs:
        return {}, subset
    name = subset or name
    if name is None:
        defaults = [
            key for key, config in configs.items() if config.get("default") or key == "default" or len(configs) == 1
        ]
        if configs and not defaults:
            raise UserError(f"{place} has several configs. Set `config` to one of: {', '.join(configs)}.")
        name = defaults[0] if defaults else "default"
    if name not in (configs or {"default": {}}):
        raise UserError(f"{place} has no config `{name}`. {suggest(name, configs or ['default'])}")
    config = configs.get(name, {})
    return config, str(config.get("data_dir") or "").strip("/")


def splits_of(place: str, files: Iterable[str], data_files: Any, folder: str) -> dict[str, list[str]]:
    """Returns the files of each split, by the patterns in `data_files` or else by their names."""
    from datasets.data_files import get_data_patterns, resolve_pattern, sanitize_patterns

    splits: dict[str, list[str]] = {}
    given = sanitize_patterns(data_files) if data_files else None
    all_patterns = [pattern for patterns in given.values() for pattern in patterns] if given else ["**"]
    with _in_memory(_within_reach(FileNames.of(files), folder, all_patterns)) as root:
        base = f"memory://{root}/{folder}".rstrip("/")
        patterns_of_split = given or get_data_patterns(base)
        for split, patterns in patterns_of_split.items():
            names = splits.setdefault(str(split), [])
            for pattern in patterns:
                if "://" in pattern or "::" in pattern or pattern.startswith("/") or ".." in pattern.split("/"):
                    raise UserError(f"{place}: its README.md points outside the repository, at {pattern!r}.")
                try:
                    names += sorted(url.partition(f"{root}/")[2] for url in resolve_pattern(pattern, base))
                except FileNotFoundError:
                    continue
    return splits


def _within_reach(files: FileNames, folder: str, patterns: list[str]) -> set[str]:
    """Returns the files that start as one of the patterns does, up to its first wildcard."""
    heads = {re.split(r"[*?\[]", pattern, maxsplit=1)[0] for pattern in patterns}
    return {name for head in heads for name in files.starting_with(f"{folder}/{head}" if folder else head)}


@contextmanager
def _in_memory(files: Iterable[str]) -> Iterator[str]:
    """Yields an in-memory folder of empty files with these names, for `datasets` to resolve without a request."""
    memory = fsspec.filesystem("memory")
    root = uuid.uuid4().hex
    paths = [f"/{root}/{name}" for name in files]
    for path in paths:
        memory.pipe_file(path, b"")
    try:
        yield root
    finally:
        for path in paths:  # `rm` would go through all the files for each one
            memory.rm_file(path)
