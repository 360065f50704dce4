"""What every place that runs tasks provides."""

from collections.abc import Callable, Iterable, Iterator
from functools import partial
from itertools import chain
from typing import Protocol, TypeVar

Task = TypeVar("Task")
Result = TypeVar("Result")


class Executor(Protocol):
    def map(self, function: Callable[[Task], Result], tasks: Iterable[Task]) -> Iterator[Result]:
        """Yields the results in the order of the tasks, which it takes only as fast as it runs them."""
        ...

    def close(self) -> None: ...


class InProcess:
    """Runs the tasks here, for work so small that starting workers would cost more than it saves."""

    def map(self, function: Callable[[Task], Result], tasks: Iterable[Task]) -> Iterator[Result]:
        return map(function, tasks)

    def close(self) -> None:
        pass


def map_in_bundles(
    executor: Executor, function: Callable[[Task], Result], tasks: Iterable[Task], share: Callable[[Task], float]
) -> Iterator[Result]:
    """Does as `executor.map`, but sends small tasks together, since each trip to a worker costs about a millisecond.

    `share` says how much of a bundle a task fills.
    """
    if isinstance(executor, InProcess):
        return executor.map(function, tasks)
    return chain.from_iterable(executor.map(partial(_run_bundle, function), _bundles(tasks, share)))


def _bundles(tasks: Iterable[Task], share: Callable[[Task], float]) -> Iterator[list[Task]]:
    bundle: list[Task] = []
    filled = 0.0
    for task in tasks:
        bundle.append(task)
        filled += share(task)
        if filled >= 1:
            yield bundle
            bundle, filled = [], 0.0
    if bundle:
        yield bundle


def _run_bundle(function: Callable[[Task], Result], bundle: list[Task]) -> list[Result]:
    return [function(task) for task in bundle]
