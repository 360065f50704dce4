"""What every format provides: a writer whose parts run in parallel, and a reader."""

import math
import shutil
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path
from typing import Protocol

from sft_assets.core.batch import Batch, cut_by_tokens
from sft_assets.core.dataset_rules import Rules
from sft_assets.core.layouts import ALL_KINDS, SEQUENCE_KINDS
from sft_assets.core.ragged import Ragged
from sft_assets.published.example_index import ExampleIndex

PART_TOKENS = 1 << 23
SHARD_TOKENS = 1 << 25
_COPY_BYTES = 1 << 24


class Examples(Protocol):
    """One split of a plan, as a writer sees it."""

    name: str
    rules: Rules
    index: ExampleIndex

    def __len__(self) -> int: ...

    def batch(self, start: int, stop: int) -> Batch: ...

    def batches(self, examples: range) -> Iterator[tuple[range, Batch]]: ...


class BaseWriter(ABC):
    """Writes one split. Each part gets a new writer, perhaps in another process, so keep no state between calls."""

    def __init__(self, folder: Path, split: Examples, shards: int | None) -> None:
        self.folder = folder
        self.split = split
        self.rules = split.rules
        self._shards = shards

    @staticmethod
    @abstractmethod
    def estimate_bytes(rules: Rules, examples: float, tokens: float) -> float:
        """Says roughly how much disk the files will take, so that a build which can't fit stops before it writes."""

    def parts(self) -> list[range]:
        """Divides the examples into runs that are written in parallel. Return one run to write a split in one go."""
        return cut_by_tokens(self.split.index.token_offsets, range(len(self.split)), PART_TOKENS)

    def begin(self) -> None:  # noqa: B027
        """Runs once, before the parts."""

    @abstractmethod
    def write(self, number: int, examples: range) -> Counter[str] | None:
        """Writes one part, in any process and in any order. It may return counts of examples to warn of."""

    def finish(self, parts: int) -> None:  # noqa: B027
        """Runs once, after the parts."""


class ShardedWriter(BaseWriter):
    """A writer that puts each part in a file of its own."""

    def parts(self) -> list[range]:
        tokens = int(self.split.index.token_offsets[-1])
        wanted = self._shards or math.ceil(tokens / SHARD_TOKENS)
        shards = min(wanted, len(self.split))
        return [range(start, stop) for start, stop in pairwise(shard_bounds(len(self.split), shards))]


class JoinedWriter(BaseWriter):
    """Writes each part to a file of its own, and joins them at the end as `<split>.jsonl`."""

    def part_path(self, number: int) -> Path:
        return self.folder / f"{self.split.name}.{number}.part"

    def finish(self, parts: int) -> None:
        joined = self.part_path(0).rename(self.folder / f"{self.split.name}.jsonl")
        with joined.open("ab") as file:
            for path in map(self.part_path, range(1, parts)):
                with path.open("rb") as part:
                    shutil.copyfileobj(part, file, _COPY_BYTES)
                path.unlink()


def shard_bounds(rows: int, shards: int) -> list[int]:
    """Returns the bounds of contiguous shards, the first `rows % shards` one longer: (7, 3) -> [0, 3, 5, 7]."""
    size, longer = divmod(rows, shards)
    return [number * size + min(number, longer) for number in range(shards + 1)]


class BaseReader(ABC):
    # False where the format has no place for the mask of a sequence's first token, which nothing predicts.
    keeps_first_mask = True
    vocab_size: int | None = None

    @abstractmethod
    def __init__(self, folder: Path, split: str, index: ExampleIndex | None) -> None:
        """Opens one split. For another tool's files, `split` is their stem and there is no index."""

    @abstractmethod
    def __len__(self) -> int: ...

    @abstractmethod
    def read(self, start: int, stop: int) -> Batch:
        """Returns examples `start` to `stop` as they were written. Every build compares them with its plan."""

    def read_ids(self, start: int, stop: int) -> Ragged:
        """Returns only the ids of examples of chat or text, for a format in which that is quicker."""
        return self.read(start, stop).ids


def examples_in(path: Path, start: int, stop: int) -> str:
    """Returns how an error names a run of the examples at a path."""
    return f"{path}, from example {start} to {stop - 1}"


@dataclass(frozen=True)
class Format:
    writer: type[BaseWriter]
    reader: type[BaseReader]
    description: str
    # Raise it when the writer's bytes change, so that stored outputs are written again.
    version: int = 1
    kinds: tuple[str, ...] = SEQUENCE_KINDS  # of the sources that it can hold


@dataclass(frozen=True)
class Untokenized:
    """An output that has no tokens, and so no reader of them."""

    writer: type[BaseWriter]
    description: str
    version: int = 1
    kinds: tuple[str, ...] = ALL_KINDS
