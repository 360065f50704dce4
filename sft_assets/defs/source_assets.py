"""`tokenizer`, `raw`, `tokens` and `benchmarks`: the assets that all datasets share."""

from collections.abc import Iterator, Sequence
from typing import Any

import dagster as dg

from sft_assets.core.errors import UserError
from sft_assets.defs import descriptions, metadata
from sft_assets.defs.asset_options import asset_options
from sft_assets.defs.names import Names
from sft_assets.defs.resources import shared
from sft_assets.defs.run_log import logging_to
from sft_assets.defs.runs import TURN
from sft_assets.defs.shown import statuses_of_sources
from sft_assets.defs.source_checks import CHECKS, all_verdicts, check_events, events_of_failed_step, problems_of
from sft_assets.pipeline.detected_kinds import require_detected_kinds
from sft_assets.recipe.partitions import Partition
from sft_assets.recipe.selection import Selection
from sft_assets.recipe.tokenizer import with_keys_of
from sft_assets.stages.curating.curate_keys import PinnedBenchmarks
from sft_assets.stages.freeze import freeze
from sft_assets.stages.judge import judge
from sft_assets.stages.pin import Pinned
from sft_assets.stages.tokenize import save_indexes, tokenize
from sft_assets.store.fingerprint import fingerprint
from sft_assets.tokenizer.frozen import FrozenTokenizer

_GROUP = "sources"  # a further tokenizer has a group of its own name


def source_assets(selection: Selection, names: Names, deps: Sequence[dg.AssetDep]) -> list[dg.AssetsDefinition]:
    """Returns `raw`, and a tokenizer with its tokens for the first and for each further one that a dataset has."""
    # A run has one set of partitions, so all the tokens share it, though a tokenizer needs only some of the sources.
    by_source = dg.StaticPartitionsDefinition(list(selection.partitions))
    assets = [_raw_asset(selection, names, by_source, deps)]
    for name in dict.fromkeys([None, *(part.tokenizer_name for part in selection.by_tokenizer())]):
        assets += [_tokenizer_asset(selection, names, name), _tokens_asset(selection, names, name, by_source)]
    return assets


def _raw_asset(
    selection: Selection, names: Names, by_source: dg.StaticPartitionsDefinition, deps: Sequence[dg.AssetDep]
) -> dg.AssetsDefinition:
    @dg.asset(
        deps=deps,
        partitions_def=by_source,
        **descriptions.of_raw(selection),
        **asset_options(names, names.raw, _GROUP),
    )
    def raw(context: dg.AssetExecutionContext) -> Pinned:
        with logging_to(context.log):
            pinned = shared(context, names).pins.of(_selected(context, selection.partitions))
            for key, source in pinned.sources.items():
                context.add_asset_metadata(metadata.of_raw(source.raw), partition_key=key)
            # Failing here would keep `tokens` from the other sources. It fails for these instead.
            for key, error in pinned.failures.items():
                context.add_asset_metadata({"error": error}, partition_key=key)
                context.log.error(error)
            if not pinned.sources:
                _observe_failures(context, pinned.failures, selection, names)
                raise UserError("\n".join(pinned.failures.values()))
            _check_kinds(context, selection, pinned, names)
        for warning in selection.warnings:
            context.log.warning(warning)
        return pinned

    return raw


def _observe_failures(
    context: dg.AssetExecutionContext, errors: dict[str, str], selection: Selection, names: Names
) -> None:
    """Says why on each partition that turns red when `raw` fails, since `tokens` then doesn't run."""
    for key, error in errors.items():
        tokens = [names.tokens(part.tokenizer_name) for part in selection.by_tokenizer() if key in part.partitions]
        for asset_key in (names.raw, *tokens):
            context.log_event(dg.AssetObservation(asset_key, partition=key, metadata=metadata.of_failure(error)))


def _check_kinds(context: dg.AssetExecutionContext, selection: Selection, pinned: Pinned, names: Names) -> None:
    """Stops a run before it tokenizes for a dataset that doesn't suit the detected kinds.

    The schedule's runs go on, or one dataset would hold up the others. That one then fails in its `mix`.
    """
    in_run = context.job_def.asset_layer.selected_asset_keys
    datasets = [name for name in selection.targets if names.key(name, "mix") in in_run]
    try:
        require_detected_kinds(selection.narrowed([], datasets), pinned)
    except UserError as error:
        if TURN not in context.run.tags:
            raise
        context.log.error(str(error))


def _tokenizer_asset(selection: Selection, names: Names, name: str | None) -> dg.AssetsDefinition:
    @dg.asset(
        **descriptions.of_tokenizer(selection.part(name)),
        **asset_options(names, names.tokenizer(name), name or _GROUP),
    )
    def tokenizer(context: dg.AssetExecutionContext) -> dg.MaterializeResult[FrozenTokenizer]:
        store = shared(context, names).for_tokenizer(name).store
        with logging_to(context.log):
            frozen = freeze(selection.part(name).tokenizer, store)
        for warning in frozen.info.warnings:
            context.log.warning(with_keys_of(name, warning))
        version = dg.DataVersion(frozen.info.inputs_fingerprint)
        return dg.MaterializeResult(value=frozen, metadata=metadata.of_tokenizer(frozen.info), data_version=version)

    return tokenizer


def _tokens_asset(
    selection: Selection, names: Names, name: str | None, by_source: dg.StaticPartitionsDefinition
) -> dg.AssetsDefinition:
    asset_key, part = names.tokens(name), selection.part(name)

    @dg.asset(
        ins={"tokenizer": dg.AssetIn(names.tokenizer(name)), "raw": dg.AssetIn(names.raw)},
        partitions_def=by_source,
        **descriptions.of_tokens(part),
        **asset_options(names, asset_key, name or _GROUP, CHECKS),
    )
    def tokens(context: dg.AssetExecutionContext, tokenizer: FrozenTokenizer, raw: Pinned) -> Iterator[Any]:
        store, _, workers = shared(context, names).for_tokenizer(name)
        with logging_to(context.log):
            skipped = [own.key for own in _selected(context, selection.partitions) if own.key not in part.partitions]
            result = tokenize(_without(skipped, raw), tokenizer.info, store, workers)
            verdicts = judge(result, part.partitions, store)
            shown = {key: metadata.of_tokens(result, key, own, store.root) for key, own in verdicts.items()}
            shown |= {key: {"skipped": "No dataset with this tokenizer has this source."} for key in skipped}
            statuses = statuses_of_sources(context.instance, asset_key, selection)
            checks = check_events(context.assets_def, all_verdicts(result, verdicts, statuses, part, store))
            if problems := problems_of(result, verdicts):
                save_indexes(result, store)  # a failed step has no output, so each source is recorded by hand
                yield from events_of_failed_step(asset_key, shown, problems)
                yield from checks
                raise UserError("\n".join(problems.values()))
        for key, own in shown.items():
            context.add_asset_metadata(own, partition_key=key)
        yield dg.MaterializeResult(value=result)
        yield from checks

    return tokens


def _without(keys: list[str], pinned: Pinned) -> Pinned:
    return Pinned(
        {key: source for key, source in pinned.sources.items() if key not in keys},
        {key: failure for key, failure in pinned.failures.items() if key not in keys},
    )


def benchmarks_asset(selection: Selection, names: Names, deps: Sequence[dg.AssetDep]) -> dg.AssetsDefinition:
    @dg.asset(
        deps=deps,
        **descriptions.of_benchmarks(selection),
        **asset_options(names, names.benchmarks, _GROUP),
    )
    def benchmarks(context: dg.AssetExecutionContext) -> dg.MaterializeResult[PinnedBenchmarks]:
        with logging_to(context.log):
            pinned = shared(context, names).pins.benchmarks(selection.benchmarks)
            # Failing here would stop the datasets that use only the others. `curated` fails for these instead.
            for error in pinned.failures.values():
                context.log.error(error)
            if not pinned.found:
                raise UserError("\n".join(pinned.failures.values()))
        version = dg.DataVersion(fingerprint([benchmark.fingerprint for benchmark in pinned.found.values()]))
        return dg.MaterializeResult(value=pinned, metadata=metadata.of_benchmarks(pinned), data_version=version)

    return benchmarks


def _selected(context: dg.AssetExecutionContext, partitions: dict[str, Partition]) -> list[Partition]:
    """Returns the run's partitions, in the recipe's order. Refuses none, which is what a reversed range selects."""
    keys = set(context.partition_keys) if context.has_partition_key or context.has_partition_key_range else set()
    if not keys:
        first, last = next(iter(partitions)), next(reversed(partitions))
        raise UserError(f"No source is selected. A range follows the recipe's order: all of them is {first}...{last}.")
    return [partition for key, partition in partitions.items() if key in keys]
