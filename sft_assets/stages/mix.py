"""Stage: plan a dataset from sources that are tokenized and pass their checks."""

import dataclasses
import logging
from collections.abc import Callable
from pathlib import Path

from msgspec.structs import replace

from sft_assets.checks.leakage import find_leakage
from sft_assets.checks.verdicts import check_source, failures
from sft_assets.core.errors import UserError
from sft_assets.curation.curated import Curated
from sft_assets.mixing.job import Job
from sft_assets.mixing.mix_inputs import MixInputs
from sft_assets.mixing.plan import Plan, PlanRecord
from sft_assets.mixing.planner import make_plan
from sft_assets.mixing.steps import Steps
from sft_assets.recipe.selection import Target
from sft_assets.shards.source_index import SourceIndex
from sft_assets.shards.stored import seals_of
from sft_assets.stages.tokenize import Tokenized
from sft_assets.store.atomic import new_folder
from sft_assets.store.fingerprint import fingerprint
from sft_assets.store.seals import seals_under
from sft_assets.store.store import Store
from sft_assets.tokenizer.frozen import TokenizerInfo
from sft_assets.workers.workers import Workers

log = logging.getLogger(__name__)

VERSION = 4
# Writes a plan's files into a folder, given the steps, the inputs, that folder and the plan's fingerprint.
Planner = Callable[[Steps, MixInputs, Path, str], PlanRecord]


def mix(target: Target, tokens: Tokenized, store: Store, workers: Workers, curated: Curated | None = None) -> Plan:
    with store.writing():
        inputs = dataclasses.replace(checked_inputs(target, tokens, store), curated=curated)
        key = plan_fingerprint(target, inputs.sources, tokens.tokenizer, curated.fingerprint if curated else None)
        if plan := stored_plan(target, key, inputs.sources, store):
            return plan
        log.info("%s: planning the mix", target.name)
        workers.start_early(find_leakage.__module__, sum(source.tally.tokens for source in inputs.sources), "tokens")
        store.rot.require_sound(seals_of(inputs.sources, store))
        return write_plan(_make_checked_plan, inputs, key, store, workers)


def checked_inputs(target: Target, tokens: Tokenized, store: Store) -> MixInputs:
    """Returns a dataset's inputs, if each source has tokens and passes. Dagster's checks block only within one run."""
    problems = []
    for key, partition in target.partitions.items():
        if key in tokens.failures:
            problems.append(tokens.failures[key])
        else:
            problems += failures(check_source(tokens.indexes[key], partition.checks))
    if problems:
        raise UserError("\n".join([f"{target.name} can't be mixed:", *problems]))
    return MixInputs.of(target, [tokens.indexes[key] for key in target.partitions], tokens.tokenizer, store.root)


def plan_fingerprint(
    target: Target, sources: list[SourceIndex], tokenizer: TokenizerInfo, curated_fingerprint: str | None = None
) -> str:
    settings = target.spec.non_default(exclude=("outputs", "sources"))
    if target.spec.pad_multiple > 1:  # the one option of an output that changes the packs
        settings["pad_multiple"] = target.spec.pad_multiple
    special_ids = (tokenizer.bos_id, tokenizer.eos_id, tokenizer.pad_id)
    tokens = [(source.key, source.fingerprint) for source in sources]
    return fingerprint(VERSION, settings, special_ids, tokens, curated_fingerprint)


def stored_plan(target: Target, key: str, sources: list[SourceIndex], store: Store) -> Plan | None:
    plan = Plan.load(store.root.work(target.name) / key, store.root.shards)
    return plan if plan and plan.is_intact() and plan.record.points_to(sources) else None


def write_plan(planner: Planner, inputs: MixInputs, key: str, store: Store, workers: Workers) -> Plan:
    """Makes a plan. The files of its steps outlast a build that is stopped, and the next goes on from them."""
    folder = store.root.work(inputs.target.name) / key
    steps = Steps(Job.of(inputs, folder.with_suffix(".steps")), inputs.target.name, workers)
    with new_folder(folder, store.root.scratch) as unfinished:
        record = planner(steps, inputs, unfinished, key)
    steps.remove_files()
    store.rot.trust(seals_under(folder, record.files))
    return Plan(folder, store.root.shards, record)


def _make_checked_plan(steps: Steps, inputs: MixInputs, folder: Path, key: str) -> PlanRecord:
    record = make_plan(steps, inputs, folder, key)
    return replace(record, leakage=find_leakage(steps, folder)) if "val" in record.splits else record


def save_plan(plan: Plan, store: Store) -> None:
    with store.writing():
        plan.save()
