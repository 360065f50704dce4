"""What curating costs: beside a plain build, beside datatrove's MinHash stages, and on rows that are all alike."""

import json
import random
import shutil
import sys
from collections import deque
from collections.abc import Iterator
from itertools import chain, islice
from pathlib import Path
from typing import Any

import msgspec

from benchmarks import corpus
from benchmarks.bench import Bench, Data, Result
from benchmarks.measure import measure
from benchmarks.near_quality import edited, near_quality
from benchmarks.peers import CORES

PLAIN = {"outputs": "megatron", "shuffle": False}
NEAR = {**PLAIN, "dedup": "near"}
# The items and words an item of GSM8K, HumanEval and MMLU, roughly.
_BENCHMARKS = {"small": (164, 70), "medium": (1319, 45), "large": (14042, 45)}


def curated(bench: Bench) -> None:
    """1 GB of text, plain and then with near-duplicates and three benchmarks; and a tenth of it."""
    data, tenth = _text(bench, 1000), _text(bench, 100)
    benchmarks = _benchmarks(bench)
    settings = {**NEAR, "decontaminate": list(benchmarks)}
    for _ in range(bench.runs):
        plain = bench.ours("Text, plain", data, bench.recipe(data, PLAIN))
        small = bench.ours("A tenth, curated", tenth, bench.recipe(tenth, settings, benchmarks=benchmarks))
        whole = bench.ours("Text, curated", data, bench.recipe(data, settings, benchmarks=benchmarks))
    bench.conclude(
        f"A curated build takes {whole.seconds / plain.seconds:.1f} times a plain one, and "
        f"{whole.seconds / small.seconds:.1f} times that of a tenth of the rows. It drops {_dropped(bench)}."
    )


def minhash(bench: Bench) -> None:
    """A whole build with near-duplicates, tokenizing too, against datatrove's four stages on the start of the text."""
    data, part = _text(bench, 1000), _text(bench, 20)
    lines, folder = part.path.read_bytes().splitlines(keepends=True), bench.folder / "peer"
    theirs = bench.results.setdefault("datatrove's MinHash stages", Result(part))
    for _ in range(bench.runs):
        ours = bench.ours("Text, with near-duplicates", data, bench.recipe(data, NEAR))
        shutil.rmtree(folder, ignore_errors=True)
        (folder / "in").mkdir(parents=True)
        for core in range(CORES):
            (folder / "in" / f"{core}.jsonl").write_bytes(b"".join(lines[core::CORES]))
        theirs.runs.append(measure([sys.executable, "-m", __name__, folder]))
    bench.conclude(f"A build with near-duplicates has {ours.rate / theirs.rate:.0f} times the rate of datatrove's.")


def copies(bench: Bench) -> None:
    """A million rows of one boilerplate of 40 words, and a tenth of them, each with some words of its own."""
    words = _words(bench)
    boilerplate = " ".join(islice(words, 40))
    for title, own_words in (("copies", 0), ("near copies", 1), ("unlike rows of one boilerplate", 8)):
        results = []
        for rows in (int(100_000 * bench.scale), int(1_000_000 * bench.scale)):
            path = bench.folder / "boilerplate.jsonl"
            with path.open("wb") as file:
                for row in range(rows):
                    ending = f" {row}" * own_words
                    file.write(msgspec.json.encode({"text": boilerplate + ending}) + b"\n")
            data = Data(path, path.stat().st_size / 1e6, 1 if own_words else 1 / rows)
            for _ in range(bench.runs):
                result = bench.ours(f"{rows:,} {title}", data, bench.recipe(data, NEAR))
            results.append(result.seconds)
        bench.conclude(
            f"Ten times the {title} take {results[1] / results[0]:.1f} times as long. It drops {_dropped(bench)}."
        )


def _words(bench: Bench) -> Iterator[str]:
    return chain.from_iterable(map(str.split, bench.prose()))


def _text(bench: Bench, megabytes: float) -> Data:
    return bench.data("edited", megabytes, lambda: corpus.documents(_with_edited_copies(bench)))


def _with_edited_copies(bench: Bench) -> Iterator[str]:
    """Yields the prose, and after every ninth document a copy of a recent one with up to 3% of its words edited."""
    rng, spare = random.Random(0), _words(bench)
    recent: deque[str] = deque(maxlen=20_000)
    for number, text in enumerate(bench.prose(), 1):
        recent.append(text)
        yield text
        if number % 9 == 0:
            yield " ".join(edited(rng.choice(recent).split(), rng.uniform(0, 0.03), spare, rng))


def _benchmarks(bench: Bench) -> dict[str, Any]:
    """Writes three benchmarks of the prose's words. One item in a hundred is a passage of it, and the rest shuffled."""
    rng, words = random.Random(0), _words(bench)
    for name, (items, length) in _BENCHMARKS.items():
        with (bench.folder / f"{name}.jsonl").open("w") as file:
            for number in range(items):
                item = list(islice(words, length))
                print(json.dumps({"text": " ".join(rng.sample(item, length) if number % 100 else item)}), file=file)
    return {name: {"path": f"{name}.jsonl", "column": "text"} for name in _BENCHMARKS}


def _dropped(bench: Bench) -> str:
    account = json.loads((bench.root / "datasets" / "d" / "manifest.json").read_text())["sources"]["s"]
    counts = " and ".join(f"{count:,} {reason}" for reason, count in account["rejected"].items())
    return f"{counts or 'none'} of {account['read']:,} rows"


def _datatrove(folder: Path) -> None:
    """Runs the four stages with their defaults, but for SHA-1: the default hash needs an xxhash before 4."""
    from datatrove.executor import LocalPipelineExecutor
    from datatrove.pipeline.dedup import minhash as stages
    from datatrove.pipeline.readers import JsonlReader
    from datatrove.pipeline.writers import JsonlWriter
    from datatrove.utils.hashing import HashConfig

    config = stages.MinhashConfig(hash_config=HashConfig(hash_fc="sha1"))
    rows, signed, paired, removed, out = (str(folder / name) for name in ("in", "signed", "paired", "removed", "out"))
    pipelines = [
        ([JsonlReader(rows), stages.MinhashDedupSignature(signed, config)], CORES),
        ([stages.MinhashDedupBuckets(signed, paired, config=config)], config.num_buckets),
        ([stages.MinhashDedupCluster(paired, removed, config)], 1),
        ([JsonlReader(rows), stages.MinhashDedupFilter(removed), JsonlWriter(out, compression=None)], CORES),
    ]
    for number, (steps, tasks) in enumerate(pipelines):
        LocalPipelineExecutor(steps, tasks, min(tasks, CORES), logging_dir=f"{folder}/logs/{number}").run()


CURATION_CASES = (near_quality, curated, minhash, copies)

if __name__ == "__main__":
    _datatrove(Path(sys.argv[1]))
