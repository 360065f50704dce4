"""An entry of the recipe's `benchmarks`."""

from collections.abc import Callable
from typing import Self

from pydantic import model_validator

from sft_assets.recipe.section import Strings
from sft_assets.recipe.source import FileOptions, SourceSpec


class BenchmarkSpec(FileOptions):
    """Test items that datasets must not hold. These keys mean what they do on a source."""

    path: str | None = None
    hub: str | None = None
    config: str | None = None
    split: Strings | None = None
    revision: str | None = None
    column: str | None = None

    @model_validator(mode="after")
    def _one_place(self) -> Self:
        if (self.path is None) == (self.hub is None):
            raise ValueError("a benchmark needs either `path` or `hub`.")
        if self.path is not None and self.revision is not None:
            raise ValueError("`revision` is for `hub` benchmarks.")
        return self

    def anchored(self, anchor: Callable[[str], str]) -> Self:
        """Returns the same benchmark with `anchor` applied to its path."""
        return self.model_copy(update={"path": anchor(self.path)}) if self.path else self

    @property
    def as_source(self) -> SourceSpec:
        """Returns the source that has the same files and rows."""
        return SourceSpec(**self.model_dump(exclude_unset=True))
