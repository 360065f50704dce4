"""The layout of a recipe's `root`.

tokenizer/                       the frozen tokenizer
tokenizers/<name>/               each further one
builds/<dataset>/<build>/        what trainers read, under a name that changes with the bytes
datasets/<dataset>/              the same files as the newest build
dagster/                         run history, unless DAGSTER_HOME is set
store/v1/                        ours; all of it can be built again
    recipes.json                 what each recipe has here
    raw/<source>.json            a source's pinned files
    benchmarks/<name>.json       a benchmark's pinned files
    tokens/<source>.json         a source's index of shards, for each tokenizer
    rejected/<source>.parquet    the rejected rows of a source that fails its checks
    running/                     a mark for each run of the Dagster job
    shards/<file>/<unit>.arrow   tokens, keyed by content
    shards/bundle-<name>/        those of many small files
    distrusted/                  engines that failed an audit
    work/<dataset>/<fingerprint>/   plans and outputs
"""

import logging
import os
import re
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from filelock import FileLock, Timeout

from sft_assets.core.errors import UserError
from sft_assets.store.fingerprint import fingerprint

log = logging.getLogger(__name__)

# The version of the layout above. What a stage keeps there has that stage's own version in its fingerprint.
STORE_VERSION = 1


@dataclass(frozen=True)
class Root:
    """A root as one tokenizer sees it. Only the frozen tokenizer and the indexes of tokens are that one's own."""

    path: Path
    tokenizer_name: str | None = None

    @property
    def tokenizer(self) -> Path:
        return self.path / "tokenizers" / self.tokenizer_name if self.tokenizer_name else self.path / "tokenizer"

    def all_tokenizers(self) -> list[Path]:
        """Returns the first tokenizer's folder, and those of the further ones that are frozen here."""
        return [self.path / "tokenizer", *(record.parent for record in self.path.glob("tokenizers/*/sft_assets.json"))]

    @property
    def dagster_home(self) -> Path:
        return self.path / "dagster"

    @cached_property
    def store(self) -> Path:
        return self.path / "store" / f"v{STORE_VERSION}"

    @cached_property
    def shards(self) -> Path:
        return self.store / "shards"

    @property
    def scratch(self) -> Path:
        return self.store / "scratch"

    @property
    def claims(self) -> Path:
        return self.store / "recipes.json"

    @property
    def running(self) -> Path:
        return self.store / "running"

    def raw(self, source: str) -> Path:
        return self.store / "raw" / _file_name(source)

    def tokens(self, source: str) -> Path:
        return self.store / "tokens" / _file_name(self.tokens_key(source))

    def rejected(self, source: str) -> Path:
        return (self.store / "rejected" / _file_name(self.tokens_key(source))).with_suffix(".parquet")

    def tokens_key(self, source: str) -> str:
        """Returns what tells this tokenizer's tokens of a source from another's. `split_tokens_key` undoes it."""
        return f"{self.tokenizer_name}:{source}" if self.tokenizer_name else source

    def benchmark(self, name: str) -> Path:
        return self.store / "benchmarks" / _file_name(name)

    def work(self, dataset: str) -> Path:
        return self.store / "work" / dataset

    def published(self, dataset: str) -> Path:
        return self.path / "datasets" / dataset

    def builds(self, dataset: str) -> Path:
        return self.path / "builds" / dataset

    def own_folders(self) -> set[Path]:
        """Returns the folders that we write, resolved. A source's folder or glob may cover them, and must skip them."""
        published = (manifest.parent for manifest in self.published("").glob("*/manifest.json"))
        builds = (index.parents[2] for index in self.builds("").glob("*/*/index/files.json"))
        folders = (self.store.parent, self.dagster_home, *self.all_tokenizers(), *published, *builds)
        return {Path(os.path.realpath(folder)) for folder in folders}

    def is_locked(self) -> bool:
        try:
            with FileLock(self.path / "store" / "lock", timeout=0):
                return False
        except Timeout:
            return True

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Holds the lock that makes writers take turns. It is re-entrant, and freed if its holder dies."""
        self.store.mkdir(parents=True, exist_ok=True)
        lock = FileLock(self.path / "store" / "lock", is_singleton=True)
        try:
            lock.acquire(timeout=0)
        except Timeout:
            log.warning("Another build is writing to %s. Waiting for it.", self.path)
            lock.acquire()
        try:
            if lock.lock_counter == 1:
                shutil.rmtree(self.scratch, ignore_errors=True)
            yield
        finally:
            lock.release()


def split_tokens_key(key: str) -> tuple[str | None, str]:
    """Returns the tokenizer's name and the source's key. Only a subset, after the first `/`, may have a `:`."""
    name, _, source = key.partition(":")
    return (name, source) if source and "/" not in name else (None, key)


def require_replaceable(folder: Path, *our_files: str) -> None:
    """Refuses a folder that we would replace whole, unless it is empty or has a file that only we write."""
    if folder.is_dir() and any(folder.iterdir()) and not any((folder / name).exists() for name in our_files):
        raise UserError(
            f"{folder} was not written by sft-assets, as it has no {our_files[0]}, and would be replaced. "
            "Move it, or choose another root."
        )


def _file_name(source: str) -> str:
    """Returns a readable name that is distinct for distinct keys, even where letter case is ignored."""
    return f"{re.sub(r'[^A-Za-z0-9_-]', '_', source)[:80]}-{fingerprint(source)[:12]}.json"
