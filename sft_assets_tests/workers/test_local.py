import os

from sft_assets.workers.executor import in_bundles
from sft_assets.workers.local import ProcessPool


def test_a_worker_that_grows_is_not_restarted():
    def hold(megabytes):
        import builtins
        import time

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
