"""What the UI shows of the assets, where that lags behind the store. A run that reuses everything puts it right."""

import dagster as dg

from sft_assets.defs.names import Names
from sft_assets.pipeline.pending import DatasetWork, Pending
from sft_assets.recipe.selection import Selection

_MENDED = "its last run failed, though nothing is wrong with it now"
_UNRECORDED = "this history has no record of it"


def statuses_of_sources(
    instance: dg.DagsterInstance, tokens: dg.AssetKey, everything: Selection
) -> dict[str, str | None]:
    """Returns each partition's status, which is `MATERIALIZED`, `FAILED`, `IN_PROGRESS` or None."""
    keys = list(everything.partitions)
    found = instance.get_status_by_partition(tokens, keys, dg.StaticPartitionsDefinition(keys)) or {}
    return {key: status.value if (status := found.get(key)) else None for key in keys}


def with_lagging(
    work: Pending, part: Selection, everything: Selection, instance: dg.DagsterInstance, names: Names, missing: bool
) -> Pending:
    """Adds to a tokenizer's work what the UI shows as failed, and with `missing` also what it has no record of."""
    reasons = {"FAILED": _MENDED, None: _UNRECORDED if missing else None}
    statuses = statuses_of_sources(instance, names.tokens(part.tokenizer_name), everything)
    lagging = {key: why for key in part.partitions if (why := reasons.get(statuses.get(key)))}
    sources = {key: why for key in part.partitions if (why := work.sources.get(key) or lagging.get(key))}

    published = {name: names.key(name, "published") for name in part.targets}
    entries = {own.asset_entry.asset_key: own.asset_entry for own in instance.get_asset_records([*published.values()])}
    datasets = {}
    for name, target in part.targets.items():
        entry = entries.get(published[name])
        made_by = entry.last_materialization.run_id if entry and entry.last_materialization else None
        status = None if entry is None else "MATERIALIZED" if made_by == entry.last_run_id else "FAILED"
        if name in work.datasets:
            datasets[name] = work.datasets[name]
        elif why := reasons.get(status):
            datasets[name] = DatasetWork(target.steps, why)
    return Pending(work.tokenizer, sources, datasets)
