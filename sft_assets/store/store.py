"""The place where a recipe's results are kept: a local root, and for a URL the mirror behind it."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from sft_assets.core.system_errors import explaining_system_errors
from sft_assets.store.bit_rot import RotCheck
from sft_assets.store.mirror import Mirror
from sft_assets.store.root import Root


@dataclass(frozen=True)
class Store:
    root: Root
    mirror: Mirror | None = None
    recipe_file: Path | None = None  # of the recipe that is building; a root may have several
    rot: RotCheck = field(default_factory=RotCheck, compare=False)  # it remembers, so each build has its own store
    # What this build last saw in files that another build may replace between its steps.
    seen: dict[Path, Any] = field(default_factory=dict, compare=False)

    @classmethod
    def at(cls, location: str, recipe_file: str | Path | None = None) -> "Store":
        """Returns the store in a folder or at a URL. Nothing is created yet."""
        file = Path(recipe_file) if recipe_file else None
        if "://" in location:
            mirror = Mirror(location)
            return cls(mirror.local, mirror, file)
        return cls(Root(Path(location).absolute()), None, file)

    def for_tokenizer(self, name: str | None) -> "Store":
        """Returns the same store as this tokenizer sees it, so that a stage need not know that there are others."""
        return replace(self, root=Root(self.root.path, name))

    def address_of(self, dataset: str) -> str:
        """Returns where users find the published dataset."""
        return f"{self.mirror.url}/datasets/{dataset}" if self.mirror else str(self.root.published(dataset))

    @contextmanager
    def writing(self) -> Iterator[None]:
        """Holds the root's lock, and explains what the machine refuses."""
        with explaining_system_errors(self.root.path), self.root.locked():
            yield
