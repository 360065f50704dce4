"""A dataset's assets: `curated` if it asks for that, its `mix`, an output for each format, and `published`.

Each yields its value before its checks, so that it is stored though the build be killed in them.
"""

from collections.abc import Iterator
from typing import Any

import dagster as dg

from sft_assets.checks.leakage import leakage_verdict
from sft_assets.curation.curated import Curated
from sft_assets.defs import metadata
from sft_assets.defs.io_managers import io_manager_key
from sft_assets.defs.reporting import reporting_to
from sft_assets.defs.runs import BENCHMARKS, SINGLE_RUN, tokens_key
from sft_assets.formats import FORMATS
from sft_assets.mixing.plan import Plan
from sft_assets.pipeline.pins import Pins
from sft_assets.recipe.selection import Target
from sft_assets.stages.curate_keys import PinnedBenchmarks
from sft_assets.stages.mix import mix
from sft_assets.stages.publish import publish
from sft_assets.stages.read_back import output_verdicts
from sft_assets.stages.tokenize import Tokenized
from sft_assets.stages.write import WrittenOutput, write
from sft_assets.store.store import Store
from sft_assets.workers.workers import Workers

_MIX_CHECKS = {"no_leakage": "No row is in both training and validation."}
_OUTPUT_CHECKS = {
    "integrity": "The files read back, example for example, as the plan says.",
    "mask_ratio": "The share of tokens that the files train is within `mask_ratio`.",
}


def dataset_assets(target: Target) -> list[dg.AssetsDefinition]:
    curated = [_curated_asset(target)] if target.is_curated else []
    outputs = [_output_asset(target, format) for format in target.formats]
    return [*curated, _mix_asset(target), *outputs, _published_asset(target)]


def _curated_asset(target: Target) -> dg.AssetsDefinition:
    benchmarks = {"benchmarks": dg.AssetIn(BENCHMARKS, dagster_type=PinnedBenchmarks)} if target.benchmarks else {}

    @dg.asset(
        ins={"tokens": _its_tokens(target), **benchmarks},
        io_manager_key=io_manager_key("curated"),
        **_named(target, "curated", {}),
    )
    def asset(
        context: dg.AssetExecutionContext,
        tokens: Tokenized,
        sft_store: dg.ResourceParam[Store],
        sft_pins: dg.ResourceParam[Pins],
        sft_workers: dg.ResourceParam[Workers],
        **optional: Any,
    ) -> dg.Output[Curated]:
        """The rows that hold a benchmark's item or are near-duplicates, each with its match and its score."""
        from sft_assets.stages.curate import curate  # a recipe that doesn't curate doesn't wait for this import

        with reporting_to(context.log):
            pinned = sft_pins.of(target.partitions.values(), ask_hub=False)
            benchmarks = optional.get("benchmarks", PinnedBenchmarks({}, {}))
            curated = curate(target, tokens, pinned, benchmarks, _view(sft_store, target), sft_workers)
        version = dg.DataVersion(curated.fingerprint)
        return dg.Output(curated, metadata=metadata.of_curated(curated.record), data_version=version)

    return asset


def _mix_asset(target: Target) -> dg.AssetsDefinition:
    curated = {"curated": dg.AssetIn([target.name, "curated"], dagster_type=Curated)} if target.is_curated else {}

    @dg.asset(
        ins={"tokens": _its_tokens(target), **curated},
        io_manager_key=io_manager_key("mix"),
        **_named(target, "mix", _MIX_CHECKS),
    )
    def asset(
        context: dg.AssetExecutionContext,
        tokens: Tokenized,
        sft_store: dg.ResourceParam[Store],
        sft_workers: dg.ResourceParam[Workers],
        **optional: Any,
    ) -> Iterator[Any]:
        """The plan: which rows, how cut, on which side of the split, in what order and pack."""
        with reporting_to(context.log):
            plan = mix(target, tokens, _view(sft_store, target), sft_workers, optional.get("curated"))
        version = dg.DataVersion(plan.record.fingerprint)
        yield dg.Output(plan, metadata=metadata.of_plan(plan.record), data_version=version)
        yield from metadata.check_results(context.log, _MIX_CHECKS, [leakage_verdict(target.name, plan.record)])

    return asset


def _output_asset(target: Target, format: str) -> dg.AssetsDefinition:
    @dg.asset(
        description=FORMATS[format].description,
        ins={"plan": dg.AssetIn([target.name, "mix"])},
        io_manager_key=io_manager_key(format),
        **_named(target, format, _OUTPUT_CHECKS),
    )
    def asset(
        context: dg.AssetExecutionContext,
        plan: Plan,
        sft_store: dg.ResourceParam[Store],
        sft_workers: dg.ResourceParam[Workers],
    ) -> Iterator[Any]:
        with reporting_to(context.log):
            output = write(target, plan, format, _view(sft_store, target), sft_workers)
        yield dg.Output(output, metadata=metadata.of_output(output), data_version=dg.DataVersion(output.fingerprint))
        with reporting_to(context.log):
            verdicts = output_verdicts(target, output, _view(sft_store, target), sft_workers)
        yield from metadata.check_results(context.log, _OUTPUT_CHECKS, verdicts)

    return asset


def _published_asset(target: Target) -> dg.AssetsDefinition:
    @dg.asset(
        ins={format: dg.AssetIn([target.name, format], dagster_type=WrittenOutput) for format in target.formats},
        **_named(target, "published", {}),
    )
    def asset(
        context: dg.AssetExecutionContext,
        sft_store: dg.ResourceParam[Store],
        sft_workers: dg.ResourceParam[Workers],
        **outputs: Any,
    ) -> dg.MaterializeResult:
        """The checked outputs together in one folder, with the manifest, the rejects and the report."""
        with reporting_to(context.log):
            written = [outputs[format] for format in target.formats]
            manifest = publish(target, written, _view(sft_store, target), sft_workers)
        return dg.MaterializeResult(
            metadata=metadata.of_published(manifest, sft_store.address_of(target.name)),
            data_version=dg.DataVersion(manifest.fingerprints["dataset"]),
        )

    return asset


def _view(store: Store, target: Target) -> Store:
    return store.for_tokenizer(target.tokenizer_name)


def _its_tokens(target: Target) -> dg.AssetIn:
    its_sources = dg.SpecificPartitionsPartitionMapping(list(target.partitions))
    return dg.AssetIn(
        tokens_key(target.tokenizer_name), partition_mapping=its_sources, metadata={"dataset": target.name}
    )


def _named(target: Target, name: str, checks: dict[str, str]) -> dict[str, Any]:
    """Returns the arguments of `dg.asset` that place an asset in its dataset and give it blocking checks."""
    key = dg.AssetKey([target.name, name])
    return {
        "key_prefix": target.name,
        "name": name,
        "group_name": target.name.replace("-", "_"),
        "backfill_policy": SINGLE_RUN,
        "check_specs": [
            dg.AssetCheckSpec(check, asset=key, description=text, blocking=True) for check, text in checks.items()
        ],
    }
