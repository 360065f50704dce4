"""How `tokens` reports its checks, and the sources that fail.

Dagster keeps one result for a check, not one for each key of a range. So that result is always of all the sources, and
a source that fails is not materialized: its partition turns red, and an observation there says why.
"""

from collections.abc import Iterator
from typing import Any

import dagster as dg

from sft_assets.checks.verdicts import Verdict, failures
from sft_assets.defs import metadata
from sft_assets.defs.check_results import check_result
from sft_assets.recipe.selection import Selection
from sft_assets.recipe.tokenizer import tokens_label
from sft_assets.shards.stored import stored_index
from sft_assets.stages.judge import verdicts_on
from sft_assets.stages.tokenize import Tokenized
from sft_assets.store.store import Store

CHECKS = {
    "reject_rate": "No more than `max_rejected` of a source's rows were rejected.",
    "mask_ratio": "The share of a chat source's tokens that is trained is within `mask_ratio`.",
}


def problems_of(tokens: Tokenized, verdicts: dict[str, list[Verdict]]) -> dict[str, str]:
    """Returns what is wrong with each of a run's sources that fails."""
    return tokens.failures | {key: "\n".join(failures(own)) for key, own in verdicts.items() if failures(own)}


def all_verdicts(
    tokens: Tokenized,
    verdicts: dict[str, list[Verdict]],
    statuses: dict[str, str | None],
    part: Selection,
    store: Store,
) -> list[Verdict]:
    """Returns the verdicts on a run's sources, and on the others as they were last tokenized."""
    found = []
    for key, partition in part.partitions.items():
        label = tokens_label(part.tokenizer_name, key)
        if key in tokens.failures:
            found.append(
                Verdict("reject_rate", label, False, tokens.failures[key].removeprefix(f"{label}: ").rstrip("."))
            )
        elif key in verdicts:
            found += verdicts[key]
        else:
            index = stored_index(key, store)
            stored = verdicts_on(index, partition, store) if index else []
            if statuses[key] == "FAILED" and not failures(stored):
                stored = [Verdict("reject_rate", label, False, "its last run failed before its rows were counted")]
            found += stored
    return found


def events_of_failed_step(
    asset_key: dg.AssetKey, shown: dict[str, metadata.Metadata], problems: dict[str, str]
) -> Iterator[dg.AssetMaterialization | dg.AssetObservation]:
    for key, own in shown.items():
        if key not in problems:
            yield dg.AssetMaterialization(asset_key, partition=key, metadata=own)
    for key, problem in problems.items():
        yield dg.AssetObservation(asset_key, partition=key, metadata=metadata.of_failure(problem) | shown.get(key, {}))


def check_events(asset: dg.AssetsDefinition, verdicts: list[Verdict]) -> Iterator[Any]:
    """Yields each check's result. The step fails by itself for its own sources, and must not for another run's.

    So a failure is given as the two events that Dagster would make of it, except that it doesn't block.
    """
    for output_name, spec in asset.check_specs_by_output_name.items():
        result = check_result(spec.name, verdicts)
        if result.passed:
            yield result
        else:
            yield dg.Output(None, output_name)
            yield dg.AssetCheckEvaluation(
                spec.asset_key, spec.name, False, result.metadata, description=result.description, blocking=False
            )
