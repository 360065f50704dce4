"""What a build has to do, and why. Every entry point asks here."""

from dataclasses import dataclass

from sft_assets.checks.verdicts import check_source
from sft_assets.mixing.plan import PlanRecord
from sft_assets.pipeline.snapshot import Snapshot, StoredDataset
from sft_assets.published.inputs import INPUTS
from sft_assets.published.manifest import Manifest
from sft_assets.recipe.partitions import Partition
from sft_assets.recipe.selection import Selection, Target
from sft_assets.stages.curating.curate_keys import curated_fingerprint, curated_inputs
from sft_assets.stages.mix import plan_fingerprint
from sft_assets.stages.provenance import Provenance, provenance_of
from sft_assets.stages.publish import dataset_fingerprint
from sft_assets.stages.read_back import mask_verdict
from sft_assets.stages.token_keys import why_stale
from sft_assets.stages.write import output_fingerprint
from sft_assets.tokenizer.frozen import TokenizerInfo

FAILS = "it fails"  # how a reason begins if no build can succeed until an input changes


@dataclass(frozen=True)
class DatasetWork:
    steps: list[str]  # as its assets are named: `curated`, `mix`, formats, `published`
    why: str | None  # None if it is waiting for a pending source


@dataclass(frozen=True)
class Pending:
    tokenizer: bool
    sources: dict[str, str]  # why; a source that fails stays pending
    datasets: dict[str, DatasetWork]

    def __bool__(self) -> bool:
        return self.tokenizer or bool(self.sources or self.datasets)

    @property
    def waiting(self) -> list[str]:
        """Returns the datasets that have a pending source."""
        return [name for name, work in self.datasets.items() if work.why is None]

    @property
    def ready(self) -> list[str]:
        """Returns the datasets that can be built now."""
        return [name for name, work in self.datasets.items() if work.why is not None]


def pending(selection: Selection, snapshot: Snapshot) -> Pending:
    """Compares what a recipe asks for with what there is. It is pure: it reads no file, and asks no server."""
    reasons = {key: _why_source_is_pending(partition, snapshot) for key, partition in selection.partitions.items()}
    sources = {key: why for key, why in reasons.items() if why}
    work = {name: _dataset_work(target, snapshot, sources) for name, target in selection.targets.items()}
    return Pending(snapshot.tokenizer is None, sources, {name: own for name, own in work.items() if own})


def _why_source_is_pending(partition: Partition, snapshot: Snapshot) -> str | None:
    key, stored = partition.key, snapshot.tokens[partition.key]
    if key in snapshot.pinned.failures:
        return f"{FAILS}: {snapshot.pinned.failures[key].removeprefix(f'{key}: ')}"
    if snapshot.tokenizer is None:
        return "the tokenizer is new or has changed"
    why = why_stale(snapshot.pinned.sources[key], snapshot.tokenizer, stored)
    if why or stored is None:
        return why
    failed = [verdict for verdict in check_source(stored.index, partition.checks) if not verdict.passed]
    return f"{FAILS} {failed[0].check}: {failed[0].figures}" if failed else None


def _dataset_work(target: Target, snapshot: Snapshot, pending_sources: dict[str, str]) -> DatasetWork | None:
    if snapshot.tokenizer is None or not pending_sources.keys().isdisjoint(target.partitions):
        return DatasetWork(target.steps, None)
    if problems := snapshot.benchmarks.problems_of(target):
        return DatasetWork(target.steps, f"{FAILS}: {problems[0]}")

    stored = snapshot.datasets[target.name]
    sources = [tokens.index for key in target.partitions if (tokens := snapshot.tokens[key])]
    inputs = curated_inputs(target, snapshot.pinned.sources, snapshot.benchmarks) if target.is_curated else {}
    curated_key = curated_fingerprint(inputs) if inputs else None
    plan_key = plan_fingerprint(target, sources, snapshot.tokenizer, curated_key)
    provenance = provenance_of(target, snapshot.tokenizer, snapshot.pinned, snapshot.benchmarks)
    work: DatasetWork | None
    if plan_key in stored.plans and stored.plans[plan_key].points_to(sources):
        work = _work_after_planning(target, curated_key, plan_key, stored)
    else:
        why = _why_no_plan(target, snapshot.tokenizer, plan_key, provenance, stored.manifest)
        work = DatasetWork(["mix", *target.formats, "published"], why)
    if work is None and stored.manifest and not provenance.is_in(stored.manifest):
        work = DatasetWork(["published"], "its resolved recipe changed")
    if curated_key is None or curated_key in stored.curated:
        return work
    if work is None or "mix" not in work.steps:
        return DatasetWork(["curated", *(work.steps if work else [])], "its curated rows are damaged or missing")
    return DatasetWork(target.steps, _changed_inputs(inputs, stored) or work.why)


def _changed_inputs(inputs: dict[str, str], stored: StoredDataset) -> str | None:
    """Returns what has changed since the published dataset was curated, if it was."""
    before = stored.curated.get(stored.manifest.fingerprints.get("curated", "")) if stored.manifest else None
    changed = [what for what, value in inputs.items() if before and before.get(what, value) != value]
    return f"{' and '.join(changed)} changed" if changed else None


def _work_after_planning(
    target: Target, curated_key: str | None, plan_key: str, stored: StoredDataset
) -> DatasetWork | None:
    output_keys = {format: output_fingerprint(target, plan_key, format) for format in target.formats}
    problems = {
        format: _output_problem(target, stored.plans[plan_key], key, stored) for format, key in output_keys.items()
    }
    if unfinished := {format: problem for format, problem in problems.items() if problem}:
        why = "; ".join(f"{format} {problem}" for format, problem in unfinished.items())
        return DatasetWork([*unfinished, "published"], why)

    why_publish = _why_publish(target, {curated_key, plan_key}, list(output_keys.values()), stored)
    return DatasetWork(["published"], why_publish) if why_publish else None


def _why_no_plan(
    target: Target, tokenizer: TokenizerInfo, plan_key: str, provenance: Provenance, manifest: Manifest | None
) -> str:
    if manifest is None:
        return "it has not been built"
    if manifest.fingerprints["mix"] == plan_key:
        return "its plan is damaged or missing"
    changed = [f"`{key}`" for key, value in target.settings.items() if manifest.settings.get(key, value) != value]
    of_tokenizer = {"vocabulary": tokenizer.vocabulary_fingerprint, "template": tokenizer.template_fingerprint}
    if any(manifest.fingerprints.get(key, value) != value for key, value in of_tokenizer.items()):
        changed.append("its tokenizer")
    if changed:
        return f"{' and '.join(changed)} changed"
    if INPUTS not in manifest.files:
        return "an earlier release built it"
    if files := provenance.changed_since(manifest):
        return "its sources changed" if INPUTS in files else "its resolved recipe changed"
    inputs = (*provenance.inputs.sources.values(), *provenance.inputs.benchmarks.values())
    if all(file.digest for own in inputs for file in own.files):
        return "another version of sft-assets built it"
    return "a file under `limit` changed, or another version of sft-assets built it"


def _output_problem(target: Target, plan: PlanRecord, key: str, stored: StoredDataset) -> str | None:
    if key not in stored.outputs:
        return "is damaged or unfinished" if key in stored.folders else "has not been written"
    reading = stored.outputs[key]
    if reading is None:
        return "has not been checked"
    if reading.problem or not mask_verdict(target.name, target, plan, reading).passed:
        return "fails its checks"
    return None


def _why_publish(
    target: Target, earlier_keys: set[str | None], output_keys: list[str], stored: StoredDataset
) -> str | None:
    if stored.manifest is None or stored.manifest.fingerprints["dataset"] != dataset_fingerprint(target, output_keys):
        return "these outputs have not been published"
    if not stored.is_published_whole:
        return "the published files are not the stored ones"
    if stored.folders - {*earlier_keys, *output_keys}:
        return "an unfinished build left files behind"
    return None
