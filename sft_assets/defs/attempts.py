"""What the schedule has tried already, so that it doesn't run into the same failure at every tick.

Each of its runs is tagged with a fingerprint of its sources' inputs, and one of its datasets'. What failed in a run is
left alone while that fingerprint holds.
"""

import time
from collections.abc import Iterator
from dataclasses import dataclass

import dagster as dg

from sft_assets.defs.names import Names
from sft_assets.defs.runs import INPUTS, keys_of
from sft_assets.pipeline.pending import FAILS
from sft_assets.pipeline.pins import Pins
from sft_assets.recipe.selection import Selection
from sft_assets.recipe.tokenizer import tokens_label
from sft_assets.sources.raw import Listing
from sft_assets.store.fingerprint import fingerprint

RETRY_HOURS = 6  # for a failure that a tick can't see for itself, which may have been the network's or the disk's
_DIGITS = 12
_RUNS_READ = 50


@dataclass(frozen=True)
class Failure:
    run_id: str
    message: str
    is_recent: bool

    def holds_back(self, why_pending: str) -> bool:
        """Returns whether another try is useless: it would come too soon, or the tick sees the fault for itself."""
        return self.is_recent or why_pending.startswith(FAILS)


@dataclass(frozen=True)
class Failures:
    of_sources: dict[str, Failure]  # by `tokens_label`
    of_datasets: dict[str, Failure]


@dataclass(frozen=True)
class Attempts:
    """Tags a tick's runs with their inputs, and finds the earlier runs that failed on the same."""

    selection: Selection
    pins: Pins
    names: Names
    tokenizers: dict[str | None, str]  # the fingerprint of each one's section and files

    def tags(self, keys: list[str], datasets: list[str]) -> dict[str, str]:
        return {INPUTS: f"{self._of_sources(keys)}/{self._of_datasets(datasets)}"}

    def failures(self, instance: dg.DagsterInstance) -> Failures:
        """Returns the last failure of each source and dataset on the inputs that it has now."""
        found = Failures({}, {})
        failed = dg.RunsFilter(job_name=self.names.job, statuses=[dg.DagsterRunStatus.FAILURE])
        for record in reversed(instance.get_run_records(failed, limit=_RUNS_READ)):
            if INPUTS in record.dagster_run.tags:
                self._add_failures(record, instance, found)
        return found

    def _add_failures(self, record: dg.RunRecord, instance: dg.DagsterInstance, found: Failures) -> None:
        run = record.dagster_run
        keys, datasets = self._contents(run)
        of_sources, _, of_datasets = run.tags[INPUTS].partition("/")
        keys = keys if of_sources == self._of_sources(keys) else []
        datasets = datasets if of_datasets == self._of_datasets(datasets) else []
        is_recent = time.time() - record.update_timestamp.timestamp() < RETRY_HOURS * 3600
        for path, message in self._failed_steps(run, instance) if keys or datasets else ():
            labels, names = [], []
            match path:
                case ["raw"]:
                    labels = [tokens_label(name, key) for name in self.tokenizers for key in keys]
                case [*further, "tokenizer" | "tokens"]:
                    labels = [tokens_label(further[0] if further else None, key) for key in keys]
                case ["benchmarks"]:
                    names = [name for name in datasets if self.selection.targets[name].benchmarks]
                case [name, _] if name in datasets:
                    names = [name]
            failure = Failure(run.run_id, message, is_recent)
            found.of_sources.update(dict.fromkeys(labels, failure))
            found.of_datasets.update(dict.fromkeys(names, failure))

    def _contents(self, run: dg.DagsterRun) -> tuple[list[str], list[str]]:
        """Returns the sources and the datasets of a run, as far as the recipe still has them."""
        assets = run.asset_selection or ()
        keys = keys_of(run.tags, list(self.selection.partitions)) if self.names.raw in assets else []
        return keys, [name for name in self.selection.targets if self.names.key(name, "published") in assets]

    def _failed_steps(self, run: dg.DagsterRun, instance: dg.DagsterInstance) -> Iterator[tuple[list[str], str]]:
        """Yields each failed step's asset and message. A run that was killed has none, and so is tried again."""
        assets = {key.to_python_identifier(): key for key in run.asset_selection or ()}
        for entry in instance.all_logs(run.run_id, of_type=dg.DagsterEventType.STEP_FAILURE):
            failure = entry.get_dagster_event().step_failure_data
            if entry.step_key in assets and failure.error and "Interrupt" not in str(failure.error.cls_name):
                told = failure.user_failure_data and failure.user_failure_data.description
                yield self.names.path_of(assets[entry.step_key]), told or (failure.error.cause or failure.error).message

    def _of_sources(self, keys: list[str]) -> str:
        partitions = [self.selection.partitions[key] for key in keys]
        pinned = self.pins.of(partitions)
        files = [(own.raw.spec_fingerprint, _versions(own.raw.listing)) for own in pinned.sources.values()]
        checks = [partition.checks.model_dump_json() for partition in partitions]
        tokenizers = [
            own for name, own in self.tokenizers.items() if self.selection.part(name).partitions.keys() & keys
        ]
        return fingerprint(keys, files, pinned.failures, checks, tokenizers)[:_DIGITS]

    def _of_datasets(self, datasets: list[str]) -> str:
        inputs = []
        for target in (self.selection.targets[name] for name in sorted(datasets)):
            benchmarks = self.pins.benchmarks(target.benchmarks)
            files = [_versions(own.listing) for own in benchmarks.found.values()]
            settings = [own.model_dump_json() for own in (target.spec, *target.benchmarks.values())]
            sources = self._of_sources(list(target.partitions))
            inputs.append((target.name, target.tokenizer_name, settings, sources, files, benchmarks.failures))
        return fingerprint(inputs)[:_DIGITS]


def _versions(listing: Listing) -> object:
    """Returns what changes with a listing's files, and also when one is only touched, which asks for another try."""
    return listing.commit, [(file.name, file.stamp or file.digest) for file in listing.files]
