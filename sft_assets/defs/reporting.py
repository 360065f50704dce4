"""Bring the core's log and errors into a Dagster run."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager

import dagster as dg

from sft_assets.core.errors import UserError
from sft_assets.core.mishaps import explaining_mishaps


class _ToRunLog(logging.Handler):
    def __init__(self, run_log: logging.Logger) -> None:
        super().__init__(logging.INFO)
        self._run_log = run_log

    def emit(self, record: logging.LogRecord) -> None:
        self._run_log.log(record.levelno, record.getMessage())


@contextmanager
def reporting_to(run_log: logging.Logger) -> Iterator[None]:
    """Sends the core's log to the run's, and shows a user's mistake as its message alone."""
    core, handler = logging.getLogger("sft_assets"), _ToRunLog(run_log)
    level = core.level
    core.addHandler(handler)
    core.setLevel(logging.INFO)
    try:
        with explaining_mishaps():
            yield
    except UserError as error:
        raise dg.Failure(str(error), allow_retries=False) from None
    finally:
        core.removeHandler(handler)
        core.setLevel(level)
