import os
import time
from concurrent.futures import Future

import pytest

from sft_assets.workers.executor import in_bundles
from sft_assets.workers.local import ProcessPool


def test_a_worker_that_grows_is_not_restarted():
    def hold(megabytes):
        import builtins

        builtins.held = b"x" * (megabytes << 20)
        time.sleep(1.1 if megabytes else 0)  # the pool looks at a worker's memory once a second
        return os.getpid()

    pool = ProcessPool(1)
    try:
        assert len(set(pool.map(hold, [0, 400, 0]))) == 1
    finally:
        pool.close()


def test_small_tasks_travel_together():
    assert list(in_bundles([1, 2, 1, 4, 3, 9, 1], lambda size: size / 4)) == [[1, 2, 1], [4], [3, 9], [1]]


def test_ctrl_c_while_catching_up_kills_the_workers_without_a_traceback(monkeypatch, caplog):
    def interrupt(future):
        raise KeyboardInterrupt

    pool = ProcessPool(1)
    (worker,) = pool.map(lambda _: os.getpid(), [0])
    pool.run_ahead(time.sleep, [5] * 20)
    time.sleep(0.1)  # for the first to begin
    monkeypatch.setattr(Future, "result", interrupt)
    with pytest.raises(KeyboardInterrupt):
        pool.catch_up()
    assert caplog.text == ""
    with pytest.raises(ProcessLookupError):
        os.kill(worker, 0)
