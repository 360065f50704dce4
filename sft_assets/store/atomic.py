"""Files, folders and records that appear whole or not at all."""

import ctypes
import errno
import logging
import os
import shutil
import sys
import uuid
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from functools import lru_cache
from pathlib import Path
from typing import Any, TypeVar

import msgspec

from sft_assets.store.records import decode_record, encode_record

log = logging.getLogger(__name__)

T = TypeVar("T")

_AT_FDCWD = -100
_RENAME_EXCHANGE = 2  # macOS calls it RENAME_SWAP, with the same value
_SYNCING_THREADS = 8  # so that the file system commits many files at a time


@contextmanager
def new_file(path: Path, synced: bool = False) -> Iterator[Path]:
    """Yields a path to write; on success it replaces `path`. If `synced`, it is on the disk by then."""
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".{uuid.uuid4().hex}.draft")
    try:
        yield draft
        if synced:
            _sync(draft)
        draft.replace(path)
        if synced:
            _sync(path.parent)
    except BaseException:
        with suppress(OSError):
            draft.unlink()
        raise


@contextmanager
def new_folder(path: Path, scratch: Path, synced: bool = False) -> Iterator[Path]:
    """Yields a folder to fill; on success it replaces `path`, or what `path` is a link to.

    If `synced`, all that it holds is on the disk before it can be seen. An old folder that can't be removed, as on NFS
    while one of its files is open, is left for `clean`.
    """
    path = Path(os.path.realpath(path))
    new_parents = [parent for parent in path.parents if not parent.exists()]
    draft = _new_draft(path, scratch)
    try:
        yield draft
        if synced:
            with ThreadPoolExecutor(_SYNCING_THREADS) as threads:
                list(threads.map(_sync, [*draft.rglob("*"), draft]))
        if not path.exists():
            draft.rename(path)
        elif not _exchange(draft, path):
            _replace_in_two_steps(draft, path)
        if synced:
            for named in (path, *new_parents):
                _sync(named.parent)
    finally:
        shutil.rmtree(draft, ignore_errors=True)


def leftovers_of(path: Path) -> list[Path]:
    """Returns the hidden folders that `new_folder` has left beside a path."""
    path = Path(os.path.realpath(path))
    drafts = list(path.parent.glob(f".{path.name}.*.draft"))
    return [*drafts, *path.parent.glob(f".{path.name}.previous*")] if path.exists() else drafts


def discard(folder: Path, scratch: Path) -> None:
    """Removes a folder in one step. What can't be deleted yet waits in `scratch`."""
    with suppress(OSError):
        scratch.mkdir(parents=True, exist_ok=True)
        folder = folder.rename(scratch / uuid.uuid4().hex)
    shutil.rmtree(folder, ignore_errors=True)


def _new_draft(path: Path, scratch: Path) -> Path:
    """Makes a folder that can be renamed to `path`: in `scratch`, or beside `path` if that is on another mount."""
    draft = path.with_name(f".{path.name}.{uuid.uuid4().hex}.draft")
    scratch.mkdir(parents=True, exist_ok=True)
    draft.mkdir(parents=True)
    with suppress(OSError):
        draft = draft.rename(scratch / uuid.uuid4().hex)
    return draft


def _sync(path: Path) -> None:
    """Waits until a file's bytes, or a folder's names, are on the disk."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    except OSError as error:
        if error.errno not in (errno.EINVAL, errno.ENOTSUP):  # which a file system without syncing answers
            raise OSError(error.errno, error.strerror, str(path)) from None
    finally:
        os.close(descriptor)


def _exchange(first: Path, second: Path) -> bool:
    """Swaps two folders in one step. Returns False where the system or the file system can't."""
    libc = ctypes.CDLL(None)
    old, new = os.fsencode(first), os.fsencode(second)
    if sys.platform == "darwin":
        return libc.renamex_np(old, new, _RENAME_EXCHANGE) == 0
    return hasattr(libc, "renameat2") and libc.renameat2(_AT_FDCWD, old, _AT_FDCWD, new, _RENAME_EXCHANGE) == 0


def _replace_in_two_steps(draft: Path, path: Path) -> None:
    # A kill between the renames leaves the old folder whole under this name.
    previous = path.with_name(f".{path.name}.previous")
    shutil.rmtree(previous, ignore_errors=True)
    if previous.exists():
        previous = path.with_name(f"{previous.name}-{uuid.uuid4().hex}")
    path.rename(previous)
    try:
        draft.rename(path)
    except BaseException:
        previous.rename(path)
        raise
    shutil.rmtree(previous, ignore_errors=True)


def save_record(path: Path, record: Any) -> None:
    """Saves a value as JSON, with a checksum."""
    with new_file(path) as draft:
        draft.write_bytes(encode_record(record))


def load_record(path: Path, kind: type[T]) -> T | None:
    """Returns the saved record, or None if it is missing, damaged or of another kind: each can be built again."""
    try:
        return decode_record(path.read_bytes(), kind)
    except (FileNotFoundError, NotADirectoryError, msgspec.ValidationError):
        return None
    except (ValueError, msgspec.DecodeError):
        _warn_once(path, path.stat().st_ctime_ns)
        return None


@lru_cache
def _warn_once(path: Path, changed_ns: int) -> None:
    log.warning("%s was damaged on disk, and is not used.", path)
