"""Requests to the Hugging Face Hub, with retries, and with errors that say what to do."""

import errno
import logging
import os
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import BinaryIO, TypeVar

import httpx2
from huggingface_hub import HfFileSystem, constants, errors, hf_hub_download, try_to_load_from_cache
from huggingface_hub.file_download import repo_folder_name
from huggingface_hub.hf_file_system import HfFileSystemResolvedRepositoryPath
from huggingface_hub.utils import disable_progress_bars, validate_repo_id

from sft_assets.core.errors import UserError
from sft_assets.core.url_secrets import hide_secrets

log = logging.getLogger(__name__)
T = TypeVar("T")

_WAITS = (0.5, 1, 2, 4, 8, 16)
_LONGEST_WAIT = 300
_READ_AHEAD, _LONGEST_READ_AHEAD = 64 << 10, 64 << 20
_CACHE_REFUSALS = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG, errno.EACCES, errno.EROFS)


class _DownloadFailed(Exception):
    """A transfer broke off for a reason other than an HTTP status."""


_HUB_ERRORS = (
    _DownloadFailed,
    errors.HfHubHTTPError,
    errors.LocalEntryNotFoundError,
    errors.OfflineModeIsEnabled,
    httpx2.TransportError,
)
_TRANSFER_ERRORS = (OSError, RuntimeError, errors.XetDownloadError)


def ask_hub(repo: str, request: Callable[[], T]) -> T:
    """Returns the result of `request`, trying again after a failure that may pass. Others become a `UserError`."""
    for wait in (*_WAITS, None):
        try:
            return request()
        except _HUB_ERRORS as error:
            cause = error.__cause__ if isinstance(error, errors.LocalEntryNotFoundError) and error.__cause__ else error
            pause = _pause(cause, wait)
            if pause is None:
                raise UserError(_explain(repo, cause)) from None
            log.warning("%s: the Hub failed (%s). Trying again in %g s.", repo, _status(cause) or "no answer", pause)
            time.sleep(pause)
    raise AssertionError("the last attempt returns or raises")


def _status(error: BaseException) -> int | None:
    return error.response.status_code if isinstance(error, errors.HfHubHTTPError) else None


def _pause(error: BaseException, wait: float | None) -> float | None:
    """Returns how many seconds to wait before trying again, or None if that won't help."""
    if wait is None or isinstance(error, httpx2.TransportError | _DownloadFailed):
        return wait
    if not isinstance(error, errors.HfHubHTTPError) or _status(error) not in (408, 429, 500, 502, 503, 504):
        return None
    headers = error.response.headers
    asked = headers.get("Retry-After") or headers.get("RateLimit", "").rpartition("t=")[2]
    return min(float(asked), _LONGEST_WAIT) if asked.isdecimal() else wait


def _explain(repo: str, error: BaseException) -> str:
    """Returns a message that says what to do. It never quotes the request, which may carry a token."""
    if isinstance(error, _DownloadFailed):
        return f"{repo}: {error}. Build again later, or try HF_HUB_DISABLE_XET=1."
    if isinstance(error, errors.GatedRepoError):
        return f"{repo} is gated. Accept its terms at {constants.ENDPOINT}/datasets/{repo}, and set HF_TOKEN."
    if isinstance(error, errors.RevisionNotFoundError):
        return f"{repo} has no such `revision`."
    if isinstance(error, errors.RepositoryNotFoundError):
        return f"The Hub has no dataset {repo} that you can see. Check the name; if it is private, set HF_TOKEN."
    if constants.is_offline_mode():
        return f"{repo} is not in the Hub's cache, and HF_HUB_OFFLINE is set."
    if status := _status(error):
        return f"{repo}: the Hub answered with HTTP {status}. Check HF_TOKEN and HF_ENDPOINT, or build again later."
    return f"{repo}: can't reach {constants.ENDPOINT}. Check HF_ENDPOINT and the network, or set HF_HUB_OFFLINE=1."


def download(repo: str, commit: str, name: str) -> Path:
    with disable_progress_bars():
        return Path(ask_hub(repo, partial(_download_once, repo, commit, name)))


def _download_once(repo: str, commit: str, name: str) -> str:
    try:
        with explaining_the_cache(repo, name):
            return hf_hub_download(repo, name, repo_type="dataset", revision=commit)
    except _HUB_ERRORS:
        raise
    except _TRANSFER_ERRORS as error:
        raise _DownloadFailed(f"the download of {name} failed ({hide_secrets(str(error)):.300})") from None


@contextmanager
def explaining_the_cache(repo: str, name: str) -> Iterator[None]:
    """Turns a refusal by the disk of the Hub's cache into a `UserError`."""
    try:
        yield
    except _HUB_ERRORS:
        raise
    except _TRANSFER_ERRORS as error:
        for code in _CACHE_REFUSALS:
            # hf_xet gives the system's error only as text.
            if getattr(error, "errno", None) == code or os.strerror(code) in str(error):
                raise UserError(
                    f"{repo}: can't save {name} in the Hub's cache, {constants.HF_HUB_CACHE}: {os.strerror(code)}. "
                    "Make room there, or set HF_HUB_CACHE to another folder."
                ) from None
        raise


def cache_of(repo: str) -> Path:
    validate_repo_id(repo)
    return Path(constants.HF_HUB_CACHE, repo_folder_name(repo_id=repo, repo_type="dataset"))


def is_cached(repo: str, commit: str, name: str) -> bool:
    return isinstance(try_to_load_from_cache(repo, name, revision=commit, repo_type="dataset"), str)


def open_hub_file(repo: str, commit: str, name: str, size: int, whole: bool) -> BinaryIO:
    """Opens a file from the cache. One that is not there is downloaded if `whole`, and else fetched by range."""
    if whole or is_cached(repo, commit, name):
        return download(repo, commit, name).open("rb")  # for a cached file of a commit, this makes no request
    return open_ranges(repo, commit, name, size, read_ahead=True)


def open_ranges(repo: str, commit: str, name: str, size: int, read_ahead: bool) -> BinaryIO:
    """Opens a file to be fetched by range. Each request reads further ahead, so that a long read takes few."""
    file = _ListedFileSystem(repo, commit).open(name, size=size, block_size=_READ_AHEAD)
    cache, fetch = file.cache, file.cache.fetcher

    def fetch_and_speed_up(start: int, stop: int) -> bytes:
        if read_ahead:
            cache.blocksize = min(2 * cache.blocksize, _LONGEST_READ_AHEAD)
        return _fetch_range(repo, size, fetch, start, stop)

    cache.fetcher = fetch_and_speed_up
    return file


class _ListedFileSystem(HfFileSystem):
    """Opens files of one commit that are known to exist, without listing the repository again in every worker."""

    cachable = False

    def __init__(self, repo: str, commit: str) -> None:
        super().__init__()
        self._root = HfFileSystemResolvedRepositoryPath("dataset", repo, commit, "")

    def resolve_path(self, path: str, revision: str | None = None) -> HfFileSystemResolvedRepositoryPath:
        return replace(self._root, path_in_repo=path.removeprefix(f"{self._root.root}/"))

    def isdir(self, path: str, revision: str | None = None) -> bool:
        return False


def _fetch_range(repo: str, size: int, fetch: Callable[[int, int], bytes], start: int, stop: int) -> bytes:
    """Returns the bytes from `start` to `stop`, or raises a `UserError`. `fetch` has retries of its own."""
    try:
        data = fetch(start, stop)
        if len(data) == size:  # a mirror may ignore the range, which `HfFileSystem` doesn't notice
            return data[start:stop]
        if len(data) != stop - start:
            raise httpx2.ReadError("the answer was cut short")
        return data
    except _HUB_ERRORS as error:
        raise UserError(_explain(repo, error)) from None
