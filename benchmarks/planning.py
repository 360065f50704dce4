"""The size of a plan, and the time and memory that making it takes."""

import shutil
import sys

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from benchmarks.bench import Bench, Data
from benchmarks.measure import measure
from sft_assets.pipeline.mix import mix_dataset
from sft_assets.pipeline.project import Project
from sft_assets.pipeline.tokenize import tokenize_sources
from sft_assets.recipe.load import load_recipe


def plan(bench: Bench) -> None:
    """Ten million short documents, planned whole and then packed."""
    rows = int(10_000_000 * bench.scale)
    path = bench.folder / "short.parquet"
    words = np.random.default_rng(0).integers(1, 9, rows)
    numbers = pa.array(np.arange(rows)).cast(pa.string())
    pq.write_table(
        pa.table({"text": pc.binary_join_element_wise(numbers, pc.binary_repeat(" tea", pa.array(words)), "")}),
        path,
        row_group_size=100_000,
    )
    bench.clear()
    for title, settings in (("shuffled and split", {"validation": 0.01}), ("packed", {"pack": True})):
        recipe = bench.recipe(Data(path, 0, 1), {"outputs": "megatron", **settings}, workers=1)
        with Project(load_recipe(recipe)) as project:
            tokenize_sources(project, ["s"])
        plans = project.root.work("d")
        shutil.rmtree(plans, ignore_errors=True)
        result = measure([sys.executable, "-m", __name__, recipe])
        size = sum(file.stat().st_size for file in plans.rglob("*.npy"))
        bench.conclude(
            f"A plan of {rows:,} rows, {title}: {result.seconds:.1f} s, {size / rows:.0f} bytes a row on disk, "
            f"{result.peak_bytes / rows:.0f} at the peak in memory."
        )


if __name__ == "__main__":
    mix_dataset(Project(load_recipe(sys.argv[1])), "d")
