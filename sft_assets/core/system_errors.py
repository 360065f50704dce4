"""Explain the operating system's errors, such as a full disk, a permission or a limit, and say how to fix them."""

import errno
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from sft_assets.core.errors import UserError
from sft_assets.core.url_secrets import hide_secrets

_NO_ROOM = (errno.ENOSPC, errno.EDQUOT)
_NO_MEMORY = "There is not enough memory. Free some or raise the limit, or build with fewer `workers`."
_NO_THREADS = "The system would start no more processes or threads. Raise `ulimit -u` or `-v`, or use fewer `workers`."
_ADVICE = {
    **dict.fromkeys((errno.EACCES, errno.EPERM), "Check its owner and permissions, and those of its folders."),
    **dict.fromkeys((errno.EMFILE, errno.ENFILE), "Raise the limit with `ulimit -n`, or use fewer `workers`."),
    **dict.fromkeys((errno.EIO, errno.ESTALE), "Check the disk or its mount, and try again."),
    **dict.fromkeys((errno.ENOTDIR, errno.EEXIST), "A file stands where a folder is needed. Move it."),
    **dict.fromkeys((errno.ENOLCK, errno.ENOSYS), "Choose a `root` on a file system that supports this."),
    errno.EISDIR: "A folder stands where a file is needed. Move it.",
    errno.EROFS: "Choose a place that can be written.",
    errno.EFBIG: "Raise `ulimit -f`, or use a file system that takes larger files.",
    errno.ENOENT: "If it was removed meanwhile, try again.",
}
# Python and the native libraries have no class for these, only words.
_BY_WORDS = {
    "can't start new thread": _NO_THREADS,
    "Failed to launch worker thread": _NO_THREADS,
    "failed to map segment from shared object": _NO_MEMORY,
    "Cannot allocate memory": _NO_MEMORY,
}


@contextmanager
def explaining_system_errors(place: Path | None = None) -> Iterator[None]:
    """Turns what the machine refused into a `UserError`. `place` is named where the error names no file."""
    try:
        yield
    except (UserError, BrokenPipeError):  # a closed pipe has nobody to tell
        raise
    except Exception as error:
        if message := explain_system_error(error, place):
            raise UserError(hide_secrets(message)) from None
        raise


def explain_system_error(error: BaseException, place: Path | None = None) -> str | None:
    """Returns the cause and the fix of an error, or None if it is not the machine's. A library may have wrapped it."""
    if isinstance(error, MemoryError):
        return _NO_MEMORY
    if isinstance(error, OSError):
        return _explain_os_error(error, place)
    if isinstance(error, RuntimeError | ImportError) or type(error).__module__.startswith("pyarrow"):
        for words, message in _BY_WORDS.items():
            if words in str(error):
                return message
    return explain_system_error(error.__cause__, place) if error.__cause__ else None


def raise_if_system_error(error: Exception, place: Path | None) -> None:
    """Raises a `UserError` if a file could not be read for a reason that says nothing of its bytes."""
    is_of_the_file = isinstance(error, OSError) and error.errno in (None, errno.ENOENT, errno.EINVAL, errno.EISDIR)
    if not is_of_the_file and (message := explain_system_error(error, place)):
        raise UserError(message) from None


def no_room(place: object) -> str:
    return f"There is no room left for {place}. Free some, as `sft-assets clean` may, and build again to resume."


def broken_link(path: Path) -> str | None:
    """Returns what to say of a link to a folder that is not there, or None if `path` is no such link."""
    if path.is_symlink() and not path.exists():
        return f"{path} is a link to {path.readlink()}, which doesn't exist. Make that folder, or mount it."
    return None


def _explain_os_error(error: OSError, place: Path | None) -> str:
    # Arrow names the file only in its message, which is long.
    named = re.search(r"local file '(.+)'", str(error))
    what = error.filename2 or error.filename or (named[1] if named else place)
    if error.errno in _NO_ROOM:
        return no_room(what) if what else "There is no room left on the disk. Free some, and try again."
    if error.errno == errno.EEXIST and isinstance(what, str) and (message := broken_link(Path(what))):
        return message
    if error.errno == errno.ENOMEM:
        return _NO_MEMORY
    if error.errno == errno.EAGAIN and not error.filename:
        return _NO_THREADS
    cause = os.strerror(error.errno) if named and error.errno else str(error.strerror or error).rstrip(".")
    advice = _ADVICE.get(error.errno or 0, "")
    return (f"Can't use {what}: {cause}. {advice}" if what else f"{cause}. {advice}").strip()
