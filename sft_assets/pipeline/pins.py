"""The sources as one run sees them."""

from collections.abc import Iterable

from sft_assets.core.errors import UserError
from sft_assets.recipe.partitions import Partition
from sft_assets.sources.hub_commits import HubCommits
from sft_assets.stages.pin import Pinned, PinnedSource, pin
from sft_assets.store.store import Store


class Pins:
    """Pins each source once, so that all the stages of a run see the same files, though they change meanwhile.

    Without `read`, the pins only tell what is pending: no file is hashed, and none on the Hub is opened.
    """

    def __init__(self, store: Store, read: bool = True) -> None:
        self._store = store
        self._read = read
        self._commits = HubCommits()
        self._seen: dict[str, PinnedSource | str] = {}

    def of(self, partitions: Iterable[Partition], ask_hub: bool = True) -> Pinned:
        pinned = Pinned({}, {})
        for partition in partitions:
            seen = self._first_look(partition, ask_hub)
            if isinstance(seen, PinnedSource):
                pinned.sources[partition.key] = seen
            else:
                pinned.failures[partition.key] = seen
        return pinned

    def _first_look(self, partition: Partition, ask_hub: bool) -> PinnedSource | str:
        if partition.key not in self._seen:
            try:
                self._seen[partition.key] = pin(
                    partition,
                    self._store,
                    ask_hub=ask_hub,
                    read=self._read,
                    open_hub_files=self._read,
                    commits=self._commits,
                )
            except UserError as error:
                self._seen[partition.key] = str(error)
        return self._seen[partition.key]
