r"""Users' regular expressions, with a limit on their time.

They are Python's, so `\b`, `\w` and `(?i)` know every script, which RE2's don't. A search that passes the limit stops
the build and decides no row's fate, so a slower machine never gives other data.
"""

import math
import re
import time

import regex

from sft_assets.core.errors import UserError
from sft_assets.rows.rules.base import RuleFailed

# A pattern has some seconds in hand, and earns more with each text, some hundred times what a sound pattern needs.
SPARE_SECONDS = 3.0
_SECONDS_PER_TEXT, _SECONDS_PER_CHARACTER = 1e-4, 5e-6
_MOST_REPEATS = 100_000
_COUNT = re.compile(r"(\))?\s*\{\s*(\d+)")


class BoundedPattern:
    def __init__(self, key: str, pattern: str) -> None:
        self._key = key
        self._spare_seconds = SPARE_SECONDS
        if _repeats(pattern) > _MOST_REPEATS:
            raise UserError(f"`{key}` repeats something over {_MOST_REPEATS:,} times. For a length, use `where`.")
        try:
            self._pattern = regex.compile(pattern, regex.VERSION0)
        except (regex.error, RecursionError, OverflowError, ValueError, KeyError) as error:
            raise UserError(f"`{key}` is not a regular expression: {error}.") from None

    def search(self, text: str) -> tuple[int, int] | None:
        """Returns the span of the first match, or None. Raises `RuleFailed` if the pattern has used up its time."""
        allowed = self._spare_seconds + _SECONDS_PER_TEXT + _SECONDS_PER_CHARACTER * len(text)
        started = time.thread_time()
        try:
            match = self._pattern.search(text, timeout=allowed, concurrent=False)
        except (TimeoutError, MemoryError):
            self._spare_seconds = SPARE_SECONDS
            raise RuleFailed(
                f"the pattern of `{self._key}` takes too long. A repeat inside a repeat, as in `(a+)+`, "
                "or a `.*` at its start does that: a pattern is found anywhere without one."
            ) from None
        self._spare_seconds = min(max(allowed - (time.thread_time() - started), 0), SPARE_SECONDS)
        return match and match.span()


def _repeats(pattern: str) -> int:
    """Returns at most how many copies of an item compiling makes, since it writes out each `{n}`."""
    counts = [(bool(group), max(int(count[:12]), 1)) for group, count in _COUNT.findall(pattern)]
    of_items = max((count for is_of_group, count in counts if not is_of_group), default=1)
    return of_items * math.prod(count for is_of_group, count in counts if is_of_group)
