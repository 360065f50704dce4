"""Builds of many small partitions, in CPU seconds: `python -m benchmarks.partitions`."""

import argparse
import json
import os
import sys
import tempfile
from pathlib import Path
from statistics import median

import yaml

from benchmarks.measure import measure
from sft_assets.recipe.tokenizer import TokenizerSpec
from sft_assets.tokenizer.loading import load_tokenizer

_ROWS = 20
_START = "import sys, dagster; dagster.DagsterInstance.from_config(sys.argv[1]).get_runs(limit=1)"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--scale", type=float, default=1, help="of the numbers of partitions")
    parser.add_argument("--runs", type=int, default=3)
    flags = parser.parse_args()
    os.environ.pop("DAGSTER_HOME", None)
    some, many = (max(round(count * flags.scale), 1) for count in (300, 1000))
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        (tokenizer := folder / "tokenizer").mkdir()
        load_tokenizer(TokenizerSpec(name="allenai/OLMo-2-0425-1B-Instruct")).save(tokenizer)
        project = _project(folder / "some", some, tokenizer)
        _build(project)
        results: dict[str, list[tuple[float, int]]] = {}
        for run in range(flags.runs):  # in turn, so that all meet the same noise
            results.setdefault("Dagster's start alone", []).append(_start_dagster(project))
            results.setdefault(f"{some:,} partitions, nothing changed", []).append(_build(project))
            _write_partition(project, some // 2, f"edition {run + 1}")
            results.setdefault(f"{some:,} partitions, one changed", []).append(_build(project))
            fresh = _project(folder / f"many-{run}", many, tokenizer)
            results.setdefault(f"{many:,} partitions, the first build", []).append(_build(fresh))
    print("| Work | CPU seconds | Range | New history, KB |\n|---|--:|--:|--:|")
    for title, costs in results.items():
        seconds, sizes = zip(*costs, strict=True)
        print(
            f"| {title} | {median(seconds):.1f} | {min(seconds):.1f}–{max(seconds):.1f} | {median(sizes) / 1e3:,.0f} |"
        )


def _project(folder: Path, partitions: int, tokenizer: Path) -> Path:
    for number in range(partitions):
        _write_partition(folder, number, "edition 0")
    recipe = {
        "tokenizer": {"name": str(tokenizer)},
        "sources": {"s": {"path": "data", "subsets": "*"}},
        "datasets": {"d": {"sources": "s", "outputs": "megatron"}},
    }
    (folder / "recipe.yaml").write_text(yaml.safe_dump(recipe))
    return folder


def _write_partition(project: Path, number: int, edition: str) -> None:
    folder = project / "data" / f"{number:04d}"
    folder.mkdir(parents=True, exist_ok=True)
    rows = ({"text": f"This is document {row} of partition {number}, in {edition}."} for row in range(_ROWS))
    (folder / "part.jsonl").write_text("".join(f"{json.dumps(row)}\n" for row in rows))


def _start_dagster(project: Path) -> tuple[float, int]:
    home = project / "out" / "dagster"
    return _cost(["-c", _START, home], home)


def _build(project: Path) -> tuple[float, int]:
    return _cost(["-m", "sft_assets", "build", project], project / "out" / "dagster")


def _cost(arguments: list[object], history: Path) -> tuple[float, int]:
    """Returns the CPU seconds of a Python process with its children, and the bytes that it added to a history."""
    size = _size(history)
    seconds = measure([sys.executable, *arguments]).cpu_seconds
    return seconds, _size(history) - size


def _size(folder: Path) -> int:
    return sum(path.stat().st_size for path in folder.rglob("*") if path.is_file())


if __name__ == "__main__":
    main()
