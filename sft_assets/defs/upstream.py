"""The user's own assets that write a recipe's sources and benchmarks."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import TypeAlias

import dagster as dg

from sft_assets.core.errors import UserError, suggest
from sft_assets.recipe.model import Recipe

Asset: TypeAlias = str | dg.AssetKey | dg.AssetSpec | dg.AssetsDefinition | dg.SourceAsset | dg.AssetDep
Deps: TypeAlias = Mapping[str, Asset | Sequence[Asset]]


@dataclass(frozen=True)
class Upstream:
    """What `raw` and `benchmarks` wait for."""

    of_sources: Sequence[dg.AssetDep] = ()
    of_benchmarks: Sequence[dg.AssetDep] = ()

    @classmethod
    def of(cls, recipe: Recipe, deps: Deps) -> "Upstream":
        if not isinstance(deps, Mapping):
            raise UserError('deps: say which source each asset writes, as in {"support": tickets_export}.')
        names = [*recipe.sources, *recipe.benchmarks]
        for name in deps:
            if name not in names:
                raise UserError(f"deps: the recipe has no source or benchmark `{name}`. {suggest(str(name), names)}")
        return cls(_deps_of(recipe.sources, deps), _deps_of(recipe.benchmarks, deps))


def _deps_of(section: Mapping[str, object], deps: Deps) -> list[dg.AssetDep]:
    """Returns the assets that write a section's files. Each comes once, since Dagster refuses a repeat."""
    found: dict[dg.AssetKey, dg.AssetDep] = {}
    for name in filter(deps.__contains__, section):
        for dep in _as_deps(name, deps[name]):
            if found.setdefault(dep.asset_key, dep).partition_mapping != dep.partition_mapping:
                key = dep.asset_key.to_user_string()
                raise UserError(f"deps.{name}: `{key}` is given twice, with different partition mappings. Choose one.")
    return list(found.values())


def _as_deps(name: str, assets: object) -> Iterator[dg.AssetDep]:
    match assets:
        case dg.AssetDep():
            yield assets
        case dg.AssetKey() | dg.AssetSpec() | dg.SourceAsset():
            yield dg.AssetDep(assets)
        case dg.AssetsDefinition():
            yield from map(dg.AssetDep, sorted(assets.keys, key=dg.AssetKey.to_user_string))
        case str() if all(assets.split("/")):
            yield dg.AssetDep(dg.AssetKey.from_user_string(assets))
        case list() | tuple() | set():
            for asset in assets:
                yield from _as_deps(name, asset)
        case _:
            raise UserError(
                f"deps.{name}: expected an asset, a key such as `crm/tickets`, or a list of them, not {assets!r:.80}."
            )
