"""Name a part of the graph, for a run."""

from collections.abc import Iterable

import dagster as dg

from sft_assets.pipeline.project import Project

JOB = "sft_assets_build"
SOURCE_ASSETS = [dg.AssetKey("tokenizer"), dg.AssetKey("raw"), dg.AssetKey("tokens")]


def assets_of(project: Project, datasets: Iterable[str]) -> list[dg.AssetKey]:
    return [
        dg.AssetKey([dataset, name])
        for dataset in datasets
        for name in ("mix", *project.recipe.datasets[dataset].outputs.chosen, "published")
    ]


def range_tags(keys: list[str]) -> dict[str, str]:
    """One run for all the keys from the first to the last, as a run of its own for each takes ten times as long."""
    return {"dagster/asset_partition_range_start": keys[0], "dagster/asset_partition_range_end": keys[-1]}


def adjacent_runs(project: Project, keys: Iterable[str]) -> list[list[str]]:
    wanted, runs = set(keys), [list[str]()]
    for key in project.partitions:
        if key in wanted:
            runs[-1].append(key)
        elif runs[-1]:
            runs.append([])
    return [run for run in runs if run]
