"""The ways in which input can be wrong: as a whole, or in one row."""

from collections.abc import Iterable
from difflib import SequenceMatcher
from heapq import nlargest

_NEARLY = 0.08  # of likeness, which goes from 0 to 1
_MOST_CHOICES = 100  # more than any section has keys, but a folder may have a million files


class UserError(Exception):
    """Something that the user can fix. The message names the place, the cause and the fix."""


class Damaged(UserError):
    """A file is not what its format, or its own header, says."""


class RowRejected(ValueError):
    """One row can't become an example. `reason` is a stable code, from `drops.REASONS`; `detail` is for people."""

    def __init__(self, reason: str, detail: str) -> None:
        super().__init__(reason, detail)
        self.reason = reason
        self.detail = detail

    def __str__(self) -> str:
        return f"{self.reason}: {self.detail}"


# What a row's own content can make Python raise. `RowRejected` is a `ValueError`.
ROW_ERRORS = (RecursionError, TypeError, ValueError)


def as_rejection(error: Exception) -> RowRejected:
    """Returns the rejection for one of `ROW_ERRORS`, without the traceback that would keep the row in memory."""
    if isinstance(error, RowRejected):
        return error.with_traceback(None)
    if isinstance(error, RecursionError):
        return RowRejected("too_deep", "the row is nested too deeply")
    # Such as a date from Parquet, where JSON is needed.
    return RowRejected("bad_field", f"a value can't be written as text: {error!s:.200}")


def near_matches(word: str, choices: Iterable[str], likeness: float = 0.6) -> list[str]:
    """Returns the choice that is most like a word, whatever their case, and up to two that are nearly as like it."""
    scores = {choice: SequenceMatcher(None, choice.lower(), word.lower()).ratio() for choice in sorted(choices)}
    least = max(likeness, max(scores.values(), default=0) - _NEARLY)
    return nlargest(3, (choice for choice in scores if scores[choice] >= least), key=scores.__getitem__)


def suggest(word: str, choices: Iterable[str]) -> str:
    """Returns the sentence that follows "there is no such name": the nearest choices, or else all of them."""
    choices = sorted(choices)
    if nearest := near_matches(word, choices):
        return f"Did you mean {' or '.join(f'`{choice}`' for choice in nearest)}?"
    more = f", and {len(choices) - _MOST_CHOICES:,} more" if choices[_MOST_CHOICES:] else ""
    return f"Choose from: {', '.join(choices[:_MOST_CHOICES])}{more}."
