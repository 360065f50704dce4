"""Read the assets' statuses from the run history, to find those that the UI shows as failed or missing though built.

A run of such an asset reuses what is stored, and puts its status right.
"""

from dataclasses import dataclass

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


def statuses_of_datasets(instance: dg.DagsterInstance, part: Selection, names: Names) -> dict[str, str | None]:
    """Returns each dataset's status. It has failed if the last run that was to publish it didn't."""
    datasets = {names.key(name, "published"): name for name in part.targets}
    statuses: dict[str, str | None] = dict.fromkeys(part.targets)
    for entry in (record.asset_entry for record in instance.get_asset_records(list(datasets))):
        made_by = entry.last_materialization.run_id if entry.last_materialization else None
        statuses[datasets[entry.asset_key]] = "MATERIALIZED" if made_by == entry.last_run_id else "FAILED"
    return statuses


@dataclass(frozen=True)
class Shown:
    """The statuses of one tokenizer's sources and datasets."""

    sources: dict[str, str | None]
    datasets: dict[str, str | None]

    @classmethod
    def of(cls, part: Selection, everything: Selection, instance: dg.DagsterInstance, names: Names) -> "Shown":
        sources = statuses_of_sources(instance, names.tokens(part.tokenizer_name), everything)
        return cls({key: sources.get(key) for key in part.partitions}, statuses_of_datasets(instance, part, names))

    def added_to(self, work: Pending, part: Selection, missing: bool) -> Pending:
        """Returns the work with what is shown as failed, and with `missing` also what has no record."""
        reasons = {"FAILED": _MENDED, None: _UNRECORDED if missing else None}
        sources = {key: work.sources.get(key) or reasons.get(status) for key, status in self.sources.items()}
        datasets = dict(work.datasets)
        for name, status in self.datasets.items():
            if why := reasons.get(status):
                datasets.setdefault(name, DatasetWork(part.targets[name].steps, why))
        return Pending(work.tokenizer, {key: why for key, why in sources.items() if why}, datasets)
