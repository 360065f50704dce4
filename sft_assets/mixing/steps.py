"""Run a step of planning as tasks on the workers. What a task leaves is kept, so that a killed plan resumes."""

import io
import pickle
import shutil
import uuid
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager
from dataclasses import dataclass
from functools import lru_cache, partial
from pathlib import Path
from typing import Any, TypeVar, TypeVarTuple, get_type_hints

import cloudpickle
import msgspec
import numpy as np

from sft_assets.core.errors import UserError
from sft_assets.mixing.job import Job
from sft_assets.store.atomic import load_record, save_record
from sft_assets.store.fingerprint import checksum
from sft_assets.workers.progress import Advance
from sft_assets.workers.workers import Workers

Arguments = TypeVarTuple("Arguments")
Result = TypeVar("Result")

_RESULT, _CHECKSUMS = "result", "checksums.json"


@dataclass(frozen=True)
class Task:
    job: Job
    number: int  # within its step
    folder: Path  # for its files


class _Checksums(msgspec.Struct):
    """The checksum of each of a task's files. It is saved last, so it also says that the task is done."""

    by_name: dict[str, str]


class Steps:
    """The steps of one job. A task's function takes the `Task` and its arguments, and returns something small."""

    def __init__(self, job: Job, title: str, workers: Workers) -> None:
        self.job = job
        self._title = title
        self._workers = workers
        self._executor = workers.executor_for(int(job.shard_weights.sum()), "rows")
        # A job may name a million shards, so each worker reads it once. NFS can't have cached a new name as missing.
        self._job_path = job.folder / f"{uuid.uuid4().hex}.job"
        job.folder.mkdir(parents=True, exist_ok=True)
        self._job_path.write_bytes(cloudpickle.dumps(job))

    def expect(self, pieces: int) -> None:
        """Chooses again where tasks run, now that repeats are known to make so many pieces."""
        self._executor = self._workers.executor_for(max(pieces, int(self.job.shard_weights.sum())), "rows")

    def run(
        self, step: str, function: Callable[[Task, *Arguments], Result], arguments: Iterable[tuple[*Arguments]]
    ) -> Iterator[Result]:
        """Yields the result of a task for each tuple of arguments. One that is done is not run again."""
        return self._map(step, partial(_run_once, self._job_path, step, function), list(enumerate(arguments)))

    def on_slices(
        self, step: str, function: Callable[[Task, *Arguments], Result], *arguments: *Arguments
    ) -> Iterator[Result]:
        """Yields the result of a task for each slice of the shards."""
        return self.run(step, function, [arguments] * len(self.job.slices))

    def in_turn(
        self,
        step: str,
        function: Callable[[Task, *Arguments], Result],
        arguments: Iterable[tuple[*Arguments]],
        count: int,
    ) -> Iterator[Result]:
        """Runs `count` tasks one after another, and takes each argument only once the last result has been used."""
        with self._progress(step, count) as advance:
            for numbered in enumerate(arguments):
                (result,) = self._executor.map(partial(_run_once, self._job_path, step, function), [numbered])
                advance(1)
                yield result

    def run_uncached(
        self, step: str, function: Callable[[Job, *Arguments], None], arguments: Iterable[tuple[*Arguments]]
    ) -> None:
        """Runs tasks that write outside the job's folder, and so are run again by a plan that resumes."""
        list(self._map(step, partial(_run_on_job, self._job_path, function), list(arguments)))

    def remove_files(self) -> None:
        """Removes the job's folder. The workers do it, since it is several times the size of the plan."""
        remove = partial(shutil.rmtree, ignore_errors=True)
        list(self._map("tidy", remove, [path for path in self.job.folder.iterdir() if path.is_dir()]))
        remove(self.job.folder)

    def _map(self, step: str, function: Callable[[Any], Result], tasks: list[Any]) -> Iterator[Result]:
        with self._progress(step, len(tasks)) as advance:
            for result in self._executor.map(function, tasks):
                advance(1)
                yield result

    def _progress(self, step: str, tasks: int) -> AbstractContextManager[Advance]:
        return self._workers.progress(f"Planning {self._title}: {step}", tasks, "tasks")


@lru_cache(maxsize=1)
def _load_job(path: Path) -> Job:
    if not path.exists():
        raise UserError(f"{path} is missing on a worker. All workers must share `root`.")
    return pickle.loads(path.read_bytes())


def _run_on_job(job_path: Path, function: Callable[..., None], arguments: tuple[Any, ...]) -> None:
    function(_load_job(job_path), *arguments)


def _run_once(
    job_path: Path, step: str, function: Callable[..., Result], numbered: tuple[int, tuple[Any, ...]]
) -> Result:
    """Returns a task's stored result if its files are whole, and otherwise runs it."""
    job = _load_job(job_path)
    number, arguments = numbered
    folder = job.path(step, number)
    kept = load_record(folder / _CHECKSUMS, _Checksums)
    if kept and kept == _checksums(folder):
        kind = get_type_hints(function)["return"]
        return msgspec.msgpack.decode((folder / _RESULT).read_bytes(), type=kind, dec_hook=_array_from_bytes)

    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(parents=True, exist_ok=True)
    result = function(Task(job, number, folder), *arguments)
    (folder / _RESULT).write_bytes(msgspec.msgpack.encode(result, enc_hook=_array_to_bytes))
    save_record(folder / _CHECKSUMS, _checksums(folder))
    return result


def _checksums(folder: Path) -> _Checksums:
    return _Checksums({path.name: checksum(path) for path in folder.iterdir() if path.name != _CHECKSUMS})


def _array_to_bytes(array: np.ndarray) -> bytes:
    buffer = io.BytesIO()
    np.save(buffer, array)
    return buffer.getvalue()


def _array_from_bytes(kind: type, data: bytes) -> np.ndarray:
    return np.load(io.BytesIO(data))
