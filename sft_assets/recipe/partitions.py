"""A recipe's partitions: one for each source, or for each of its subsets."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from pathlib import Path

from sft_assets.core.errors import UserError, suggest
from sft_assets.core.url_secrets import hide_secrets
from sft_assets.recipe.checks import Checks
from sft_assets.recipe.model import Recipe
from sft_assets.recipe.source import SourceSpec


@dataclass(frozen=True)
class Partition:
    key: str  # `support`, or `starcoderdata/python`
    spec: SourceSpec
    subset: str | None = None
    checks: Checks = field(default_factory=Checks)  # the recipe's, with the source's own figures

    def path_within(self, path: str) -> str:
        """Returns the subset's part of the source's path. A `/**` at the end, for all the files, stays at the end."""
        if not self.subset:
            return path
        folder = path.removesuffix("/**")
        return f"{folder.rstrip('/')}/{self.subset}{path.removeprefix(folder)}"


def list_partitions(recipe: Recipe) -> dict[str, Partition]:
    """Returns the partitions by key, in the recipe's order. It lists folders, and touches no network."""
    partitions = []
    for name, spec in recipe.sources.items():
        checks = recipe.checks.overridden_by(spec.checks)
        if spec.subsets is None:
            partitions.append(Partition(name, spec, None, checks))
        else:
            partitions += [Partition(f"{name}/{subset}", spec, subset, checks) for subset in _subsets(name, spec)]
    return {partition.key: partition for partition in partitions}


def _subsets(name: str, spec: SourceSpec) -> list[str]:
    subsets = list(spec.subsets or ())
    if subsets == ["*"]:
        if spec.path is None or "://" in spec.path:
            raise UserError(f'sources.{name}.subsets: "*" lists a local folder. Name remote subsets one by one.')
        folders = Path(spec.path.removesuffix("/**")).glob("*/")
        subsets = sorted(folder.name for folder in folders if not folder.name.startswith((".", "__")))
    if not subsets:
        raise UserError(f"sources.{name}.subsets: found no subfolders in {hide_secrets(str(spec.path or spec.hub))}.")
    for subset in subsets:
        if "..." in subset or "*" in subset or not subset.isprintable() or {"", ".", ".."} & set(subset.split("/")):
            raise UserError(f"sources.{name}.subsets: {subset!r} can't name a partition. Use a plain folder name.")
    return subsets


def match_keys(patterns: Iterable[str], keys: Iterable[str], place: str) -> list[str]:
    """Returns the keys that the patterns select, in the patterns' order. A source's name selects its subsets."""
    keys = list(keys)
    selected = []
    for pattern in patterns:
        matches = [key for key in keys if pattern in (key, key.split("/")[0]) or fnmatchcase(key, pattern)]
        if not matches:
            raise UserError(f"{place}: no source matches `{pattern}`. {suggest(pattern, keys)}")
        selected += matches
    return list(dict.fromkeys(selected))
