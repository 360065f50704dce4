"""What a recipe asks for, with its patterns resolved: all of it, or the part that a command names."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from sft_assets.core.errors import UserError, suggest
from sft_assets.recipe.benchmark import BenchmarkSpec
from sft_assets.recipe.curation import NearDedup
from sft_assets.recipe.dataset import DatasetSpec
from sft_assets.recipe.mix import Validation
from sft_assets.recipe.model import Recipe
from sft_assets.recipe.partitions import Partition, list_partitions, match_keys
from sft_assets.recipe.tokenizer import TokenizerSpec


@dataclass(frozen=True)
class Target:
    """A dataset to build."""

    name: str
    spec: DatasetSpec
    partitions: dict[str, Partition]  # in the order of its `sources`
    benchmarks: dict[str, BenchmarkSpec] = field(default_factory=dict)  # those that `decontaminate` names

    @property
    def is_curated(self) -> bool:
        return bool(self.benchmarks) or isinstance(self.spec.dedup, NearDedup)

    @property
    def steps(self) -> list[str]:
        """Returns the names of its assets, in order."""
        return [*(["curated"] if self.is_curated else []), "mix", *self.formats, "published"]

    @property
    def formats(self) -> list[str]:
        return list(self.spec.outputs.chosen)

    @property
    def settings(self) -> dict[str, Any]:
        """Returns the keys that decide its plan, as its manifest gives them."""
        return self.spec.model_dump(mode="json", exclude={"outputs", "sources"})

    def weights(self) -> list[tuple[list[str], float]]:
        """Returns each entry of `repeat` or `shares`, as the sources that it names and their weight."""
        if not self.spec.shares:
            return self._entries("repeat", self.spec.repeat)
        entries = self._entries("shares", self.spec.shares)
        named = {key for keys, _ in entries for key in keys}
        for key in self.partitions:
            if key not in named:
                raise UserError(
                    f"datasets.{self.name}.shares: `{key}` has no share. Give it one, or take it out of `sources`."
                )
        return entries

    def samples(self) -> list[tuple[list[str], float]]:
        """Returns each entry of `sample`, as the sources that it names and the most rows of them all."""
        return self._entries("sample", self.spec.sample)

    def check(self) -> None:
        """Raises `UserError` for a mistake that would otherwise wait for the mix."""
        self.weights()
        self.samples()
        column = self.spec.validation.column if isinstance(self.spec.validation, Validation) else None
        for key, partition in self.partitions.items():
            if column and column not in partition.spec.keep_columns:
                raise UserError(
                    f"datasets.{self.name}.validation.by: `{key}` doesn't keep a column `{column}`. "
                    "Name it in that source's `keep_columns`, or split by `row` or `prompt`."
                )

    def _entries(self, setting: str, values: Mapping[str, float]) -> list[tuple[list[str], float]]:
        place = f"datasets.{self.name}.{setting}"
        entries = [(match_keys([pattern], self.partitions, place), value) for pattern, value in values.items()]
        for key, count in Counter(key for keys, _ in entries for key in keys).items():
            if count > 1:
                raise UserError(f"{place}: two entries name `{key}`. Give each source one.")
        return entries


@dataclass(frozen=True)
class Selection:
    tokenizer: TokenizerSpec
    partitions: dict[str, Partition]  # in the recipe's order
    targets: dict[str, Target]
    unused_benchmarks: tuple[str, ...] = ()

    @property
    def benchmarks(self) -> dict[str, BenchmarkSpec]:
        return {name: spec for target in self.targets.values() for name, spec in target.benchmarks.items()}

    def narrowed(self, sources: list[str], datasets: list[str]) -> "Selection":
        """Returns just these datasets with their sources, and the sources that these patterns match."""
        for name in datasets:
            if name not in self.targets:
                raise UserError(f"--dataset: the recipe has no dataset `{name}`. {suggest(name, self.targets)}")
        targets = {name: self.targets[name] for name in datasets}
        keys = set(match_keys(sources, self.partitions, "--source"))
        keys.update(key for target in targets.values() for key in target.partitions)
        partitions = {key: partition for key, partition in self.partitions.items() if key in keys}
        return Selection(self.tokenizer, partitions, targets)


def select_all(recipe: Recipe) -> Selection:
    partitions = list_partitions(recipe)
    targets = {}
    for name, spec in recipe.datasets.items():
        keys = match_keys(spec.sources, partitions, f"datasets.{name}.sources")
        targets[name] = Target(name, spec, {key: partitions[key] for key in keys}, recipe.benchmarks_for(spec))
        targets[name].check()
    unused = [name for name in recipe.benchmarks if not any(name in own.benchmarks for own in targets.values())]
    return Selection(recipe.tokenizer, partitions, targets, tuple(unused))
