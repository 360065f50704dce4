"""Store and load what passes between the assets. A value that is out of date is refused, replaced or warned of.

A user's own asset gets tokens as their shards, a format as an open dataset, and `published` as the folder to train
from. Ours ask, by the type of their parameter, for the stage's own value.
"""

from abc import abstractmethod
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

import dagster as dg

from sft_assets.core.errors import UserError
from sft_assets.curation.curated import Curated
from sft_assets.defs.names import Names
from sft_assets.defs.resources import shared, shared_keys
from sft_assets.defs.run_log import logging_to
from sft_assets.formats import messages
from sft_assets.formats.dataset import Dataset
from sft_assets.mixing.plan import Plan
from sft_assets.pipeline.pending import Pending, pending
from sft_assets.pipeline.pins import Pins
from sft_assets.pipeline.snapshot import take_snapshot
from sft_assets.pipeline.stage_values import (
    load_curated,
    load_output,
    load_plan,
    load_published,
    load_tokens,
    why_behind,
)
from sft_assets.published.manifest import Manifest
from sft_assets.recipe.partitions import Partition
from sft_assets.recipe.selection import Selection, Target
from sft_assets.shards.shard import TokenShard
from sft_assets.shards.stored import seals_of, stored_index
from sft_assets.stages.curating.curate_keys import PinnedBenchmarks, save_benchmarks, save_curated
from sft_assets.stages.freeze import freeze, save_tokenizer
from sft_assets.stages.mix import save_plan
from sft_assets.stages.pin import Pinned, save_pins
from sft_assets.stages.tokenize import Tokenized, save_indexes
from sft_assets.stages.write import WrittenOutput, save_output
from sft_assets.store.seals import seals_under
from sft_assets.store.store import Store
from sft_assets.tokenizer.frozen import FrozenTokenizer


@dataclass(frozen=True)
class _StageIOManager(dg.IOManager):
    selection: Selection
    names: Names
    store: Store
    pins: Pins

    @abstractmethod
    def save(self, value: Any) -> None: ...

    @abstractmethod
    def load(self, context: dg.InputContext) -> Any: ...

    def handle_output(self, context: dg.OutputContext, obj: Any) -> None:
        with logging_to(context.log):
            self._for_asset(context.asset_key).save(obj)

    def load_input(self, context: dg.InputContext) -> Any:
        with logging_to(context.log):
            return self._for_asset(context.asset_key).load(context)

    def _for_asset(self, key: dg.AssetKey) -> Self:
        """Returns this manager with the selection and the store as the asset's tokenizer sees them, if it has one."""
        match self.names.path_of(key):
            case ["tokenizer" | "tokens"]:
                return self._for_tokenizer(None)
            case [tokenizer_name, "tokenizer" | "tokens"]:
                return self._for_tokenizer(tokenizer_name)
            case [dataset, _]:
                return self._for_tokenizer(self.selection.targets[dataset].tokenizer_name)
        return self

    def _for_tokenizer(self, name: str | None) -> Self:
        return replace(self, selection=self.selection.part(name), store=self.store.for_tokenizer(name))

    def _target(self, context: dg.InputContext) -> Target:
        return self.selection.targets[context.asset_key.path[-2]]

    def _partitions(self, context: dg.InputContext) -> list[Partition]:
        wanted = set(context.asset_partition_keys)
        return [partition for key, partition in self.selection.partitions.items() if key in wanted]

    def _tokens(self, target: Target) -> Tokenized:
        return load_tokens(target, self.selection.tokenizer, self.store, self.pins)


class TokenizerIOManager(_StageIOManager):
    def save(self, value: FrozenTokenizer) -> None:
        save_tokenizer(value, self.store)

    def load(self, context: dg.InputContext) -> FrozenTokenizer:
        """Returns the stored tokenizer. One that is out of date is replaced, so that `tokens` can run by itself."""
        tokenizer = freeze(self.selection.tokenizer, self.store)
        self.save(tokenizer)
        return tokenizer


class PinIOManager(_StageIOManager):
    def save(self, value: Pinned) -> None:
        save_pins(value, self.store)

    def load(self, context: dg.InputContext) -> Pinned:
        """Returns the stored pins. Local files that have changed since are pinned anew; a Hub commit stays."""
        pinned = self.pins.of(self._partitions(context), ask_hub=False)
        self.save(pinned)
        return pinned


class TokensIOManager(_StageIOManager):
    def save(self, value: Tokenized) -> None:
        save_indexes(value, self.store)

    def load(self, context: dg.InputContext) -> Tokenized | dict[str, list[TokenShard]]:
        if context.dagster_type.typing_type is Tokenized:
            return self._tokens(self.selection.targets[context.definition_metadata["dataset"]])
        partitions = self._partitions(context)
        shards = {partition.key: self._open_shards(partition.key) for partition in partitions}
        for key, why in self._pending(partitions).sources.items():
            context.log.warning(f"{key}: using its stored tokens, which a build would not ({why}).")
        return shards

    def _pending(self, partitions: list[Partition]) -> Pending:
        self.pins.of(partitions, ask_hub=False)  # a Hub source stays at the commit that `raw` pinned
        alone = replace(self.selection, partitions={partition.key: partition for partition in partitions}, targets={})
        return pending(alone, take_snapshot(alone, self.store, self.pins))

    def _open_shards(self, key: str) -> list[TokenShard]:
        index = stored_index(key, self.store)
        if index is None:
            raise UserError(f"{key} has no tokens yet. Build it first.")
        self.store.rot.require_sound(seals_of([index], self.store))
        return [TokenShard.open(self.store.root.shards / shard.name) for _, shard in index.shards()]


class BenchmarksIOManager(_StageIOManager):
    def save(self, value: PinnedBenchmarks) -> None:
        save_benchmarks(value, self.store)

    def load(self, context: dg.InputContext) -> PinnedBenchmarks:
        """Returns the stored pins. Local files that have changed since are pinned anew; a Hub commit stays."""
        pinned = self.pins.benchmarks(self.selection.benchmarks, ask_hub=False)
        self.save(pinned)
        return pinned


class CuratedIOManager(_StageIOManager):
    def save(self, value: Curated) -> None:
        save_curated(value, self.store)

    def load(self, context: dg.InputContext) -> Curated:
        target = self._target(context)
        return load_curated(target, self._tokens(target), self.store, self.pins)


class PlanIOManager(_StageIOManager):
    def save(self, value: Plan) -> None:
        save_plan(value, self.store)

    def load(self, context: dg.InputContext) -> Plan:
        target = self._target(context)
        return load_plan(target, self._tokens(target), self.store, self.pins)


class OutputIOManager(_StageIOManager):
    def save(self, value: WrittenOutput) -> None:
        save_output(value, self.store)

    def load(self, context: dg.InputContext) -> WrittenOutput | Dataset | Path:
        """Opens the training split for a user's asset, or the one that its input's `metadata={"split": ...}` names."""
        target, format = self._target(context), context.asset_key.path[-1]
        output = load_output(target, load_plan(target, self._tokens(target), self.store, self.pins), format)
        if context.dagster_type.typing_type is WrittenOutput:
            return output
        split = (context.definition_metadata or {}).get("split", "train")
        if split not in output.plan.record.splits:
            raise UserError(f"{target.name} has no split `{split}`.")
        for own in (output, output.plan):
            self.store.rot.require_sound(seals_under(own.folder, own.record.files))
        if format == messages.NAME:  # it has no tokens to open
            return messages.path_of(output.folder / format, split)
        return output.open(split)


class PublishedIOManager(_StageIOManager):
    def save(self, value: Manifest) -> None:
        """Does nothing: publishing is itself the step that stores a build."""

    def load(self, context: dg.InputContext) -> Path | str:
        """Returns the newest build's own folder.

        It is checked and whole, so a source that has changed since, as a live export soon will, only gets a warning.
        """
        target = self._target(context)
        folder = load_published(target, self.store)
        if why := why_behind(target, self.selection, self.store, self.pins):
            context.log.warning(
                f"{target.name}: using the published build {folder.name}, which is out of date ({why})."
            )
        return str(folder) if context.dagster_type.typing_type is str else folder


def io_managers(selection: Selection, names: Names) -> dict[str, dg.IOManagerDefinition]:
    def define(manager: type[_StageIOManager]) -> dg.IOManagerDefinition:
        def create(context: dg.InitResourceContext) -> _StageIOManager:
            store, pins, _ = shared(context, names)
            return manager(selection, names, store, pins)

        return dg.IOManagerDefinition(create, required_resource_keys=set(shared_keys(names)))

    managers: dict[str, type[_StageIOManager]] = {
        "tokenizer": TokenizerIOManager,
        "raw": PinIOManager,
        "tokens": TokensIOManager,
        "mix": PlanIOManager,
        **{format: OutputIOManager for target in selection.targets.values() for format in target.formats},
        "published": PublishedIOManager,
    }
    if selection.benchmarks:
        managers["benchmarks"] = BenchmarksIOManager
    if any(target.is_curated for target in selection.targets.values()):
        managers["curated"] = CuratedIOManager
    return {names.io_manager(name): define(manager) for name, manager in managers.items()}
