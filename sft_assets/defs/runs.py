"""Name a part of the graph, for a run."""

from collections.abc import Iterable

import dagster as dg

from sft_assets.recipe.selection import Target

JOB = "sft_assets_build"
SOURCE_ASSETS = [dg.AssetKey("tokenizer"), dg.AssetKey("raw"), dg.AssetKey("tokens")]
BENCHMARKS = dg.AssetKey("benchmarks")
# Every asset needs it, partitioned or not, for one command to build a range and what follows it.
SINGLE_RUN = dg.BackfillPolicy.single_run()


def assets_of(targets: Iterable[Target]) -> list[dg.AssetKey]:
    """Returns the datasets' own assets, and `benchmarks` if any of them needs it."""
    targets = list(targets)
    benchmarks = [BENCHMARKS] if any(target.benchmarks for target in targets) else []
    return benchmarks + [dg.AssetKey([target.name, name]) for target in targets for name in target.steps]


def range_tags(keys: list[str]) -> dict[str, str]:
    """Returns the tags of one run from the first key to the last. A run for each key takes ten times as long."""
    return {"dagster/asset_partition_range_start": keys[0], "dagster/asset_partition_range_end": keys[-1]}
