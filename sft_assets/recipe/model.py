"""The recipe's top level. docs/reference/recipe.md describes every key."""

from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import (
    Field,
    PositiveInt,
    model_validator,
)

from sft_assets.core.errors import suggest
from sft_assets.recipe.benchmark import BenchmarkSpec
from sft_assets.recipe.checks import Checks
from sft_assets.recipe.dataset import DatasetSpec
from sft_assets.recipe.section import Name, Section
from sft_assets.recipe.source import SourceSpec
from sft_assets.recipe.tokenizer import TokenizerSpec


class Recipe(Section):
    root: str = "out"
    workers: PositiveInt | Literal["auto"] = "auto"
    executor: Literal["local", "ray"] = "local"
    schedule: str = "0 2 * * *"
    tokenizer: TokenizerSpec
    tokenizers: dict[Name, TokenizerSpec] = {}
    sources: Annotated[dict[Name, SourceSpec], Field(min_length=1)]
    benchmarks: dict[Name, BenchmarkSpec] = {}
    checks: Checks = Checks()
    datasets: Annotated[dict[Name, DatasetSpec], Field(min_length=1)]

    _file: Path | None = None
    _as_written: dict[str, str] = {}  # each path that `anchored_at` changed

    def model_post_init(self, context: Any) -> None:
        self._file = context["file"] if context else None

    @property
    def file(self) -> Path | None:
        """The file that it was read from, which tells it from the other recipes of its root."""
        return self._file

    @property
    def all_tokenizers(self) -> dict[str | None, TokenizerSpec]:
        """The first tokenizer, under None, and then the further ones."""
        return dict([(None, self.tokenizer), *self.tokenizers.items()])

    @model_validator(mode="after")
    def _distinct_names(self) -> Self:
        for key, names in (("datasets", self.datasets), ("tokenizers", self.tokenizers)):
            seen: dict[str, str] = {}
            for name in names:
                if (other := seen.setdefault(name.lower().replace("-", "_"), name)) != name:
                    raise ValueError(f"{key}: `{name}` and `{other}` differ too little to be told apart everywhere.")
        return self

    @model_validator(mode="after")
    def _known_tokenizers(self) -> Self:
        for dataset, spec in self.datasets.items():
            if spec.tokenizer is not None and spec.tokenizer not in self.tokenizers:
                hint = suggest(spec.tokenizer, self.tokenizers) if self.tokenizers else "Add it there."
                raise ValueError(
                    f"datasets.{dataset}.tokenizer: there is no `{spec.tokenizer}` under `tokenizers`. {hint} "
                    "Without this key, a dataset has the recipe's `tokenizer`."
                )
        return self

    @model_validator(mode="after")
    def _known_benchmarks(self) -> Self:
        for dataset, spec in self.datasets.items():
            for name in spec.decontaminate.against if spec.decontaminate else ():
                if name not in self.benchmarks:
                    hint = suggest(name, self.benchmarks) if self.benchmarks else "Add it under `benchmarks`."
                    raise ValueError(f"datasets.{dataset}.decontaminate: there is no benchmark `{name}`. {hint}")
        return self

    def benchmarks_for(self, dataset: DatasetSpec) -> dict[str, BenchmarkSpec]:
        return {name: self.benchmarks[name] for name in dataset.decontaminate.against} if dataset.decontaminate else {}

    def as_written(self, path: str) -> str:
        return self._as_written.get(path, path)

    def anchored_at(self, folder: Path) -> "Recipe":
        """Returns the same recipe with its relative paths starting at `folder`."""
        as_written = dict(self._as_written)

        def anchor(written: str) -> str:
            path = written.removeprefix("file://")
            if "://" not in path:
                path = str(folder / Path(path).expanduser())
                as_written[path] = self.as_written(written)
            return path

        anchored = self.model_copy(
            update={
                "root": anchor(self.root),
                "tokenizer": self.tokenizer.anchored(anchor),
                "tokenizers": {name: tokenizer.anchored(anchor) for name, tokenizer in self.tokenizers.items()},
                "sources": {key: source.anchored(anchor) for key, source in self.sources.items()},
                "benchmarks": {name: benchmark.anchored(anchor) for name, benchmark in self.benchmarks.items()},
            }
        )
        anchored._as_written = as_written
        return anchored
