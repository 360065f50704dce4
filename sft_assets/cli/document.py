"""`--json`: a command's result as one JSON document, with standard output to itself.

A command returns a `Document`, or raises `Failed` with one. `main` prints it if `--json` was given.
"""

import json
import os
import sys
from typing import Any, TextIO

from sft_assets.core.errors import UserError

Document = dict[str, Any]  # its values may be dataclasses and structs

VERSION = 1


class Failed(UserError):
    """A command failed, and has a result all the same, such as the datasets that it did build."""

    def __init__(self, message: str, document: Document | None = None) -> None:
        super().__init__(message)
        self.document = document or {}


def asks_for_json(arguments: list[str]) -> bool:
    """Returns whether `--json` is among the options. It is asked before they are parsed, since that may fail."""
    options = arguments[: arguments.index("--")] if "--" in arguments else arguments
    return "--json" in options and "--help" not in options


def reserve_standard_output() -> TextIO:
    """Returns standard output. Whatever else is printed from now on, by a worker too, goes to standard error."""
    sys.stdout.flush()
    reserved = os.fdopen(os.dup(1), "w", encoding="ascii")
    os.dup2(2, 1)
    return reserved


def write_document(stream: TextIO, document: Document, error: str | None) -> None:
    """Writes one line of ASCII, so that no text in it can drive a terminal or upset a locale."""
    import msgspec

    whole = {"ok": error is None, "error": error, **document, "json_version": VERSION}
    with stream:
        stream.write(json.dumps(whole, default=lambda value: msgspec.to_builtins(value, enc_hook=os.fspath)) + "\n")
