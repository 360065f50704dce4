"""Name a part of the graph, for a run."""

from collections.abc import Iterable

import dagster as dg

from sft_assets.recipe.selection import Target

JOB = "sft_assets_build"
RAW = dg.AssetKey("raw")
BENCHMARKS = dg.AssetKey("benchmarks")
# Every asset needs it, partitioned or not, for one command to build a range and what follows it.
SINGLE_RUN = dg.BackfillPolicy.single_run()


def tokenizer_key(tokenizer_name: str | None) -> dg.AssetKey:
    return dg.AssetKey([tokenizer_name, "tokenizer"] if tokenizer_name else "tokenizer")


def tokens_key(tokenizer_name: str | None) -> dg.AssetKey:
    """Returns the key of a tokenizer's tokens. No dataset has such a step, so a dataset may have the same name."""
    return dg.AssetKey([tokenizer_name, "tokens"] if tokenizer_name else "tokens")


def tokenizer_name_of(key: dg.AssetKey) -> str | None:
    """Returns the name in either of those keys."""
    return key.path[0] if len(key.path) > 1 else None


def source_assets_of(tokenizer_names: list[str | None]) -> list[dg.AssetKey]:
    return [*map(tokenizer_key, tokenizer_names), RAW, *map(tokens_key, tokenizer_names)]


def assets_of(targets: Iterable[Target]) -> list[dg.AssetKey]:
    """Returns the datasets' own assets, and `benchmarks` if any of them needs it."""
    targets = list(targets)
    benchmarks = [BENCHMARKS] if any(target.benchmarks for target in targets) else []
    return benchmarks + [dg.AssetKey([target.name, name]) for target in targets for name in target.steps]


def range_tags(keys: list[str]) -> dict[str, str]:
    """Returns the tags of one run from the first key to the last. A run for each key takes ten times as long."""
    return {"dagster/asset_partition_range_start": keys[0], "dagster/asset_partition_range_end": keys[-1]}
