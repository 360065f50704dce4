"""Stage: pin a benchmark's files, and see that they hold items. Whoever needs the items reads those files again."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import lru_cache

import msgspec
from msgspec.structs import replace

from sft_assets.core.errors import UserError
from sft_assets.core.notes import Finding, Note, ReportedWarning
from sft_assets.core.url_secrets import fail_without_secrets, public_url
from sft_assets.core.warnings import warnings_of
from sft_assets.curation.decontamination.detector import Detector
from sft_assets.curation.decontamination.items import read_benchmark
from sft_assets.curation.decontamination.ngram_index import Item
from sft_assets.recipe.benchmark import BenchmarkSpec
from sft_assets.recipe.partitions import Partition
from sft_assets.recipe.source import FileOptions
from sft_assets.sources.folder import HELD_OUT_READ
from sft_assets.sources.raw import Listing
from sft_assets.stages.pin import list_files
from sft_assets.store.atomic import load_record, save_record
from sft_assets.store.fingerprint import fingerprint
from sft_assets.store.store import Store

VERSION = 2

TRAIN_SPLIT = Note(
    "benchmark_split",
    "no `split` is named, so the items are those of `train`",
    "split",
    "Name the split that models are tested on, which is most often `test`.",
    unit="source",
)


class BenchmarkRecord(msgspec.Struct, frozen=True):
    """A benchmark as it was found."""

    spec_fingerprint: str
    listing: Listing
    fingerprint: str  # of all that decides its items and their origins
    items: int
    findings: list[Finding]  # in its rows


@dataclass(frozen=True)
class PinnedBenchmark:
    """Two are equal if their items are, wherever the files lie."""

    name: str
    fingerprint: str
    spec: BenchmarkSpec = field(compare=False)
    record: BenchmarkRecord = field(compare=False)

    @property
    def listing(self) -> Listing:
        return self.record.listing

    @property
    def items(self) -> int:
        return self.record.items

    @property
    def warnings(self) -> list[ReportedWarning]:
        findings = [found for found in self.listing.findings if found.note.topic != HELD_OUT_READ.topic]
        if not self.spec.split and (self.spec.hub or self.spec.config):
            findings.append(Finding(TRAIN_SPLIT))
        return warnings_of(f"benchmarks.{self.name}", findings + self.record.findings)


def pin_benchmark(
    name: str, spec: BenchmarkSpec, store: Store, *, ask_hub: bool = True, read: bool = True
) -> PinnedBenchmark:
    """Returns the benchmark as it is now. Its rows are read only if it has changed since it was saved.

    `ask_hub` and `read` are as for `pin`.
    """
    with _naming_in_errors(name):
        record = _pin(name, spec, store, ask_hub, read)
    return PinnedBenchmark(name, record.fingerprint, spec, record)


def save_benchmark(benchmark: PinnedBenchmark, store: Store) -> None:
    record = replace(benchmark.record, listing=benchmark.listing.without_secrets())
    with store.writing():
        if record != stored_benchmark(benchmark.name, store):
            save_record(store.root.benchmark(benchmark.name), record)


def stored_benchmark(name: str, store: Store) -> BenchmarkRecord | None:
    return load_record(store.root.benchmark(name), BenchmarkRecord)


def detector_for(benchmarks: Sequence[PinnedBenchmark]) -> Detector:
    """Returns the detector of these benchmarks' items. Each process reads them once."""
    return _detector(tuple(benchmarks))


@lru_cache(maxsize=2)
def _detector(benchmarks: tuple[PinnedBenchmark, ...]) -> Detector:
    return Detector([items_of(benchmark) for benchmark in benchmarks])


def items_of(benchmark: PinnedBenchmark) -> list[Item]:
    with _naming_in_errors(benchmark.name):
        return read_benchmark(benchmark.name, benchmark.listing.files, benchmark.spec.as_source).items


def _pin(name: str, spec: BenchmarkSpec, store: Store, ask_hub: bool, read: bool) -> BenchmarkRecord:
    keys = spec.non_default() | ({"path": public_url(spec.path)} if spec.path else {})
    settings = fingerprint(VERSION, keys, _file_keys_given(spec))
    stored = stored_benchmark(name, store)
    # A local file's hash holds under any settings, but a Hub listing is of one config and split.
    known = stored.listing if stored and (not spec.hub or stored.spec_fingerprint == settings) else None
    if known and spec.hub and not ask_hub:
        listing = known
    else:
        listing = list_files(Partition(name, spec.as_source), known, store, read)
    content = _content_fingerprint(name, spec, listing)
    if stored and stored.fingerprint == content:
        return replace(stored, spec_fingerprint=settings, listing=listing)
    found = read_benchmark(name, listing.files, spec.as_source)
    return BenchmarkRecord(settings, listing, content, len(found.items), found.findings)


def _content_fingerprint(name: str, spec: BenchmarkSpec, listing: Listing) -> str:
    reading = spec.non_default(include=["column", *FileOptions.model_fields])
    files = [(file.name, file.digest, file.card) for file in listing.files]
    return fingerprint(VERSION, name, reading, _file_keys_given(spec), files)


def _file_keys_given(spec: BenchmarkSpec) -> list[str]:
    """Returns the file keys that are set. They override a dataset's card even when set to their defaults."""
    return sorted(spec.model_fields_set & set(FileOptions.model_fields))


@contextmanager
def _naming_in_errors(name: str) -> Iterator[None]:
    try:
        yield
    except UserError as error:
        fail_without_secrets(f"benchmarks.{name}: {error}")
    except OSError as error:
        fail_without_secrets(
            f"benchmarks.{name}: can't read {error.filename or 'its files'}: {error.strerror or error}"
        )
