"""Plain Ray tasks, on a cluster whose nodes all see the root and the sources."""

import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from functools import cached_property
from typing import Any

from sft_assets.core.errors import UserError
from sft_assets.workers.credentials import Credentials
from sft_assets.workers.executor import Result, Task


class RayTasks:
    def __init__(self) -> None:
        self._connected_here = False

    @cached_property
    def _ray(self) -> Any:
        """Joins the cluster, when there is first something to run."""
        try:
            import ray
        except ImportError:
            raise UserError("`executor: ray` needs Ray. Install it with `pip install 'sft-assets[ray]'`.") from None
        if not ray.is_initialized():
            if not os.environ.get("RAY_ADDRESS"):
                raise UserError("`executor: ray` needs a running cluster. Set RAY_ADDRESS to its address.")
            try:
                ray.init(os.environ["RAY_ADDRESS"], log_to_driver=False, logging_level="ERROR")
            except (ConnectionError, ray.exceptions.RayError) as error:
                raise UserError(f"Can't join the Ray cluster at RAY_ADDRESS: {error}") from None
            self._connected_here = True
        return ray

    def map(self, function: Callable[[Task], Result], tasks: Iterable[Task]) -> Iterator[Result]:
        # A task whose node dies runs again elsewhere. That is safe, since it would write the same bytes.
        remote = self._ray.remote(num_cpus=1, max_retries=5, scheduling_strategy="SPREAD")(_call)
        window = 2 * max(int(self._ray.cluster_resources().get("CPU", 1)), 1)
        credentials = self._ray.put(Credentials.of_this_process())
        running: deque[Any] = deque()
        try:
            for task in tasks:
                running.append(remote.remote(credentials, function, task))
                if len(running) > window:
                    yield self._result(running.popleft())
            while running:
                yield self._result(running.popleft())
        finally:
            for reference in running:
                self._ray.cancel(reference, force=True)

    def close(self) -> None:
        if self._connected_here:
            self._ray.shutdown()

    def _result(self, reference: Any) -> Any:
        try:
            return self._ray.get(reference)
        except self._ray.exceptions.RayTaskError as error:
            raise error.cause from error
        except self._ray.exceptions.RayError as error:
            raise UserError(f"A Ray task kept failing ({type(error).__name__}). Build again to resume.") from None


def _call(credentials: Credentials, function: Callable[[Task], Result], task: Task) -> Result:
    credentials.adopt()
    return function(task)
