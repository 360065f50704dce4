"""What every place that runs tasks provides."""

from collections.abc import Callable, Iterable, Iterator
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


def in_bundles(tasks: Iterable[Task], share: Callable[[Task], float]) -> Iterator[list[Task]]:
    """Yields the tasks in lists, each for one trip to a worker. `share` says how much of a list a task fills."""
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
