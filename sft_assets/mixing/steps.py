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
from typing import Any, TypeVar, get_type_hints

import cloudpickle
import msgspec
import numpy as np

from sft_assets.core.errors import UserError
from sft_assets.mixing.job import Job
from sft_assets.store.atomic import load_record, save_record
from sft_assets.store.fingerprint import checksum
from sft_assets.workers.progress import Advance
from sft_assets.workers.workers import Workers

Argument = TypeVar("Argument")
Result = TypeVar("Result")

_RESULT, _CHECKSUMS = "result", "checksums.json"


@dataclass(frozen=True)
class Task:
    job: Job
    number: int  # within its step
    folder: Path  # for its files


class _Checksums(msgspec.Struct):
    """Of a task's files. It is saved last, so it also says that the task is done."""

    by_name: dict[str, str]


class Steps:
    """The steps of one job. A task's function takes the `Task` and an argument, and returns something small."""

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
        self, step: str, function: Callable[[Task, Argument], Result], arguments: Iterable[Argument]
    ) -> Iterator[Result]:
        """Yields the result of a task for each argument. One that is done is not run again."""
        return self._map(step, partial(_run_once, self._job_path, step, function), list(enumerate(arguments)))

    def on_slices(
        self, step: str, function: Callable[[Task, Argument], Result], argument: Argument
    ) -> Iterator[Result]:
        return self.run(step, function, [argument] * len(self.job.slices))

    def in_turn(
        self, step: str, function: Callable[[Task, Argument], Result], arguments: Iterable[Argument], count: int
    ) -> Iterator[Result]:
        """Runs `count` tasks one after another, and takes each argument only once the last result has been used."""
        with self._progress(step, count) as advance:
            for numbered in enumerate(arguments):
                (result,) = self._executor.map(partial(_run_once, self._job_path, step, function), [numbered])
                advance(1)
                yield result

    def rerun(self, step: str, function: Callable[[Job, Argument], None], arguments: Iterable[Argument]) -> None:
        """Runs tasks that write outside the job's folder, where what they leave is not kept."""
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


def _run_on_job(job_path: Path, function: Callable[[Job, Argument], None], argument: Argument) -> None:
    function(_load_job(job_path), argument)


def _run_once(
    job_path: Path, step: str, function: Callable[[Task, Argument], Result], numbered: tuple[int, Argument]
) -> Result:
    job = _load_job(job_path)
    number, argument = numbered
    folder = job.path(step, number)
    kept = load_record(folder / _CHECKSUMS, _Checksums)
    if kept and kept == _checksums(folder):
        kind = get_type_hints(function)["return"]
        return msgspec.msgpack.decode((folder / _RESULT).read_bytes(), type=kind, dec_hook=_array_from_bytes)

    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(parents=True, exist_ok=True)
    result = function(Task(job, number, folder), argument)
    (folder / _RESULT).write_bytes(msgspec.msgpack.encode(result, enc_hook=_array_to_bytes))
    save_record(folder / _CHECKSUMS, _checksums(folder))
    return result


def _checksums(folder: Path) -> _Checksums:
    return _Checksums({path.name: checksum(path) for path in folder.iterdir() if path.name != _CHECKSUMS})


def _array_to_bytes(array: np.ndarray) -> bytes:
    np.save(buffer := io.BytesIO(), array)
    return buffer.getvalue()


def _array_from_bytes(kind: type, data: bytes) -> np.ndarray:
    return np.load(io.BytesIO(data))
