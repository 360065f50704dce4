"""How a command ends: its last words, its JSON document and its exit code."""

import os
import sys
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field

import typer

from sft_assets.cli.document import Document, Failed, reserve_standard_output, write_document
from sft_assets.core.errors import UserError
from sft_assets.core.system_errors import explaining_system_errors

FAILED, WRONG_USAGE, INTERRUPTED, PIPE_CLOSED = 1, 2, 130, 141


@dataclass(frozen=True)
class _Ending:
    code: int = 0
    error: str | None = None
    document: Document = field(default_factory=dict)


def run_to_the_end(command: Callable[[], Document | None], as_json: bool) -> None:
    """Runs a command, and exits unless it succeeds. With `as_json`, it prints one document however it ends."""
    if not as_json:
        ending = _ending_of(command)
    else:
        stream = reserve_standard_output()
        try:
            ending = _ending_of(command)
        except Exception as error:
            write_document(stream, {}, f"This is a fault of sft-assets: {error!r}")
            raise
        written = _ending_of(lambda: write_document(stream, ending.document, ending.error))
        ending = ending if ending.code else written
    if ending.code:
        _give_up_output()
        sys.exit(ending.code)


def _ending_of(command: Callable[[], Document | None]) -> _Ending:
    try:
        with explaining_system_errors():
            return _Ending(document=_flushed(command) or {})
    except UserError as error:
        _show_error(str(error))
        return _Ending(FAILED, str(error), error.document if isinstance(error, Failed) else {})
    except typer.TyperException as error:
        error.show()  # type: ignore[attr-defined]
        return _Ending(WRONG_USAGE, error.format_message())
    except KeyboardInterrupt:
        return _Ending(INTERRUPTED, "Interrupted.")
    except BrokenPipeError:  # as under `| head`
        return _Ending(PIPE_CLOSED, "The output was closed.")


def _flushed(command: Callable[[], Document | None]) -> Document | None:
    try:
        return command()
    except SystemExit as stop:
        if isinstance(stop.__context__, BrokenPipeError):  # rich and typer would exit as if the command had failed
            raise stop.__context__ from None
        raise
    finally:
        if sys.stdout:
            sys.stdout.flush()  # at exit, its failure could not be explained


def _show_error(message: str) -> None:
    with suppress(OSError):  # there is nowhere left to say it
        try:
            from sft_assets.views.console import show_error
        except (ImportError, MemoryError, OSError):  # the machine may refuse this as it refused the work
            print(f"Error: {message}", file=sys.stderr)
        else:
            show_error(message)


def _give_up_output() -> None:
    """Drops what could not be written, which Python would try again at exit, and complain of."""
    for stream in filter(None, (sys.stdout, sys.stderr)):
        try:
            stream.flush()
        except OSError:
            os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())
