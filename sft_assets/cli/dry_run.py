"""`sft-assets build --dry-run` and `--check`: say what a build would do."""

from collections.abc import Iterator
from dataclasses import dataclass

from sft_assets.cli.document import Document, Failed
from sft_assets.pipeline.detected_kinds import require_detected_kinds
from sft_assets.pipeline.pending import Pending, pending
from sft_assets.pipeline.pins import Pins
from sft_assets.pipeline.snapshot import take_snapshot
from sft_assets.recipe.selection import Selection
from sft_assets.store.store import Store
from sft_assets.views.console import say, show_warning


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
    pins, stale = Pins(store), list[_Stale]()
    require_detected_kinds(selection, pins.of(selection.partitions.values()))
    for part in selection.by_tokenizer():
        stale += _stale_in(pending(part, take_snapshot(part, store, pins)), part.tokenizer_name)
    say("\n".join(map(str, stale)) or "Nothing to do: everything is up to date.")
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
