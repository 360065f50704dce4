"""A unit of work: a bounded piece of one file, cut the same way for any number of workers."""

import errno
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import chain, islice
from typing import Any, Protocol, TypeVar

from sft_assets.core.errors import RowRejected, UserError
from sft_assets.core.notes import Note
from sft_assets.core.url_secrets import fail_without_secrets, hide_secrets
from sft_assets.core.utf8_texts import Utf8Texts
from sft_assets.sources.files import DataFile

T = TypeVar("T")

CONTAINERS = frozenset({dict, list})
UNIT_BYTES = 16 << 20
ROW_OVERHEAD = 100  # what a parsed row adds to a unit, besides its text
MAX_ROW_BYTES = 32 << 20
MAX_NESTING = 100
MAX_JUNK_ROWS = 100_000  # in one unit. Each would be held, and listed in the ledger.
MAX_BLANK_LINES = 2_000_000  # in one unit, which can't hold as many rows
BATCH_ROWS = 2048  # that are encoded together
_BATCH_ITEMS = 256
_IO_FAILURES = (errno.EIO, errno.ENOSPC, errno.EDQUOT, errno.EMFILE, errno.ENFILE, errno.ESTALE)


NULLS_DROPPED = Note(
    "null_fields",
    "null tool arguments were dropped, since Parquet and Arrow can't tell them from missing ones",
    advice="No key changes that: JSON keeps them.",
)


class Blank:
    """Stands for a blank line, which has a number but is no row."""


class NullsDropped(dict[str, Any]):
    """A row from which nulls were dropped that may have been real: a tool's arguments, stored as a struct."""


class Unit(Protocol):
    @property
    def size(self) -> int:
        """About how many of the file's bytes it stands for, for progress."""
        ...

    @property
    def unpacked_size(self) -> int:
        """About how many bytes its rows take, which in a packed file is far more."""
        ...

    @property
    def notes(self) -> tuple[Note, ...]:
        """What the reader noticed of the file. Each note comes with one of its units."""
        ...

    def rows(self) -> Iterator[Any]:
        """Yields one item for each row number: the row, or a `RowRejected`, or `Blank`."""
        ...


@dataclass(frozen=True)
class ParsedRows:
    items: list[Any]
    size: int
    notes: tuple[Note, ...] = ()
    text_size: int = 0  # of the unpacked text that they were parsed from

    @property
    def unpacked_size(self) -> int:
        return max(self.size, self.text_size) + ROW_OVERHEAD * len(self.items)

    def rows(self) -> Iterator[Any]:
        return iter(self.items)


@dataclass(frozen=True)
class TextBatch:
    """Rows of which only the text was taken. Each has some, and none has a column that the first lacks."""

    first_row: dict[str, Any]
    texts: Utf8Texts

    def __len__(self) -> int:
        return len(self.texts)


Batch = list[Any] | TextBatch
AnyBatch = TypeVar("AnyBatch", bound=Batch)


def in_batches(items: Iterable[T], size: int = _BATCH_ITEMS) -> Iterator[list[T]]:
    rest = iter(items)
    while batch := list(islice(rest, size)):
        yield batch


def limit_junk(file: DataFile, items: Iterable[Any]) -> Iterator[Any]:
    """Yields a unit's items. Raises if very many can't be read or hold nothing, as in a file that is not data."""
    return chain.from_iterable(limit_junk_in_batches(file, in_batches(items)))


def limit_junk_in_batches(file: DataFile, batches: Iterable[AnyBatch]) -> Iterator[AnyBatch]:
    junk = blank = 0
    for batch in batches:
        items = batch if isinstance(batch, list) else []
        odd = [item for item in items if type(item) not in CONTAINERS or not item]
        unusable = [item for item in odd if item is not Blank]
        junk += len(unusable)
        blank += len(odd) - len(unusable)
        if blank > MAX_BLANK_LINES:
            raise UserError(
                f"{file} has over {MAX_BLANK_LINES:,} blank lines within {UNIT_BYTES >> 20} MiB, which is the "
                "limit. Remove them."
            )
        if junk > MAX_JUNK_ROWS:
            example = unusable[-1].detail if isinstance(unusable[-1], RowRejected) else f"{unusable[-1]!r:.60}"
            raise UserError(
                f"{file} has over {MAX_JUNK_ROWS:,} rows of junk within {UNIT_BYTES >> 20} MiB, which is the "
                f"limit. One of them: {example.rstrip('.')}. Remove them, or check the source's `format`."
            )
        yield batch


def too_large() -> RowRejected:
    return RowRejected("too_large", f"the row is over the limit of {MAX_ROW_BYTES >> 20} MiB")


def bad_encoding(error: UnicodeDecodeError) -> RowRejected:
    byte = error.object[error.start]
    return RowRejected("bad_encoding", f"byte 0x{byte:02X} is not UTF-8. Set the source's `encoding`, such as cp1252.")


def out_of_memory(file: DataFile) -> UserError:
    return UserError(f"{file}: out of memory. Give it more, or use fewer `workers`.")


@contextmanager
def naming_file_in_errors(file: DataFile) -> Iterator[None]:
    """Turns any error in reading a file into a `UserError` that names the file."""
    try:
        yield
    except UserError:
        raise
    except MemoryError:
        raise out_of_memory(file) from None
    except (FileNotFoundError, PermissionError) as error:
        raise UserError(f"{file} can't be opened: {error.strerror or type(error).__name__}.") from None
    except UnicodeError as error:
        raise UserError(f"{file} is not in the encoding that it seems to be ({error}). Set `encoding`.") from None
    except Exception as error:  # each codec and file system has errors of its own
        is_systems = isinstance(error, ConnectionError | TimeoutError) or getattr(error, "errno", None) in _IO_FAILURES
        problem = "can't be read" if is_systems else "is damaged or cut short"
        fail_without_secrets(f"{file} {problem}: {hide_secrets(str(error), file.secret_url):.300}")
