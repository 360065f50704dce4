"""A pool of processes on this machine."""

import gc
import importlib
import os
import signal
import sys
import threading
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import BrokenExecutor, Future
from contextlib import contextmanager
from importlib.abc import MetaPathFinder
from itertools import islice
from typing import Any

# Unlike multiprocessing, loky neither forks Dagster's threads nor imports the caller's script again.
import loky

from sft_assets.core.errors import UserError
from sft_assets.workers.executor import Result, Task

# Each worker is one core's worth of work.
_ONE_THREAD = {"TOKENIZERS_PARALLELISM": "false", "RAYON_NUM_THREADS": "1", "OMP_NUM_THREADS": "1"}
# Left alone, glibc returns each large buffer to the system, and the next unit faults it in again.
_KEEP_BUFFERS = {"MALLOC_MMAP_THRESHOLD_": str(32 << 20), "MALLOC_TRIM_THRESHOLD_": str(128 << 20)}
# loky takes growth for a leak and restarts the worker, but counts mapped files as growth.
_NO_RESTARTS = {"LOKY_MAX_MEMORY_LEAK_SIZE": "1e18"}
_TASKS_AHEAD = 24


def available_cpus() -> int:
    """Returns how many CPUs this process may use, by its affinity and its container's limits."""
    return int(loky.cpu_count())


class ProcessPool:
    def __init__(self, workers: int) -> None:
        self._workers = workers
        self._pool: loky.ProcessPoolExecutor | None = None
        self._ahead: list[Future[Any]] = []

    def map(self, function: Callable[[Task], Result], tasks: Iterable[Task]) -> Iterator[Result]:
        running: deque[Future[Result]] = deque()
        with self._closing_on_error():
            for task in tasks:
                running.append(self._started().submit(function, task))
                while running and (running[0].done() or len(running) > 2 * self._workers):
                    yield running.popleft().result()
            while running:
                yield running.popleft().result()

    def start(self, module: str) -> None:
        """Starts the workers, and has them import the module of their tasks. It doesn't wait for them."""
        for _ in range(self._workers):
            self._started().submit(_import, module)

    def run_ahead(self, function: Callable[[Task], object], tasks: Iterable[Task]) -> None:
        """Queues the first few tasks for each worker, and returns without waiting for them."""
        with self._closing_on_error():
            for task in islice(tasks, _TASKS_AHEAD * self._workers):
                self._ahead.append(self._started().submit(function, task))

    def catch_up(self) -> list[Any]:
        """Drops the tasks from `run_ahead` that have not begun, and returns the results of the others."""
        begun = [future for future in reversed(self._ahead) if not _cancel(future)]
        self._ahead = []
        with self._closing_on_error():
            return [future.result() for future in begun]

    def close(self) -> None:
        if self._pool is not None:
            self._pool.shutdown(kill_workers=True)
            self._pool, self._ahead = None, []

    @contextmanager
    def _closing_on_error(self) -> Iterator[None]:
        try:
            yield
        except BrokenExecutor:
            self.close()
            raise UserError(
                "A worker process died, most often for lack of memory. Build again to resume, "
                "with fewer `workers` if it repeats."
            ) from None
        except BaseException:
            self.close()
            raise

    def _started(self) -> loky.ProcessPoolExecutor:
        if self._pool is None:
            environment = _ONE_THREAD | _KEEP_BUFFERS | _NO_RESTARTS
            self._pool = loky.ProcessPoolExecutor(
                self._workers, initializer=_prepare_worker, initargs=(os.getpid(),), env=environment
            )
        return self._pool


def _cancel(future: Future[Any]) -> bool:
    """Cancels a task unless it has begun, and tells whether it did."""
    if not future.cancel():
        return False
    # A closing pool fails each task in its queue. A cancelled one would refuse, and loky print a traceback.
    future.set_exception = lambda exception: None  # type: ignore[method-assign]
    return True


def _import(module: str) -> None:
    importlib.import_module(module)


class _WithoutPandas(MetaPathFinder):
    """Hides pandas, which pyarrow imports wherever it can. That takes a worker half a second, and serves it nothing."""

    def find_spec(self, name: str, path: object = None, target: object = None) -> None:
        if name == "pandas":
            raise ModuleNotFoundError("pandas is hidden from the workers of sft-assets", name=name)


def _keep_pandas_from_pyarrow() -> None:
    """Has pyarrow look for pandas while it is hidden. It looks only once, and a user's `transform` may import it."""
    sys.meta_path.insert(0, finder := _WithoutPandas())
    try:
        importlib.import_module("pyarrow").array([0])
    finally:
        sys.meta_path.remove(finder)


def _prepare_worker(parent: int) -> None:
    """Makes a worker leave Ctrl-C to its parent, and exit if that is killed."""

    def watch() -> None:
        while os.getppid() == parent:
            time.sleep(0.2)
        os._exit(1)

    gc.set_threshold(100_000)  # rows are many small containers, and make no cycles
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=watch, daemon=True).start()
    _keep_pandas_from_pyarrow()
