"""What the benchmarks share: corpora on disk, and a way to run us and a peer."""

import shutil
import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from statistics import median
from typing import Any

import yaml
from tokenizers import Tokenizer

from benchmarks import corpus
from benchmarks.measure import Measure, measure
from sft_assets.recipe.tokenizer import TokenizerSpec
from sft_assets.tokenizer.loading import load_tokenizer

OLMO = "allenai/OLMo-2-0425-1B-Instruct"


@dataclass(frozen=True)
class Data:
    path: Path
    megabytes: float  # of text as JSON Lines, however it is stored
    distinct: float


@dataclass(frozen=True)
class Result:
    data: Data
    runs: list[Measure] = field(default_factory=list)

    @property
    def seconds(self) -> float:
        return median(run.seconds for run in self.runs)

    @property
    def cpu_seconds(self) -> float:
        return median(run.cpu_seconds for run in self.runs)

    @property
    def peak_bytes(self) -> float:
        return median(run.peak_bytes for run in self.runs)

    @property
    def rate(self) -> float:
        return self.data.megabytes / self.seconds


@dataclass
class Bench:
    folder: Path
    scale: float
    runs: int
    own_text: Path | None
    baseline: Path | None = None  # a checkout of another version
    results: dict[str, Result] = field(default_factory=dict)
    conclusions: list[str] = field(default_factory=list)

    @cached_property
    def tokenizer(self) -> Path:
        return self.frozen("olmo", TokenizerSpec(name=OLMO))

    def frozen(self, name: str, spec: TokenizerSpec) -> Path:
        """On disk, so that no tool's time includes the network."""
        if not (folder := self.folder / name).exists():
            folder.mkdir(parents=True)
            load_tokenizer(spec).save(folder)
        return folder

    def prose(self) -> Iterator[str]:
        if self.own_text:
            return corpus.texts_of(self.own_text)
        return corpus.made_prose(Tokenizer.from_file(str(self.tokenizer / "tokenizer.json")))

    def data(self, name: str, megabytes: float, rows: Callable[[], corpus.Rows]) -> Data:
        """A smaller corpus of one name is the start of a larger."""
        path = (
            self.folder / f"{name}-{self.own_text.name if self.own_text else 'made'}-{megabytes * self.scale:g}.jsonl"
        )
        distinct = corpus.write(path, rows, megabytes * self.scale)
        return Data(path, path.stat().st_size / 1e6, distinct)

    def text(self, megabytes: float) -> Data:
        return self.data("text", megabytes, lambda: corpus.documents(self.prose()))

    def chats(self, megabytes: float, agentic: bool = False) -> Data:
        return self.data("agentic" if agentic else "chat", megabytes, lambda: corpus.chats(self.prose(), agentic))

    @property
    def root(self) -> Path:
        return self.folder / "root"

    def recipe(self, data: Data, dataset: dict[str, Any], tokenizer: dict[str, Any] | None = None, **more: Any) -> Path:
        sections = {
            "tokenizer": {"name": str(self.tokenizer), **(tokenizer or {})},
            "sources": {"s": {"path": str(data.path)}},
        }
        path = self.folder / "recipe.yaml"
        path.write_text(
            yaml.safe_dump({"root": str(self.root), **sections, "datasets": {"d": {"sources": "s", **dataset}}, **more})
        )
        return path

    def clear(self) -> None:
        shutil.rmtree(self.root, ignore_errors=True)
        shutil.rmtree(self.folder / "peer", ignore_errors=True)

    def ours(self, title: str, data: Data, recipe: Path, fresh: bool = True) -> Result:
        """If `fresh`, the tokenizer is frozen and Dagster's storage is made inside the time."""
        if fresh:
            shutil.rmtree(self.root, ignore_errors=True)
        return self._run(title, data, ["sft_assets", "build", recipe])

    def earlier(self, title: str, data: Data, recipe: Path) -> Result | None:
        """Runs the baseline's `sft-assets build` on an empty root, if there is a baseline."""
        if self.baseline is None:
            return None
        shutil.rmtree(self.root, ignore_errors=True)
        return self._run(title, data, ["sft_assets", "build", recipe], self.baseline)

    def peer(self, title: str, data: Data, name: str, tokenizer: Path, source: Path) -> tuple[Result, Path]:
        out = self.folder / "peer" / "out"
        shutil.rmtree(out.parent, ignore_errors=True)
        out.parent.mkdir()
        return self._run(title, data, ["benchmarks.peers", name, tokenizer, source, out]), out

    def _run(self, title: str, data: Data, module: list[object], checkout: Path | None = None) -> Result:
        """Adds a run to the title's row. A case repeats its tools in turn, so that all meet the same noise."""
        result = self.results.setdefault(title, Result(data))
        result.runs.append(measure([sys.executable, "-m", *module], checkout))
        return result

    def conclude(self, line: str) -> None:
        self.conclusions.append(line)
