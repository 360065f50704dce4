"""The part of a recipe that one dataset needs, as plain values: its paths as they were written, and no secrets."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

from sft_assets.core.url_secrets import public_url
from sft_assets.recipe.model import Recipe
from sft_assets.recipe.partitions import Partition
from sft_assets.recipe.section import Section
from sft_assets.recipe.source import MEANT_WHEN_SET

Keys = dict[str, Any]

_PATH_KEYS = ("path", "transform", "name", "chat_template")


@dataclass(frozen=True)
class Excerpt:
    tokenizer: Keys = field(default_factory=dict)
    sources: dict[str, Keys] = field(default_factory=dict)  # by name, with just the subsets that the dataset has
    benchmarks: dict[str, Keys] = field(default_factory=dict)
    checks: Keys = field(default_factory=dict)
    dataset: Keys = field(default_factory=dict)


def excerpt_of(recipe: Recipe, dataset: str, partitions: Iterable[Partition]) -> Excerpt:
    def keys_of(section: Section) -> Keys:
        keys = section.model_dump(exclude_defaults=True) | section.model_dump(
            include=MEANT_WHEN_SET, exclude_unset=True
        )
        return keys | {key: public_url(recipe.as_written(keys[key])) for key in _PATH_KEYS if keys.get(key)}

    spec, sources, source_keys = recipe.datasets[dataset], dict[str, Keys](), []
    for partition in partitions:
        name = partition.key.partition("/")[0]
        if name not in sources:
            sources[name] = keys_of(partition.spec) | ({"subsets": []} if partition.subset else {})
        if partition.subset:
            sources[name]["subsets"].append(partition.subset)
        source_keys.append(partition.key)
    dedup = {"dedup": spec.dedup.model_dump()} if isinstance(spec.dedup, Section) else {}  # `{}` would look like none
    return Excerpt(
        tokenizer=keys_of(recipe.all_tokenizers[spec.tokenizer]),
        sources=sources,
        benchmarks={name: keys_of(benchmark) for name, benchmark in recipe.benchmarks_for(spec).items()},
        checks=keys_of(recipe.checks),
        dataset=keys_of(spec) | dedup | {"sources": source_keys},
    )
