"""A source's files: which ones hold data, and how to open one wherever it is."""

import os
from collections.abc import Sequence
from pathlib import Path, PurePosixPath
from typing import Annotated, BinaryIO, Literal

import msgspec

from sft_assets.core.errors import UserError

FORMAT_OF_SUFFIX = {
    **dict.fromkeys((".json", ".jsonl", ".ndjson", ".jl"), "json"),
    **dict.fromkeys((".parquet", ".pq"), "parquet"),
    **dict.fromkeys((".arrow", ".feather"), "arrow"),
    **dict.fromkeys((".csv", ".tsv"), "csv"),
    **dict.fromkeys((".txt", ".text", ".md"), "text"),
}
COMPRESSED_SUFFIXES = (".gz", ".gzip", ".zst", ".zstd", ".bz2", ".xz")
_SIDE_NAMES = {"dataset_info.json", "dataset_infos.json", "dataset_dict.json", "croissant.json"}
_SIDE_NAMES |= {"_success", "_metadata", "_common_metadata"}  # Spark's


class HubPlace(msgspec.Struct, frozen=True):
    repo: str
    commit: str


_Character = Annotated[str, msgspec.Meta(min_length=1, max_length=1)]


class CardOptions(msgspec.Struct, frozen=True, omit_defaults=True):
    """How a dataset's card says to read its files. The first six are the recipe's keys of the same names."""

    field: str | None = None
    encoding: str | None = None
    delimiter: str | None = None
    quotes: bool | None = None
    header_line: Annotated[int, msgspec.Meta(gt=0)] | None = None  # without a header, the first line of data
    documents: Literal["file", "line", "paragraph"] | None = None
    has_header: bool = True
    names: tuple[str, ...] | None = None  # of a CSV's columns
    columns: tuple[str | int, ...] | None = None  # the only ones to read
    quotechar: _Character = '"'
    escapechar: _Character | None = None
    doublequote: bool = True
    skipinitialspace: bool = False


class DataFile(msgspec.Struct, frozen=True):
    name: str  # within the source, as the ledger gives it
    location: str  # a path, a URL without its secrets, or the name within a Hub repository
    size: int
    digest: str  # of the content
    stamp: str = ""  # of a local file's metadata: while it holds, the digest does
    hub: HubPlace | None = None
    card: CardOptions | None = None
    secret_url: str = ""  # what opens it, if `location` doesn't. It goes to workers, and never into a record.

    def __repr__(self) -> str:
        return f"DataFile({str(self)!r}, size={self.size}, digest={self.digest!r})"

    def __str__(self) -> str:
        return f"{self.hub.repo}/{self.location}" if self.hub else self.location

    @property
    def is_local(self) -> bool:
        return self.hub is None and "://" not in self.location

    def open(self, whole: bool = True) -> BinaryIO:
        """Opens the file for reading. `whole` says that all of it will be read, so that a Hub file is worth caching."""
        if self.hub:
            from sft_assets.sources.hub_client import open_hub_file

            return open_hub_file(self.hub.repo, self.hub.commit, self.location, self.size, whole)
        if self.is_local:
            return Path(self.location).open("rb")
        url = self.secret_url or self.location
        if is_web(url):
            from sft_assets.sources.web import open_web_file

            return open_web_file(url, self.size)
        from sft_assets.store.remote import filesystem

        system, path = filesystem(url)
        return system.open(path, "rb")

    def require_unchanged(self) -> None:
        if self.stamp and stamp_of(Path(self.location).stat()) != self.stamp:
            raise UserError(f"{self} changed while it was being read. Build again once it is at rest.")


def is_web(url: str) -> bool:
    return url.lower().startswith(("http://", "https://"))


def stamp_of(stat: os.stat_result) -> str:
    """Returns a string that changes whenever the file does.

    The change time catches an edit that keeps the size and restores the modification time.
    """
    return f"{stat.st_size}-{stat.st_mtime_ns}-{stat.st_ctime_ns}-{stat.st_ino}"


def suffix_of(name: str) -> str:
    """Returns the suffix that tells the format, in lower case: `.jsonl` for `A.JSONL.gz`."""
    stem, suffix = _split_suffix(name.rpartition("/")[2].lower())
    return _split_suffix(stem)[1] if suffix in COMPRESSED_SUFFIXES else suffix


def _split_suffix(name: str) -> tuple[str, str]:
    """Returns a file's stem and suffix, as `pathlib` would at ten times the cost."""
    stem, dot, ending = name.rpartition(".")
    return (stem, dot + ending) if stem and ending else (name, "")


def is_side_file(name: str, beside_arrow: bool) -> bool:
    """Returns whether a file is one that comes with data but holds none, such as a README or a tool's metadata."""
    parts = PurePosixPath(name.lower()).parts
    base = parts[-1]
    is_hidden = any(part.startswith(".") or part in ("__macosx", "__pycache__") for part in parts)
    is_documentation = base.removesuffix(".md").removesuffix(".txt") in ("readme", "license", "licence")
    is_datasets_state = base == "state.json" or (base.startswith("cache-") and base.endswith(".arrow"))
    return is_hidden or is_documentation or base in _SIDE_NAMES or (beside_arrow and is_datasets_state)


def choose_data_files(names: Sequence[str], place: str, any_suffix: bool) -> tuple[list[str], list[str]]:
    """Returns the files that hold data, and the skipped ones that the user may have thought did."""
    beside_arrow = any(name.endswith(".arrow") for name in names)
    candidates = [name for name in names if not is_side_file(name, beside_arrow)]
    formats = {name: FORMAT_OF_SUFFIX.get(suffix_of(name)) for name in candidates}
    chosen = candidates if any_suffix else [name for name, kind in formats.items() if kind not in (None, "text")]
    scripts = [name for name in candidates if name.endswith(".py") and "/" not in name]
    if scripts and not chosen:
        raise UserError(
            f"{place} is a script dataset: it has {scripts[0]} and no data files, and scripts are never run. "
            "Download the data, and point `path` at it. (For a folder of plain text, set `format: text`.)"
        )
    chosen = chosen or [name for name, kind in formats.items() if kind]
    if not chosen:
        found = f" It has {', '.join(candidates[:3])}; set `format` to read those." if candidates else ""
        raise UserError(f"{place} has no JSON, Parquet, Arrow, CSV or text files.{found}")
    return chosen, sorted(set(candidates) - set(chosen))
