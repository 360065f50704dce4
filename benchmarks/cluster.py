"""Build the shape of the Amber recipe on a Ray cluster that loses workers, and compare it with a local build.

All 98 partitions are there, as small made-up files: RedPajama's in a folder, and the others on a stand-in Hub, where
StarCoder is gated. Both nodes run on this machine, in a network with only loopback where the system allows that.
"""

import argparse
import json
import random
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import psutil
import yaml

from sft_assets_tests.support.hub import TOKEN, StandInHub
from sft_assets_tests.support.ray_cluster import Cluster, kill_tree, sealed_network, two_nodes
from sft_assets_tests.support.tokenizers import EXAMPLE, save_mistral
from sft_assets_tests.support.workspace import contents, lines, parquet

_STEP = "step: "  # starts the lines on which a build says what it is doing
_WORDS = ("the", "a", "tea", "pot", "boils", "def", "return", "x", "=", "(", ")", "12", "3.5", "é", "茶", "\n")
# Besides the recipe's own dataset, one that takes every step of the planner.
_CURATED = {
    "shares": {"redpajama_v1/*": 3, "refinedweb": 5, "starcoderdata/*": 2},
    "total_tokens": "max",
    "dedup": True,
    "validation": {"share": 0.02},
    "epochs": 2,
    "max_length": 256,
    "pack": True,
    "outputs": ["megatron", "parquet"],
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=200, help="in each file; a partition has two")
    parser.add_argument("--block-rows", type=int, default=5000, help="in each of the planner's blocks")
    parser.add_argument("--kill", default="Planning", help="a worker is killed in each step whose title starts so")
    parser.add_argument("--sealed", action="store_true", help=argparse.SUPPRESS)
    parser.add_argument("--build", type=Path, help=argparse.SUPPRESS)
    flags = parser.parse_args()
    if flags.build:
        _build(flags.build, flags.block_rows)
    elif flags.sealed:
        with tempfile.TemporaryDirectory() as folder:
            sys.exit(0 if _compare(Path(folder), flags.rows, flags.block_rows, flags.kill) else 1)
    else:
        with sealed_network() as sealed:
            sys.exit(subprocess.call([*sealed, sys.executable, "-m", "benchmarks.cluster", *sys.argv[1:], "--sealed"]))


def _compare(folder: Path, rows: int, block_rows: int, kill: str) -> bool:
    """Builds on the cluster and then here, prints what happened, and tells whether all was as it should be."""
    hub = StandInHub()
    hub.page = 1000
    recipe = _make_inputs(folder, hub, rows)
    with two_nodes() as cluster:

        def start(executor: str) -> "_Build":
            path = folder / f"{executor}.yaml"
            path.write_text(yaml.safe_dump(recipe | {"root": executor, "executor": executor}, sort_keys=False))
            settings = {"HF_ENDPOINT": hub.url, "HF_TOKEN": TOKEN, "HF_HOME": str(folder / "hf")}
            return _Build(path, block_rows, cluster.environment | settings)

        with start("ray").running() as on_ray:
            killed = _kill_workers(on_ray, cluster, kill)
        requests, leaks = len(hub.requests), cluster.files_with(TOKEN)
    with start("local").running() as local:
        local.process.wait()

    ours, expected = (contents(folder / root / "datasets") for root in ("ray", "local"))
    differing = sorted(name for name in ours.keys() | expected.keys() if ours.get(name) != expected.get(name))
    manifest = json.loads((folder / "ray/datasets/amber/manifest.json").read_text())
    print(f"{len(manifest['sources'])} partitions, {rows * 2 * len(manifest['sources']):,} rows")
    print(f"On Ray: {on_ray.seconds:.0f} s, and {requests} requests to the Hub")
    print(f"Locally, from the same cache: {local.seconds:.0f} s, and {len(hub.requests) - requests} requests")
    print("A worker was killed in:", *killed or ["no step"], sep="\n  ")
    print(f"Ray's files with the token: {len(leaks)}")
    print(f"Published files that differ: {len(differing)} of {len(expected)}", *differing, sep="\n  ")
    return bool(killed) and not (leaks or differing)


def _make_inputs(folder: Path, hub: StandInHub, rows: int) -> dict[str, Any]:
    """Writes two files for each partition and a SentencePiece tokenizer like Amber's, and returns the recipe."""
    recipe = yaml.safe_load((EXAMPLE / "amber.yaml").read_text())
    redpajama, refinedweb, starcoder = recipe["sources"].values()
    rng = random.Random(0)

    def texts() -> list[str]:  # the shortest of them recur
        return [" ".join(["so", *rng.choices(_WORDS, k=rng.randint(1, 120))]) for _ in range(rows)]

    def tables(folders: list[str]) -> dict[str, bytes]:
        names = [f"{name}/train-0000{number}-of-00002.parquet" for name in folders for number in range(2)]
        return {name: parquet([{"content": text, "stars": 1} for text in texts()], row_group_size=50) for name in names}

    for subset in redpajama["subsets"]:
        (own := folder / redpajama["path"] / subset).mkdir(parents=True)
        for number in range(2):
            (own / f"{number}.jsonl").write_text(lines({"text": text} for text in texts()))
    hub.push(refinedweb["hub"], tables(["data"]))
    hub.push(starcoder["hub"], tables(starcoder["subsets"]), gated=True)
    (folder / "tokenizer").mkdir()
    recipe["tokenizer"]["name"] = str(save_mistral(folder / "tokenizer"))
    recipe["datasets"]["curated"] = {"sources": ["*"], **_CURATED}
    return dict(recipe)


class _Build:
    """`sft-assets build` in a process of its own, and the step that it is at."""

    def __init__(self, recipe: Path, block_rows: int, environment: dict[str, str]) -> None:
        command = [sys.executable, "-m", "benchmarks.cluster", f"--build={recipe}", f"--block-rows={block_rows}"]
        self.process = subprocess.Popen(
            command, env=environment, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
        )
        self.step, self.seconds = "", 0.0
        self._output: list[str] = []

    @contextmanager
    def running(self) -> Iterator["_Build"]:
        """Follows the build while the caller waits for it. If it fails, exits with its output."""
        started, follower = time.monotonic(), threading.Thread(target=self._follow)
        follower.start()
        try:
            yield self
        finally:
            kill_tree(self.process)
            follower.join()
        self.seconds = time.monotonic() - started
        if self.process.returncode:
            sys.exit("".join(self._output[-40:]))

    def _follow(self) -> None:
        for line in self.process.stdout or ():
            if line.startswith(_STEP):
                self.step = line.removeprefix(_STEP).strip()
            else:
                self._output.append(line)


def _kill_workers(build: _Build, cluster: Cluster, prefix: str) -> list[str]:
    """Kills a worker in the middle of a task, once in each step with this prefix. Returns those steps' titles."""
    killed = []
    while build.process.poll() is None:
        step = build.step
        if step.startswith(prefix) and step not in killed:
            busy = [worker for node in reversed(cluster.nodes) for worker in cluster.busy_workers(node)]
            if busy and _kill_if_still_at(step, busy[0], build):
                killed.append(step)
        time.sleep(0.005)
    return killed


def _kill_if_still_at(step: str, worker: psutil.Process, build: _Build) -> bool:
    with suppress(psutil.NoSuchProcess):
        worker.suspend()
        time.sleep(0.1)  # for the build's latest line to arrive
        if build.step == step and "ray::_call" in " ".join(worker.cmdline()):
            worker.kill()
            return True
        worker.resume()
    return False


def _build(recipe: Path, block_rows: int) -> None:
    """Runs the command, with small blocks, and with a line at the start and the end of each step."""
    from sft_assets.cli.build import run_build
    from sft_assets.mixing import job
    from sft_assets.views import console
    from sft_assets.workers.progress import Advance

    @contextmanager
    def announce(task: str, total: int, unit: str) -> Iterator[Advance]:
        print(f"\n{_STEP}{task}", flush=True)
        yield lambda amount: None
        print(f"\n{_STEP}", flush=True)

    job.BLOCK_ROWS = block_rows
    console.progress = announce  # type: ignore[assignment]
    run_build(recipe, [], [], dry_run=False)


if __name__ == "__main__":
    main()
