"""The workers of one run: where its tasks go, and who is told of their progress."""

from dataclasses import dataclass
from typing import Literal, Self

from sft_assets.workers.executor import Executor, InProcess
from sft_assets.workers.local import ProcessPool, available_cpus
from sft_assets.workers.progress import Progress, no_progress
from sft_assets.workers.ray import RayTasks

# Below these, starting processes takes longer than the work.
SMALL_WORK = {"bytes": 4 << 20, "tokens": 1 << 24, "rows": 1 << 20}


@dataclass(frozen=True)
class Workers:
    executor: Executor
    progress: Progress = no_progress

    @classmethod
    def of(cls, executor: str, count: int | Literal["auto"], progress: Progress = no_progress) -> "Workers":
        """Returns the workers that a recipe's `executor` and `workers` ask for. None is started yet."""
        if executor == "ray":
            return cls(RayTasks(), progress)
        count = available_cpus() if count == "auto" else count
        return cls(InProcess() if count == 1 else ProcessPool(count), progress)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.executor.close()

    @property
    def pool(self) -> ProcessPool | None:
        return self.executor if isinstance(self.executor, ProcessPool) else None

    def executor_for(self, size: int, unit: str) -> Executor:
        return InProcess() if self.pool and size < SMALL_WORK[unit] else self.executor

    def start_early(self, module: str, size: int, unit: str) -> None:
        """Starts the processes that work of this size will need, while the caller keeps one core busy."""
        if self.pool and size >= SMALL_WORK[unit]:
            self.pool.start(module)
