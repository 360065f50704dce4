"""Name a part of the graph for a run, and tag it."""

from collections.abc import Iterable, Mapping

import dagster as dg

from sft_assets.defs.names import Names
from sft_assets.recipe.selection import Target
from sft_assets.store.store import Store

JOB = Names().job  # without a key prefix

# None of these may be a hidden tag, since the UI drops those when it launches a previewed tick.
WHY = "sft_assets/why"
TURN = "sft_assets/turn"  # `<tick>/<number>`
INPUTS = "sft_assets/inputs"  # `<fingerprint of the sources'>/<of the datasets'>`
LAUNCHED_BY = "sft_assets/launched_by"
_START, _END = "dagster/asset_partition_range_start", "dagster/asset_partition_range_end"


def source_assets_of(tokenizer_names: list[str | None], names: Names) -> list[dg.AssetKey]:
    return [*map(names.tokenizer, tokenizer_names), names.raw, *map(names.tokens, tokenizer_names)]


def assets_of(targets: Iterable[Target], names: Names) -> list[dg.AssetKey]:
    """Returns the datasets' own assets, and `benchmarks` if any of them needs it."""
    targets = list(targets)
    benchmarks = [names.benchmarks] if any(target.benchmarks for target in targets) else []
    return benchmarks + [names.key(target.name, name) for target in targets for name in target.steps]


def range_tags(keys: list[str]) -> dict[str, str]:
    """Returns the tags of one run from the first key to the last. A run for each key takes ten times as long."""
    return {_START: keys[0], _END: keys[-1]}


def keys_of(tags: Mapping[str, str], all_keys: list[str]) -> list[str]:
    """Returns the range that a run's tags name, or nothing if one of its ends is gone."""
    first, last = tags.get(_START), tags.get(_END)
    if first not in all_keys or last not in all_keys:
        return []
    return all_keys[all_keys.index(first) : all_keys.index(last) + 1]


def cli_tags(store: Store) -> dict[str, str]:
    return {LAUNCHED_BY: "cli", "sft_assets/root": str(store.root.path)[-200:]}
