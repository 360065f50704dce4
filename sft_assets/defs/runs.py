"""Name a part of the graph, for a run."""

from collections.abc import Iterable

import dagster as dg

from sft_assets.defs.names import Names
from sft_assets.recipe.selection import Target

JOB = Names().job  # without a key prefix
# Every asset needs it, partitioned or not, for one command to build a range and what follows it.
SINGLE_RUN = dg.BackfillPolicy.single_run()


def source_assets_of(tokenizer_names: list[str | None], names: Names) -> list[dg.AssetKey]:
    return [*map(names.tokenizer, tokenizer_names), names.raw, *map(names.tokens, tokenizer_names)]


def assets_of(targets: Iterable[Target], names: Names) -> list[dg.AssetKey]:
    """Returns the datasets' own assets, and `benchmarks` if any of them needs it."""
    targets = list(targets)
    benchmarks = [names.benchmarks] if any(target.benchmarks for target in targets) else []
    return benchmarks + [names.key(target.name, name) for target in targets for name in target.steps]


def range_tags(keys: list[str]) -> dict[str, str]:
    """Returns the tags of one run from the first key to the last. A run for each key takes ten times as long."""
    return {"dagster/asset_partition_range_start": keys[0], "dagster/asset_partition_range_end": keys[-1]}
