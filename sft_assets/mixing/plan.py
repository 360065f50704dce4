"""A plan on disk, and the tokens of its examples, gathered from the shards on demand."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import msgspec
import numpy as np

from sft_assets.core.batch import BATCH_TOKENS, Batch, cut_by_tokens
from sft_assets.core.dataset_rules import Rules
from sft_assets.core.notes import Finding, ReportedWarning
from sft_assets.core.ragged import Ragged
from sft_assets.core.segments import loss_mask
from sft_assets.mixing.catalog import Catalog, CatalogEntry
from sft_assets.mixing.fetch import fetch_cut_parts, fetch_tokens
from sft_assets.published.example_index import ExampleIndex
from sft_assets.published.manifest import (
    Account,
    Balance,
    Contribution,
    Histograms,
    MatchSample,
    SplitSummary,
    TokenAccount,
)
from sft_assets.shards.source_index import SourceIndex
from sft_assets.store.atomic import load_record, save_record
from sft_assets.store.seals import Seal, all_hold

# Where a piece's tokens are: beside each piece of the index. `start` counts a document's BOS.
PLACE = np.dtype([("shard", "<u4"), ("entry", "<u4"), ("start", "<u4")])


class Leakage(msgspec.Struct, frozen=True):
    """What the two splits share. All are counts of validation rows."""

    held_out: int
    leaked: int  # also in training
    first: tuple[str, str, int] | None  # of those: its source, file and row
    shared_prompts: int  # whose first question is also in training


class PlanRecord(msgspec.Struct, frozen=True):
    fingerprint: str
    rules: Rules
    splits: dict[str, SplitSummary]  # those that have examples
    accounts: dict[str, Account]
    contributions: dict[str, Contribution]
    shards: list[CatalogEntry]
    files: dict[str, Seal]
    findings: dict[str, list[Finding]] = {}  # by source
    tokens: dict[str, TokenAccount] = {}  # by source
    histograms: Histograms | None = None
    warnings: list[ReportedWarning] = []  # besides the sources' findings
    leakage: Leakage | None = None  # if there is a validation split
    curated: str | None = None  # the fingerprint of what it leaves out by curating
    matches: list[MatchSample] = []
    balance: dict[str, Balance] = {}  # by source

    def points_to(self, sources: list[SourceIndex]) -> bool:
        """Tells whether the shards are still where they were. Those of a lost bundle come back in other bundles."""
        return [entry.name for entry in self.shards] == [shard.name for own in sources for _, shard in own.shards()]


@dataclass(frozen=True)
class Plan:
    """A folder of arrays, with the record that describes them. It counts as stored once that record is saved."""

    folder: Path
    shard_folder: Path
    record: PlanRecord

    @classmethod
    def load(cls, folder: Path, shard_folder: Path) -> "Plan | None":
        record = load_record(folder / "plan.json", PlanRecord)
        return cls(folder, shard_folder, record) if record else None

    def save(self) -> None:
        if not (self.folder / "plan.json").exists():
            save_record(self.folder / "plan.json", self.record)

    def is_intact(self) -> bool:
        return all_hold(self.record.files, self.folder)

    @cached_property
    def catalog(self) -> Catalog:
        return Catalog(self.shard_folder, self.record.shards, [])

    def split(self, name: str) -> "Split":
        return Split(self, name)


def load_places(folder: Path, split: str) -> np.ndarray:
    return np.load(folder / f"{split}.places.npy", mmap_mode="r").view(np.ndarray)


class Split:
    """One split of a plan. It gathers the tokens of any run of its examples."""

    def __init__(self, plan: Plan, name: str) -> None:
        self.name = name
        self.rules = plan.record.rules
        self.index = ExampleIndex(plan.folder / "index", name)
        self.places = load_places(plan.folder, name)
        self.catalog = plan.catalog

    def __len__(self) -> int:
        return len(self.index)

    def places_of(self, examples: range) -> np.ndarray:
        """Returns the `PLACE` of each piece of these examples."""
        firsts = self.index.starts["piece"]
        return self.places[firsts[examples.start] : firsts[examples.stop]]

    def batches(self, examples: range) -> Iterator[tuple[range, Batch]]:
        for part in cut_by_tokens(self.index.token_offsets, examples, BATCH_TOKENS):
            yield part, self.batch(part.start, part.stop)

    def batch(self, start: int, stop: int) -> Batch:
        pieces = self.index.pieces_of(start, stop)
        lengths = pieces.values["length"]
        places = self.places_of(range(start, stop))
        if self.rules.layout:
            ids, parts = fetch_cut_parts(self.catalog, self.rules, self.rules.layout, places)
        else:
            ids, parts = fetch_tokens(self.catalog, self.rules, places, lengths), None
        offsets = self.index.token_offsets[start : stop + 1]
        return Batch(
            ids=Ragged(ids, offsets - offsets[0]),
            mask=loss_mask(self.index.segments_of(start, stop).values) if self.rules.masked else None,
            sequences=Ragged(lengths.astype(np.int32), pieces.offsets) if self.rules.packed else None,
            parts=parts,
        )
