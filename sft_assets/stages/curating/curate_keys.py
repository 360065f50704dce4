"""The fingerprint of a dataset's curating, and the finding, saving and cleaning of its stored results."""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from sft_assets.core.errors import UserError
from sft_assets.curation.curated import Curated
from sft_assets.recipe.curation import NearDedup
from sft_assets.recipe.selection import Target
from sft_assets.sources.readers import unit_bytes_of
from sft_assets.stages.pin import PinnedSource
from sft_assets.stages.token_keys import source_fingerprint
from sft_assets.store.fingerprint import fingerprint
from sft_assets.store.root import Root
from sft_assets.store.seals import seals_under
from sft_assets.store.store import Store

if TYPE_CHECKING:
    from sft_assets.stages.benchmarks import PinnedBenchmark

VERSION = 1
# Of what a scan stores. A change to how texts are read or hashed raises this too.
SCAN_VERSION = 2
SCAN_PREFIX = "scan-"


@dataclass(frozen=True)
class PinnedBenchmarks:
    """Some benchmarks, by name: those that could be pinned, and why the others could not."""

    found: dict[str, "PinnedBenchmark"]
    failures: dict[str, str]

    def problems_of(self, target: Target) -> list[str]:
        return [self.failures[name] for name in target.benchmarks if name in self.failures]

    def required_by(self, target: Target) -> tuple["PinnedBenchmark", ...]:
        if problems := self.problems_of(target):
            raise UserError("\n".join([f"{target.name} can't be curated:", *problems]))
        return tuple(self.found[name] for name in target.benchmarks)


def curated_inputs(target: Target, sources: Mapping[str, PinnedSource], benchmarks: PinnedBenchmarks) -> dict[str, str]:
    """Returns a fingerprint of each thing that decides the drops, by its name for users. The tokenizer is not one."""
    dedup, decontaminate = target.spec.dedup, target.spec.decontaminate
    return {
        "`dedup`": fingerprint(dedup.non_default() if isinstance(dedup, NearDedup) else None),
        "`decontaminate`": fingerprint(decontaminate and decontaminate.non_default()),
        **{f"the benchmark `{own.name}`": own.fingerprint for own in benchmarks.required_by(target)},
        "its sources": fingerprint([(key, _rows_fingerprint(sources[key])) for key in target.partitions]),
    }


def curated_fingerprint(inputs: dict[str, str]) -> str:
    return fingerprint(VERSION, SCAN_VERSION, inputs)


def stored_curated(target: Target, key: str, store: Store) -> Curated | None:
    curated = Curated.load(store.root.work(target.name) / key)
    if curated is None or not curated.is_intact():
        return None
    store.rot.require_sound(seals_under(curated.folder, curated.record.files))
    return curated


def save_benchmarks(benchmarks: PinnedBenchmarks, store: Store) -> None:
    for benchmark in benchmarks.found.values():
        from sft_assets.stages.benchmarks import save_benchmark  # a recipe without benchmarks imports no detector

        save_benchmark(benchmark, store)


def save_curated(curated: Curated, store: Store) -> None:
    with store.writing():
        curated.save()


def unused_scans(root: Root, file_keys: Iterable[str], going: Collection[Path]) -> list[Path]:
    """Returns the scans of these files that no dataset was curated from, but for working folders that are going."""
    folders = [folder for folder in root.work("").glob("*/*/") if folder not in going and folder.parent not in going]
    names = tuple(name for own in map(Curated.load, folders) if own for name in own.record.scans)
    scans = (path for key in file_keys for path in (root.shards / key).glob(f"{SCAN_PREFIX}*"))
    return [path for path in scans if not path.name.startswith(names)]


def _rows_fingerprint(source: PinnedSource) -> str:
    spec, shape = source.spec, source.raw.shape
    reading = fingerprint(spec.reading, spec.limit, shape.kind, shape.column, shape.tokenized, unit_bytes_of(spec))
    return source_fingerprint({"reading": reading}, source)
