"""Keep the parts of a Hub file that are needed, where they are too little of it to download it all."""

from collections.abc import Callable
from pathlib import Path
from typing import BinaryIO

from sft_assets.core.spans import Span, merge_spans
from sft_assets.sources.files import DataFile
from sft_assets.sources.hub_client import cache_of, explaining_the_cache, is_cached, open_ranges
from sft_assets.sources.partial_file import read_span
from sft_assets.store.atomic import new_file
from sft_assets.store.fingerprint import fingerprint

VERSION = 1
# The Hub allows some 16 requests a second, so a further request has to spare this many bytes to be worth making.
_BYTES_A_REQUEST = 8 << 20
_FEW_REQUESTS = 4
_SMALL_FILE = 1 << 20
_LARGEST_REQUEST = 128 << 20


def open_needed_parts(file: DataFile, purpose: str, find_spans: Callable[[BinaryIO], list[Span]]) -> BinaryIO:
    """Opens a local copy that has at least the spans which `find_spans` names. `purpose` tells such copies apart."""
    assert file.hub is not None
    repo, commit = file.hub.repo, file.hub.commit
    # In the repository's folder, so that it is removed with the rest.
    copy = cache_of(repo) / ".sft-assets" / fingerprint(VERSION, file.digest, purpose)
    if copy.is_file() and copy.stat().st_size == file.size:
        return copy.open("rb")
    if file.size < _SMALL_FILE or is_cached(repo, commit, file.location):
        return file.open()
    with open_ranges(repo, commit, file.location, file.size, read_ahead=False) as remote:
        spans = _worth_fetching(find_spans(remote), file.size)
        if spans is None:
            return file.open()
        with explaining_the_cache(repo, file.location):
            _save_spans(remote, spans, file.size, copy)
            (cache_of(repo) / "snapshots").mkdir(exist_ok=True)  # without it, `hf cache ls` calls the folder corrupt
    return copy.open("rb")


def _worth_fetching(needed: list[Span], size: int) -> list[Span] | None:
    """Returns the spans to ask for, or None if they come to over half of the file."""
    spans = merge_spans(needed, gap=1 << 16)
    if len(spans) > _FEW_REQUESTS:
        spans = merge_spans(spans, gap=_BYTES_A_REQUEST)
    return spans if 2 * sum(stop - start for start, stop in spans) <= size else None


def _save_spans(remote: BinaryIO, spans: list[Span], size: int, path: Path) -> None:
    """Writes a sparse file of the whole size, with the spans in their places."""
    with new_file(path) as draft, draft.open("wb") as copy:
        copy.truncate(size)
        for start, stop in reversed(spans):  # the end of the file was read last, and may still be at hand
            copy.seek(start)
            for first in range(start, stop, _LARGEST_REQUEST):
                copy.write(read_span(remote, (first, min(first + _LARGEST_REQUEST, stop))))
