"""On PYTHONPATH, puts the clock of Dagster's scheduler ahead by a day for each byte of the file DAYS_AHEAD.

Cron has no step under a minute, so a test of several ticks would otherwise spend minutes waiting.
"""

import gc
import os
import sys
from datetime import UTC, datetime, timedelta
from pathlib import Path

gc.set_threshold(100_000)  # as the command line does, since each of a dozen processes imports Dagster

if "dagster._daemon" in sys.orig_argv:
    from dagster._daemon import controller
    from dagster._scheduler import scheduler

    def _now():
        return datetime.now(UTC) + timedelta(days=Path(os.environ["DAYS_AHEAD"]).stat().st_size)

    scheduler.get_current_datetime = _now
    scheduler._get_next_scheduler_iteration_time = lambda start: start + 0.3
    controller.DEFAULT_DAEMON_INTERVAL_SECONDS = 1  # between looks for a backfill
