"""A dataset's assets: `curated` if it asks for that, its `mix`, an output for each format, and `published`.

Each yields its value before its checks, so that it is stored though the build be killed in them.
"""

from collections.abc import Iterator
from typing import Any

import dagster as dg

from sft_assets.checks.leakage import leakage_verdict
from sft_assets.curation.curated import Curated
from sft_assets.defs import descriptions, metadata
from sft_assets.defs.asset_options import asset_options
from sft_assets.defs.check_results import check_results
from sft_assets.defs.names import Names
from sft_assets.defs.resources import shared
from sft_assets.defs.run_log import logging_to
from sft_assets.mixing.plan import Plan
from sft_assets.published.manifest import Manifest
from sft_assets.recipe.selection import Target
from sft_assets.stages.builds import build_folder
from sft_assets.stages.changes import changes_of
from sft_assets.stages.curating.curate_keys import PinnedBenchmarks
from sft_assets.stages.mix import mix
from sft_assets.stages.publish import publish
from sft_assets.stages.read_back import output_verdicts
from sft_assets.stages.tokenize import Tokenized
from sft_assets.stages.write import WrittenOutput, write

_MIX_CHECKS = {"no_leakage": "No row is in both training and validation."}
_OUTPUT_CHECKS = {
    "integrity": "The files read back, example for example, as the plan says.",
    "mask_ratio": "The share of tokens that the files train is within `mask_ratio`.",
}


def dataset_assets(target: Target, names: Names) -> list[dg.AssetsDefinition]:
    curated = [_curated_asset(target, names)] if target.is_curated else []
    outputs = [_output_asset(target, names, format) for format in target.formats]
    return [*curated, _mix_asset(target, names), *outputs, _published_asset(target, names)]


def _curated_asset(target: Target, names: Names) -> dg.AssetsDefinition:
    benchmarks = (
        {"benchmarks": dg.AssetIn(names.benchmarks, dagster_type=PinnedBenchmarks)} if target.benchmarks else {}
    )

    @dg.asset(
        ins={"tokens": _its_tokens(target, names), **benchmarks},
        **descriptions.of_curated(target),
        **asset_options(names, names.key(target.name, "curated"), target.name),
    )
    def asset(context: dg.AssetExecutionContext, tokens: Tokenized, **optional: Any) -> dg.MaterializeResult[Curated]:
        from sft_assets.stages.curate import curate  # a recipe that doesn't curate doesn't wait for this import

        store, pins, workers = shared(context, names).for_tokenizer(target.tokenizer_name)
        with logging_to(context.log):
            pinned = pins.of(target.partitions.values(), ask_hub=False)
            benchmarks = optional.get("benchmarks", PinnedBenchmarks({}, {}))
            curated = curate(target, tokens, pinned, benchmarks, store, workers)
        version = dg.DataVersion(curated.fingerprint)
        return dg.MaterializeResult(value=curated, metadata=metadata.of_curated(curated.record), data_version=version)

    return asset


def _mix_asset(target: Target, names: Names) -> dg.AssetsDefinition:
    curated = (
        {"curated": dg.AssetIn(names.key(target.name, "curated"), dagster_type=Curated)} if target.is_curated else {}
    )

    @dg.asset(
        ins={"tokens": _its_tokens(target, names), **curated},
        **descriptions.of_mix(target),
        **asset_options(names, names.key(target.name, "mix"), target.name, _MIX_CHECKS),
    )
    def asset(context: dg.AssetExecutionContext, tokens: Tokenized, **optional: Any) -> Iterator[Any]:
        store, _, workers = shared(context, names).for_tokenizer(target.tokenizer_name)
        with logging_to(context.log):
            plan = mix(target, tokens, store, workers, optional.get("curated"))
        version = dg.DataVersion(plan.record.fingerprint)
        yield dg.MaterializeResult(value=plan, metadata=metadata.of_plan(plan.record), data_version=version)
        yield from check_results(context.log, _MIX_CHECKS, [leakage_verdict(target.name, plan.record)])

    return asset


def _output_asset(target: Target, names: Names, format: str) -> dg.AssetsDefinition:
    @dg.asset(
        ins={"plan": dg.AssetIn(names.key(target.name, "mix"))},
        **descriptions.of_output(format),
        **asset_options(names, names.key(target.name, format), target.name, _OUTPUT_CHECKS),
    )
    def asset(context: dg.AssetExecutionContext, plan: Plan) -> Iterator[Any]:
        store, pins, workers = shared(context, names).for_tokenizer(target.tokenizer_name)
        with logging_to(context.log):
            output = write(target, plan, format, store, workers, pins.of(target.partitions.values(), ask_hub=False))
        version = dg.DataVersion(output.fingerprint)
        yield dg.MaterializeResult(value=output, metadata=metadata.of_output(output, target), data_version=version)
        with logging_to(context.log):
            verdicts = output_verdicts(target, output, store, workers)
        yield from check_results(context.log, _OUTPUT_CHECKS, verdicts)

    return asset


def _published_asset(target: Target, names: Names) -> dg.AssetsDefinition:
    @dg.asset(
        ins={
            format: dg.AssetIn(names.key(target.name, format), dagster_type=WrittenOutput) for format in target.formats
        },
        **descriptions.of_published(target),
        **asset_options(names, names.key(target.name, "published"), target.name),
    )
    def asset(context: dg.AssetExecutionContext, **outputs: Any) -> dg.MaterializeResult[Manifest]:
        store, pins, workers = shared(context, names).for_tokenizer(target.tokenizer_name)
        with logging_to(context.log):
            written = [outputs[format] for format in target.formats]
            pinned = pins.of(target.partitions.values(), ask_hub=False)
            benchmarks = pins.benchmarks(target.benchmarks, ask_hub=False)
            manifest = publish(target, written, pinned, benchmarks, store, workers)
        folder, changes = build_folder(manifest, store.root), changes_of(manifest, store.root)
        shown = metadata.of_published(manifest, store.address_of(target.name), folder, changes)
        version = dg.DataVersion(manifest.fingerprints["dataset"])
        return dg.MaterializeResult(value=manifest, metadata=shown, data_version=version)

    return asset


def _its_tokens(target: Target, names: Names) -> dg.AssetIn:
    its_sources = dg.SpecificPartitionsPartitionMapping(list(target.partitions))
    return dg.AssetIn(
        names.tokens(target.tokenizer_name), partition_mapping=its_sources, metadata={"dataset": target.name}
    )
