"""How a long task says how far it is."""

import logging
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext

log = logging.getLogger(__name__)

Advance = Callable[[int], None]
# Given what is being done, its size and its unit, yields a function to report each advance with.
Progress = Callable[[str, int, str], AbstractContextManager[Advance]]

_SECONDS_BETWEEN_LOG_LINES = 15


class Meter:
    def __init__(self, total: int) -> None:
        self.done = 0
        self._total = total
        self._started = self._reported = time.monotonic()

    @property
    def fraction(self) -> float:
        return self.done / max(self._total, self.done)

    @property
    def rate(self) -> float:
        return self.done / max(time.monotonic() - self._started, 1e-3)

    @property
    def seconds_left(self) -> float:
        return max(self._total - self.done, 0) / self.rate

    def is_due(self, seconds: float) -> bool:
        """Returns true at most once in so many seconds."""
        if time.monotonic() - self._reported <= seconds:
            return False
        self._reported = time.monotonic()
        return True


def no_progress(task: str, total: int, unit: str) -> AbstractContextManager[Advance]:
    return nullcontext(lambda amount: None)


@contextmanager
def logged_progress(task: str, total: int, unit: str) -> Iterator[Advance]:
    meter = Meter(total)

    def advance(amount: int) -> None:
        meter.done += amount
        if meter.done and meter.is_due(_SECONDS_BETWEEN_LOG_LINES):
            rate = f"{meter.rate / 1e6:.1f} M" if meter.rate >= 1e6 else f"{meter.rate:,.1f}"
            log.info(f"{task}: {meter.fraction:.0%}, {rate} {unit} a second, {meter.seconds_left:.0f} s left")

    yield advance
