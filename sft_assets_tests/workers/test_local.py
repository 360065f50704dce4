import os

from sft_assets.workers.executor import map_in_bundles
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


def test_small_tasks_travel_together_and_their_results_keep_their_order():
    trips = []

    class Counting:
        def map(self, function, tasks):
            return (function(trips.append(task) or task) for task in tasks)

    assert list(map_in_bundles(Counting(), str, [1, 2, 1, 4, 3, 9, 1], lambda size: size / 4)) == list("1214391")
    assert trips == [[1, 2, 1], [4], [3, 9], [1]]
