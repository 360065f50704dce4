"""The time and memory of planning a mix of short rows, and of writing it. Its shards are made directly."""

import json
import resource
import shutil
import sys
import time
from pathlib import Path
from statistics import median
from typing import Any

import numpy as np

from benchmarks.bench import Bench
from benchmarks.measure import Measure, measure
from sft_assets.core.drops import drops_to_arrow
from sft_assets.core.ragged import Ragged, offsets_of
from sft_assets.core.segments import SEGMENT
from sft_assets.mixing.randomness import salt_of, scramble
from sft_assets.recipe.model import Recipe
from sft_assets.recipe.selection import select_all
from sft_assets.shards.shard import TokenShard
from sft_assets.shards.source_index import FileShards, ShardRef, SourceIndex
from sft_assets.shards.stored import stored_index
from sft_assets.shards.tally import Tally, add_tallies
from sft_assets.sources.raw import Shape
from sft_assets.stages.mix import mix, save_plan
from sft_assets.stages.tokenize import Tokenized
from sft_assets.stages.write import write
from sft_assets.store.atomic import save_record
from sft_assets.store.seals import Seal
from sft_assets.store.store import Store
from sft_assets.tokenizer.frozen import FrozenTokenizer
from sft_assets.workers.workers import Workers

_SHARD_ROWS = 50_000
SOURCES = {"web": 0.7, "code": 0.25, "books": 0.05}  # of the rows
_DUPLICATES = 0.02
_OPEN_FILES = 1024


def plan(bench: Bench) -> None:
    """Ten million rows on one worker and on two, and a hundred million, planned and written."""
    for millions, worker_counts, runs in ((10, (1, 2), bench.runs), (100, (2,), 1)):
        rows = int(millions * 1e6 * bench.scale)
        tokens = make_shards(bench, rows)
        for title, more in (("whole", {}), ("packed", {"pack": True})):
            measured: dict[int, list[Measure]] = {workers: [] for workers in worker_counts}
            for workers in worker_counts * runs:
                measured[workers].append(_run(bench, "plan", mix_of(tokens) | more, workers))
            for workers, own in measured.items():
                _conclude(bench, f"Planning {rows:,} rows, {title}, `workers: {workers}`", own)
    for title, shuffle in (("unshuffled", False), ("shuffled", True)):
        settings = mix_of(tokens) | {"shuffle": shuffle}
        _run(bench, "plan", settings, 2)
        _conclude(bench, f"Writing those rows, {title}", [_run(bench, "write", settings, 2)])


def mix_of(tokens: int) -> dict[str, Any]:
    """Returns a mix as large as its sources, which samples two of them and repeats the third."""
    shares = {"web": 65, "code": 23, "books": 12}
    return {"dedup": True, "validation": {"share": 0.01}, "shares": shares, "total_tokens": tokens}


def make_shards(bench: Bench, rows: int) -> int:
    """Stores the sources, as documents of 2 to 10 tokens, and returns how many tokens they have with their EOS."""
    bench.clear()
    store, total = Store.at(str(bench.root)), 0
    for key, share in SOURCES.items():
        files = [_make_file(store, f"{key}-{number}") for number in range(max(round(rows * share / _SHARD_ROWS), 1))]
        tally = add_tallies(file.tally for file in files)
        index = SourceIndex(key, f"{key}-{rows}", {}, Shape("text", "text"), None, files, tally, [])
        save_record(store.root.tokens(key), index)
        total += tally.tokens + tally.examples
    return total


def _make_file(store: Store, name: str) -> FileShards:
    salt = salt_of(name)
    rng, numbers = np.random.default_rng(salt), np.arange(_SHARD_ROWS)
    hashes = scramble(numbers, salt)
    is_copy = rng.random(_SHARD_ROWS) < _DUPLICATES  # of a row that many other files have too
    hashes[is_copy] = scramble(rng.integers(0, 10_000, is_copy.sum()), salt_of("copies"))
    offsets = offsets_of(2 + hashes % 9)
    ids = Ragged(rng.integers(0, 100_000, offsets[-1], np.uint32), offsets)
    no_segments = Ragged(np.empty(0, SEGMENT), np.zeros(_SHARD_ROWS + 1, np.int64))
    path = store.root.shards / name / "000000.arrow"
    TokenShard(ids, no_segments, (numbers + 1).astype(np.uint32), hashes, drops_to_arrow([]), hashes).save(path)
    tally = Tally(read=_SHARD_ROWS, examples=_SHARD_ROWS, tokens=len(ids.values), trained=len(ids.values))
    return FileShards(name, name, [ShardRef(f"{name}/{path.name}", Seal.of(path), 0)], tally)


def _run(bench: Bench, stage: str, settings: dict[str, Any], workers: int) -> Measure:
    if stage == "plan":
        shutil.rmtree(Store.at(str(bench.root)).root.work("d"), ignore_errors=True)
    seconds = bench.folder / "seconds"
    recipe = {
        "root": str(bench.root),
        "workers": workers,
        "tokenizer": {"name": str(bench.tokenizer)},
        "sources": {key: {"path": key} for key in SOURCES},
        "datasets": {"d": {"sources": list(SOURCES), "outputs": "megatron", **settings}},
    }
    whole = measure([sys.executable, "-m", __name__, stage, json.dumps(recipe), seconds])
    return Measure(float(seconds.read_text()), whole.cpu_seconds, whole.peak_bytes)


def _conclude(bench: Bench, title: str, runs: list[Measure]) -> None:
    seconds, peak = median(run.seconds for run in runs), max(run.peak_bytes for run in runs)
    bench.conclude(f"{title}: {seconds:.1f} s, {peak / 1e9:.2f} GB at the peak.")


def _time_stage(stage: str, recipe: Recipe) -> float:
    """Returns the seconds of one stage, with starting its workers and checking what it reads."""
    resource.setrlimit(resource.RLIMIT_NOFILE, (_OPEN_FILES, _OPEN_FILES))
    target, store = select_all(recipe).targets["d"], Store.at(recipe.root)
    indexes = {key: index for key in SOURCES if (index := stored_index(key, store))}
    tokens = Tokenized(FrozenTokenizer.load(Path(recipe.tokenizer.name)).info, indexes, {})
    with Workers.of("local", recipe.workers) as workers:
        started = time.perf_counter()
        planned = mix(target, tokens, store, workers)
        save_plan(planned, store)
        if stage == "write":
            started = time.perf_counter()
            write(target, planned, "megatron", store, workers)
        return time.perf_counter() - started


if __name__ == "__main__":
    Path(sys.argv[3]).write_text(str(_time_stage(sys.argv[1], Recipe(**json.loads(sys.argv[2])))))
