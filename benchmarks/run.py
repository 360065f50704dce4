"""Run the benchmarks, and print a Markdown table."""

import argparse
import compileall
import os
import tempfile
from pathlib import Path

from benchmarks.bench import Bench, Result
from benchmarks.cases import CASES
from benchmarks.peers import CORES


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=list(CASES), default=list(CASES))
    parser.add_argument(
        "--text", type=Path, help="JSON Lines with a `text` column, repeated as needed; by default one is made"
    )
    parser.add_argument("--scale", type=float, default=1, help="of every size; at 1, 20 GB of disk is needed")
    parser.add_argument("--runs", type=int, default=3)
    parser.add_argument("--folder", type=Path, default=Path(tempfile.gettempdir(), "sft-assets-bench"))
    parser.add_argument("--baseline", type=Path, help="a checkout of another version, for `tiny` and `files`")
    flags = parser.parse_args()
    os.environ.pop("DAGSTER_HOME", None)
    flags.folder.mkdir(parents=True, exist_ok=True)
    bench = Bench(flags.folder.absolute(), flags.scale, flags.runs, flags.text, flags.baseline)
    for checkout in filter(None, (Path(__file__).parents[1], flags.baseline)):
        compileall.compile_dir(checkout / "sft_assets", quiet=2)  # as an installer does

    print(f"{CORES} cores, median of {flags.runs} runs.\n")
    print(
        "| Work | MB | Distinct | Seconds | Range | CPU seconds | MB/s | Peak GB |\n|---|--:|--:|--:|--:|--:|--:|--:|"
    )
    for name in flags.only:
        CASES[name](bench)
        for title, result in bench.results.items():
            print(_row(title, result), flush=True)
        bench.results.clear()
    bench.clear()
    print("", *bench.conclusions, sep="\n")


def _row(title: str, result: Result) -> str:
    data, times = result.data, [run.seconds for run in result.runs]
    spread = f"{min(times):.1f}–{max(times):.1f}" if len(times) > 1 else "one run"
    return (
        f"| {title} | {data.megabytes:,.0f} | {data.distinct:.0%} | {result.seconds:.1f} | "
        f"{spread} | {result.cpu_seconds:.1f} | {result.rate:.1f} | {result.peak_bytes / 1e9:.2f} |"
    )


if __name__ == "__main__":
    main()
