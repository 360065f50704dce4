"""`sft-assets build --dry-run` and `--check`: say what a build would do."""

from collections.abc import Iterator
from dataclasses import dataclass

from sft_assets.cli.document import Document, Failed
from sft_assets.pipeline.detected_kinds import require_detected_kinds
from sft_assets.pipeline.pending import Pending, pending
from sft_assets.pipeline.pins import Pins
from sft_assets.pipeline.snapshot import take_snapshot
from sft_assets.recipe.selection import Selection
from sft_assets.stages.claims import claims_of_others
from sft_assets.store.store import Store
from sft_assets.views.console import say, show_warning

_SHARED_ROOT = (
    "Another recipe builds on this root, and may only have put its tokenizer in place of this one's. A build then "
    "loads it again, and reuses the rest. To keep them apart, give each recipe its own `root`."
)


@dataclass(frozen=True)
class _Stale:
    name: str  # `tokenizer`, `tokens[<source>]` or a dataset
    steps: list[str]  # of a dataset
    why: str | None  # None for a dataset that waits for a source

    def __str__(self) -> str:
        if not self.steps:
            return f"{self.name}: {self.why}"
        return f"{self.name}: {', '.join(self.steps)}" + (f" ({self.why})" if self.why else "")


def show_pending(selection: Selection, store: Store, check: bool) -> Document:
    for warning in selection.warnings:
        show_warning(warning)
    pins = Pins(store)
    require_detected_kinds(selection, pins.of(selection.partitions.values()))
    work = {part.tokenizer_name: pending(part, take_snapshot(part, store, pins)) for part in selection.by_tokenizer()}
    stale = [line for name, own in work.items() for line in _stale_in(own, name)]
    say("\n".join(map(str, stale)) or "Nothing to do: everything is up to date.")
    if any(own.tokenizer for own in work.values()) and claims_of_others(store, selection.targets):
        show_warning(_SHARED_ROOT)
    document = {"up_to_date": not stale, "pending": stale}
    if check and stale:
        raise Failed("Not everything is up to date. Build again without --check.", document)
    return document


def _stale_in(work: Pending, tokenizer_name: str | None) -> Iterator[_Stale]:
    prefix = f"{tokenizer_name}/" if tokenizer_name else ""
    if work.tokenizer:
        yield _Stale(f"{prefix}tokenizer", [], "it is new or has changed")
    for key, why in work.sources.items():
        yield _Stale(f"{prefix}tokens[{key}]", [], why)
    for name, dataset in work.datasets.items():
        yield _Stale(name, dataset.steps, dataset.why)
