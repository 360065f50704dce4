"""The sources as one run sees them."""

from collections.abc import Iterable, Mapping

from sft_assets.core.errors import UserError
from sft_assets.recipe.benchmark import BenchmarkSpec
from sft_assets.recipe.partitions import Partition
from sft_assets.sources.hub_commits import HubCommits
from sft_assets.stages.curating.curate_keys import PinnedBenchmarks
from sft_assets.stages.pin import Pinned, PinnedSource, pin
from sft_assets.store.store import Store


class Pins:
    """Pins each source once, so that all the stages of a run see the same files, though they change meanwhile.

    Without `read`, the pins only tell what is pending: no file is hashed, and none on the Hub is opened. Even so
    a local source's touched files are hashed, while they come to no more than `spare_bytes` in all.
    """

    def __init__(self, store: Store, read: bool = True, spare_bytes: int = 0) -> None:
        self._store = store
        self._read = read
        self._spare_bytes = spare_bytes
        self._commits = HubCommits()
        self._seen: dict[str, PinnedSource | str] = {}
        self._benchmarks = PinnedBenchmarks({}, {})

    def of(self, partitions: Iterable[Partition], ask_hub: bool = True) -> Pinned:
        pinned = Pinned({}, {})
        for partition in partitions:
            seen = self._first_look(partition, ask_hub)
            if isinstance(seen, PinnedSource):
                pinned.sources[partition.key] = seen
            else:
                pinned.failures[partition.key] = seen
        return pinned

    def benchmarks(self, specs: Mapping[str, BenchmarkSpec], ask_hub: bool = True) -> PinnedBenchmarks:
        seen = self._benchmarks
        for name in sorted(specs.keys() - seen.found.keys() - seen.failures.keys()):
            from sft_assets.stages.benchmarks import pin_benchmark  # a recipe without benchmarks imports no detector

            try:
                seen.found[name] = pin_benchmark(name, specs[name], self._store, ask_hub=ask_hub, read=self._read)
            except UserError as error:
                seen.failures[name] = str(error)
        return PinnedBenchmarks(
            {name: seen.found[name] for name in specs if name in seen.found},
            {name: seen.failures[name] for name in specs if name in seen.failures},
        )

    def _first_look(self, partition: Partition, ask_hub: bool) -> PinnedSource | str:
        if partition.key not in self._seen:
            try:
                self._seen[partition.key] = self._pin(partition, ask_hub)
            except UserError as error:
                self._seen[partition.key] = str(error)
        return self._seen[partition.key]

    def _pin(self, partition: Partition, ask_hub: bool) -> PinnedSource:
        read = self._read
        source = pin(partition, self._store, ask_hub=ask_hub, read=read, open_hub_files=read, commits=self._commits)
        unhashed = sum(file.size for file in source.raw.listing.files if file.digest == file.stamp)
        if partition.spec.hub or "://" in str(partition.spec.path) or not 0 < unhashed <= self._spare_bytes:
            return source
        self._spare_bytes -= unhashed
        return pin(partition, self._store)
