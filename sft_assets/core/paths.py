"""Tell a file from what only has a file's name. Opening a named pipe would wait for ever."""

import os
import stat
from pathlib import Path

from sft_assets.core.errors import UserError

MAX_TEMPLATE_BYTES = 1 << 20
_KINDS = {
    stat.S_IFDIR: "a folder",
    stat.S_IFIFO: "a named pipe",
    stat.S_IFSOCK: "a socket",
    stat.S_IFCHR: "a device",
    stat.S_IFBLK: "a device",
}


def stat_of_file(path: Path) -> os.stat_result:
    """Returns the status of a regular file, following links. Raises `UserError` for anything else that is there."""
    try:
        status = path.stat()
    except OSError as error:
        if not os.path.islink(path):  # noqa: PTH114, since `is_symlink` can raise too
            raise
        raise UserError(f"{path} is a link to {path.readlink()}, which can't be opened: {error.strerror}.") from None
    if not stat.S_ISREG(status.st_mode):
        advice = "" if stat.S_ISDIR(status.st_mode) else " Save its content in a file, which can be read twice."
        raise UserError(f"{path} is {_KINDS.get(stat.S_IFMT(status.st_mode), 'something else')}, not a file.{advice}")
    return status
