"""What a recipe asks for, with its patterns resolved: all of it, or the part that a command names."""

from collections import Counter
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field, replace
from itertools import permutations
from typing import Any

from sft_assets.core.errors import UserError, suggest
from sft_assets.formats import messages, parquet
from sft_assets.recipe.benchmark import BenchmarkSpec
from sft_assets.recipe.curation import NearDedup
from sft_assets.recipe.dataset import DatasetSpec
from sft_assets.recipe.excerpt import Excerpt, excerpt_of
from sft_assets.recipe.kind_settings import require_fitting_kinds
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
    tokenizer_name: str | None = None  # it is taken out of `spec`, since a plan goes by the tokens and not by a name
    excerpt: Excerpt = field(default_factory=Excerpt)  # of the recipe, to be published with it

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
        return self.spec.model_dump(mode="json", exclude={"outputs", "sources", "tokenizer"})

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
        self.require_free_names(messages.NAME, messages.ORIGIN)
        self.require_free_names("parquet", parquet.TOKEN_COLUMNS)
        kinds = {key: partition.spec.kind for key, partition in self.partitions.items() if partition.spec.kind}
        require_fitting_kinds(self.name, self.spec, kinds)
        column = self.spec.validation.column if isinstance(self.spec.validation, Validation) else None
        for key, partition in self.partitions.items():
            if column and column not in partition.spec.keep_columns:
                raise UserError(
                    f"datasets.{self.name}.validation.by: `{key}` doesn't keep a column `{column}`. "
                    "Name it in that source's `keep_columns`, or split by `row` or `prompt`."
                )

    def require_free_names(self, output: str, taken: Collection[str]) -> None:
        """Raises `UserError` if the dataset has this output, and a source keeps a column under a name that it uses."""
        for key, partition in self.partitions.items():
            for name in partition.spec.keep_columns:
                if name in taken and output in self.formats:
                    raise UserError(
                        f"datasets.{self.name}.outputs: `{output}` has a column `{name}` of its own, and `{key}` keeps "
                        f'one too. Rename that, as in `keep_columns: {{own_{name}: "{{{{ {name} }}}}"}}`.'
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
    """Some sources and datasets. With several tokenizers it has a part for each, which is a selection with just one."""

    tokenizer: TokenizerSpec
    partitions: dict[str, Partition]  # in the recipe's order
    targets: dict[str, Target]
    warnings: tuple[str, ...] = ()  # of the recipe as a whole
    tokenizer_name: str | None = None
    parts: dict[str | None, "Selection"] = field(default_factory=dict)  # by their tokenizers' names

    def part(self, tokenizer_name: str | None) -> "Selection":
        return self.parts[tokenizer_name] if self.parts else self

    def by_tokenizer(self) -> list["Selection"]:
        """Returns the part of each tokenizer that has something to tokenize."""
        return [part for part in self.parts.values() if part.partitions] if self.parts else [self]

    @property
    def benchmarks(self) -> dict[str, BenchmarkSpec]:
        return {name: spec for target in self.targets.values() for name, spec in target.benchmarks.items()}

    def narrowed(self, sources: list[str], datasets: list[str]) -> "Selection":
        """Returns just these datasets with their sources, and the sources that these patterns match."""
        for name in datasets:
            if name not in self.targets:
                raise UserError(f"--dataset: the recipe has no dataset `{name}`. {suggest(name, self.targets)}")
        return self._only(match_keys(sources, self.partitions, "--source"), datasets)

    def without(self, datasets: Collection[str]) -> "Selection":
        """Returns all but these datasets and the sources that only they use."""
        theirs = {key for name in datasets for key in self.targets[name].partitions}
        return self._only(self.partitions.keys() - theirs, [name for name in self.targets if name not in datasets])

    def _only(self, source_keys: Collection[str], datasets: list[str]) -> "Selection":
        targets = {name: self.targets[name] for name in datasets if name in self.targets}
        keys = {*source_keys, *(key for target in targets.values() for key in target.partitions)}
        partitions = {key: partition for key, partition in self.partitions.items() if key in keys}
        parts = {name: part._only(source_keys, datasets) for name, part in self.parts.items()}
        return replace(self, partitions=partitions, targets=targets, parts=parts)


def select_all(recipe: Recipe) -> Selection:
    partitions = list_partitions(recipe)
    targets = {}
    for name, spec in recipe.datasets.items():
        keys = match_keys(spec.sources, partitions, f"datasets.{name}.sources")
        own, unnamed = {key: partitions[key] for key in keys}, spec.model_copy(update={"tokenizer": None})
        excerpt = excerpt_of(recipe, name, own.values())
        targets[name] = Target(name, unnamed, own, recipe.benchmarks_for(spec), spec.tokenizer, excerpt)
        targets[name].check()
    whole = Selection(recipe.tokenizer, partitions, targets)
    parts = {name: _part(whole, name, spec) for name, spec in recipe.all_tokenizers.items() if recipe.tokenizers}
    warnings = (*_warnings_of_unused(recipe, list(targets.values())), *_warnings_of_validation(list(targets.values())))
    return replace(whole, warnings=warnings, parts=parts)


def _part(whole: Selection, name: str | None, spec: TokenizerSpec) -> Selection:
    """Returns a tokenizer's datasets with their sources. The first also has the sources that no dataset uses."""
    datasets = [target.name for target in whole.targets.values() if target.tokenizer_name == name]
    used = {key for target in whole.targets.values() for key in target.partitions}
    part = whole._only([] if name else whole.partitions.keys() - used, datasets)
    return replace(part, tokenizer=spec, tokenizer_name=name)


def _warnings_of_unused(recipe: Recipe, targets: list[Target]) -> Iterator[str]:
    """Yields a warning for each benchmark and each tokenizer that no dataset has."""
    for name in recipe.benchmarks:
        if not any(name in target.benchmarks for target in targets):
            yield f"benchmarks.{name}: no dataset's `decontaminate` names it, so no row is searched for its items."
    used = {target.tokenizer_name for target in targets}
    if None not in used:
        yield "tokenizer: no dataset has it, since each names one of `tokenizers`."
    for name in recipe.tokenizers:
        if name not in used:
            yield f"tokenizers.{name}: no dataset has it, so it is not loaded. Give a dataset `tokenizer: {name}`."


def _warnings_of_validation(targets: list[Target]) -> Iterator[str]:
    """Yields a warning for each dataset whose split goes by tokens, where another tokenizer splits the same rows."""
    warned = set()
    for target, other in permutations([target for target in targets if target.spec.validation], 2):
        share = target.spec.validation
        if isinstance(share, Validation) or target.tokenizer_name == other.tokenizer_name or target.name in warned:
            continue
        if target.partitions.keys() & other.partitions.keys():
            warned.add(target.name)
            yield (
                f"datasets.{target.name}.validation: a bare number draws by tokens, so it holds out other rows than "
                f"`{other.name}`, which has another tokenizer. Give both `validation: {{share: {share}}}`."
            )
