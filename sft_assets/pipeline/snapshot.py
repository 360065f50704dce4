"""What the sources and the store hold at one moment: all that `pending` needs to know."""

from dataclasses import dataclass

from sft_assets.checks.integrity import ReadBack
from sft_assets.curation.curated import Curated
from sft_assets.mixing.plan import Plan, PlanRecord
from sft_assets.pipeline.pins import Pins
from sft_assets.published.manifest import Manifest
from sft_assets.recipe.selection import Selection
from sft_assets.stages.curating.curate_keys import PinnedBenchmarks
from sft_assets.stages.freeze import stored_tokenizer
from sft_assets.stages.pin import Pinned
from sft_assets.stages.publish import is_intact, stored_manifest
from sft_assets.stages.read_back import stored_read_back
from sft_assets.stages.token_keys import StoredTokens, stored_tokens
from sft_assets.stages.write import intact_output_record
from sft_assets.store.store import Store
from sft_assets.tokenizer.frozen import TokenizerInfo


@dataclass(frozen=True)
class StoredDataset:
    """A dataset's working folders, which are named by fingerprint, and what is published of it."""

    folders: set[str]
    curated: dict[str, dict[str, str]]  # those that are intact, with what each was made from
    plans: dict[str, PlanRecord]  # those that are intact
    outputs: dict[str, ReadBack | None]  # those that are intact, with what reading each back found
    manifest: Manifest | None
    is_published_whole: bool  # and on the mirror too, if there is one


@dataclass(frozen=True)
class Snapshot:
    tokenizer: TokenizerInfo | None  # if the frozen one is the recipe's
    pinned: Pinned
    benchmarks: PinnedBenchmarks
    tokens: dict[str, StoredTokens | None]
    datasets: dict[str, StoredDataset]


def take_snapshot(selection: Selection, store: Store, pins: Pins) -> Snapshot:
    """Looks at the sources and the store, and writes nothing. It reads a large file only if that was touched."""
    assert not selection.parts, "a snapshot is of one tokenizer's part"
    store = store.for_tokenizer(selection.tokenizer_name)
    return Snapshot(
        tokenizer=stored_tokenizer(selection.tokenizer, store),
        pinned=pins.of(selection.partitions.values()),
        benchmarks=pins.benchmarks(selection.benchmarks),
        tokens={key: stored_tokens(key, store) for key in selection.partitions},
        datasets={name: _stored_dataset(name, store) for name in selection.targets},
    )


def _stored_dataset(name: str, store: Store) -> StoredDataset:
    folders = list(store.root.work(name).glob("*/"))
    curated, plans, outputs, seals = {}, {}, {}, []
    for folder in folders:
        if (own := Curated.load(folder)) and own.is_intact():
            curated[folder.name] = own.record.inputs
        plan, output = Plan.load(folder, store.root.shards), intact_output_record(folder)
        if plan and plan.is_intact():
            plans[folder.name] = plan.record
            seals.append(plan.record.files)
        if output:
            outputs[folder.name] = stored_read_back(folder)
            seals.append(output.files)
    manifest = stored_manifest(name, store)
    is_whole = manifest is not None and manifest.dataset == name and is_intact(manifest, seals, store)
    if is_whole and store.mirror:
        is_whole = store.mirror.holds(name)
    return StoredDataset({folder.name for folder in folders}, curated, plans, outputs, manifest, is_whole)
