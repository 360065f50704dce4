"""Time a command as a whole process, and watch the memory of all its processes."""

import os
import resource
import subprocess
import tempfile
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import psutil


@dataclass(frozen=True)
class Measure:
    seconds: float
    cpu_seconds: float  # summed over the processes
    peak_bytes: float  # summed over the processes, without mapped files


def measure(words: Sequence[object], checkout: Path | None = None) -> Measure:
    """Given a `checkout`, the command and its children import from that."""
    environment = os.environ | ({"PYTHONPATH": str(checkout.absolute())} if checkout else {})
    command = [str(word) for word in words]
    os.sync()  # or this run would wait for the disk to take the last one's files
    with tempfile.TemporaryFile("w+") as output:
        started, used, peak = time.perf_counter(), _cpu_of_children(), 0
        process = subprocess.Popen(command, stdout=output, stderr=output, cwd=checkout, env=environment)
        while process.poll() is None:
            peak = max(peak, _private_memory(process.pid))
            with suppress(subprocess.TimeoutExpired):
                process.wait(0.2)
        seconds = time.perf_counter() - started
        if process.returncode:
            output.seek(0)
            raise SystemExit(f"{' '.join(command)} failed:\n{output.read()[-3000:]}")
    return Measure(seconds, _cpu_of_children() - used, peak)


def _cpu_of_children() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def _private_memory(pid: int) -> int:
    total = 0
    with suppress(psutil.Error):
        for process in (parent := psutil.Process(pid), *parent.children(recursive=True)):
            with suppress(psutil.Error):
                memory = process.memory_info()
                total += memory.rss - getattr(memory, "shared", 0)
    return total
