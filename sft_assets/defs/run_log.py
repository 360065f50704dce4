"""Bring the core's log and errors into a Dagster run."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager

import dagster as dg

from sft_assets.core.errors import UserError
from sft_assets.core.system_errors import explaining_system_errors


class _ToRunLog(logging.Handler):
    def __init__(self, run_log: logging.Logger) -> None:
        super().__init__(logging.INFO)
        self._run_log = run_log

    def emit(self, record: logging.LogRecord) -> None:
        self._run_log.log(record.levelno, record.getMessage())


class _WithoutConsole(logging.Logger):
    def isEnabledFor(self, level: int) -> bool:
        return self.name != "dagster" and super().isEnabledFor(level)


def keep_runs_off_the_terminal() -> None:
    """Silences the logger that prints each event of this process's runs. The UI still shows them all.

    Dagster makes it anew for each run, at DEBUG, and drops a job's own loggers when only some assets are selected.
    """
    logging.setLoggerClass(_WithoutConsole)


@contextmanager
def logging_to(run_log: logging.Logger) -> Iterator[None]:
    """Sends the core's log to the run's, and shows a user's mistake as its message alone."""
    core, handler = logging.getLogger("sft_assets"), _ToRunLog(run_log)
    level = core.level
    core.addHandler(handler)
    core.setLevel(logging.INFO)
    try:
        with explaining_system_errors():
            yield
    except UserError as error:
        raise dg.Failure(str(error), allow_retries=False) from None
    finally:
        core.removeHandler(handler)
        core.setLevel(level)
