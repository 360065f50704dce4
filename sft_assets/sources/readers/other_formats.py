"""Files that people take for data, and that hold none which can be read. Each is told by its first bytes."""

import re

from sft_assets.core.errors import UserError
from sft_assets.sources.files import DataFile

_NEVER_READ = {
    rb"version https://git-lfs": "is a Git LFS pointer, not the data. Run `git lfs pull` there.",
    rb"(?s).{257}ustar(\0|  \0)": "is a tar archive. Unpack it, and point `path` at its files.",
    rb"7z\xbc\xaf|Rar!\x1a|\x04\x22\x4d\x18": "is packed with 7-Zip, RAR or LZ4. Unpack it.",
    rb"\x1f\x8b\x08": "is compressed twice. Unpack it once.",
    rb"\xd0\xcf\x11\xe0": "is an Excel workbook. Save it as CSV UTF-8.",
    rb"FEA1(?s:.*)\0": "is in version 1 of Feather. Save it again with `to_feather`.",
}
_WEB_PAGE = re.compile(rb"(?i)\s*<(!doctype html|html[ >])")


def refuse_other_formats(file: DataFile, start: bytes, is_text: bool) -> None:
    """Raises `UserError` if a file that has this start, once unpacked, is one of those. Text may be a web page."""
    for pattern, problem in _NEVER_READ.items():
        if re.match(pattern, start):
            raise UserError(f"{file} {problem}")
    if not is_text and _WEB_PAGE.match(start):
        raise UserError(f"{file} is a web page, not the data. Download it again, from the link to the raw file.")
