"""Stage: write a plan in one format."""

import logging
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import msgspec

from sft_assets.core.plurals import examples_that
from sft_assets.formats import OUTPUTS, messages
from sft_assets.formats.base import BaseWriter
from sft_assets.formats.dataset import Dataset
from sft_assets.mixing.plan import Plan, Split
from sft_assets.recipe.selection import Target
from sft_assets.shards.stored import shard_seals
from sft_assets.stages.pin import Pinned
from sft_assets.stages.plan_parts import PlanPart, parts_of, run_parts
from sft_assets.store.atomic import load_record, new_folder, save_record
from sft_assets.store.disk_space import require_disk_space
from sft_assets.store.fingerprint import fingerprint
from sft_assets.store.seals import Seal, all_hold, seal_folder, seals_under
from sft_assets.store.store import Store
from sft_assets.workers.workers import Workers

log = logging.getLogger(__name__)

VERSION = 1  # of what all formats share; each has a version of its own too

MakeWriter = Callable[[Path, Split], BaseWriter]


class OutputRecord(msgspec.Struct, frozen=True):
    files: dict[str, Seal]
    warnings: list[str]
    digest: int | None = None  # of the lines that `messages` must hold


@dataclass(frozen=True)
class WrittenOutput:
    """A plan's files in one format. It counts as stored once its record is saved."""

    plan: Plan
    format: str
    fingerprint: str
    record: OutputRecord

    @property
    def folder(self) -> Path:
        return self.plan.folder.with_name(self.fingerprint)

    def open(self, split: str) -> Dataset:
        return Dataset(self.folder / self.format, self.format, split, self.plan.folder / "index")


def write(
    target: Target, plan: Plan, format: str, store: Store, workers: Workers, pinned: Pinned | None = None
) -> WrittenOutput:
    """Writes an output. `messages`, and the Parquet of prompts, read the `pinned` files again."""
    with store.writing():
        if output := stored_output(target, plan, format):
            return output
        name = f"{target.name}/{format}"
        log.info("%s: writing", name)
        store.rot.require_sound(seals_under(plan.folder, plan.record.files))
        store.rot.require_sound(shard_seals(target.partitions, store))
        examples = sum(split.examples for split in plan.record.splits.values())
        tokens = sum(split.tokens for split in plan.record.splits.values())
        size = OUTPUTS[format].writer.estimate_bytes(plan.record.rules, examples, tokens)
        require_disk_space(store.root.path, size, name)
        key = output_fingerprint(target, plan.record.fingerprint, format)
        with new_folder(plan.folder.with_name(key), store.root.scratch) as folder:
            record = _write_output(target, plan, format, folder, store, workers, pinned)
        output = WrittenOutput(plan, format, key, record)
        store.rot.trust(seals_under(output.folder, record.files))
        return output


def _write_output(
    target: Target, plan: Plan, format: str, folder: Path, store: Store, workers: Workers, pinned: Pinned | None
) -> OutputRecord:
    name = f"{target.name}/{format}"
    writer = partial(OUTPUTS[format].writer, shards=getattr(target.spec.outputs.chosen[format], "shards", None))
    if not _holds_more_than_tokens(target, plan, format):
        warnings, digest = _warnings(write_files(name, plan, writer, folder / format, workers)), None
    else:
        from sft_assets.stages.untokenized import Untokenizing  # other outputs don't wait for this import

        with TemporaryDirectory(dir=store.root.scratch) as scratch:
            work = Untokenizing(name, target, plan, pinned, Path(scratch), store, workers)
            prepared = work.for_messages() if format == messages.NAME else work.for_parquet()
            counts = write_files(name, plan, partial(writer, **prepared.arguments), folder / format, workers)
            prepared.finish(folder / format)
        warnings, digest = prepared.warnings + _warnings(counts), prepared.digest
    return OutputRecord(seal_folder(folder), [f"{name}: {warning}" for warning in warnings], digest)


def _warnings(counts: Counter[str]) -> list[str]:
    return [f"{examples_that(count, what)}." for what, count in counts.items()]


def _holds_more_than_tokens(target: Target, plan: Plan, format: str) -> bool:
    if format == "parquet":
        return plan.record.rules.kind == "prompts" or any(own.spec.keep_columns for own in target.partitions.values())
    return format == messages.NAME


def output_fingerprint(target: Target, plan_fingerprint: str, format: str) -> str:
    options = target.spec.outputs.chosen[format].non_default()
    return fingerprint(VERSION, plan_fingerprint, format, OUTPUTS[format].version, options)


def save_output(output: WrittenOutput, store: Store) -> None:
    with store.writing():
        if not (output.folder / "output.json").exists():
            save_record(output.folder / "output.json", output.record)


def stored_output(target: Target, plan: Plan, format: str) -> WrittenOutput | None:
    key = output_fingerprint(target, plan.record.fingerprint, format)
    record = intact_output_record(plan.folder.with_name(key))
    return WrittenOutput(plan, format, key, record) if record else None


def intact_output_record(folder: Path) -> OutputRecord | None:
    """Returns the record of the output in a folder, if its files are all as they were written."""
    record = load_record(folder / "output.json", OutputRecord)
    return record if record and all_hold(record.files, folder) else None


def write_files(name: str, plan: Plan, make_writer: MakeWriter, folder: Path, workers: Workers) -> Counter[str]:
    """Writes every split into a new folder, and returns the counts of examples that deserve a warning."""
    folder.mkdir()
    splits = [plan.split(split) for split in plan.record.splits]
    writers = {split.name: make_writer(folder, split) for split in splits}
    for writer in writers.values():
        writer.begin()
    parts = [part for split in splits for part in parts_of(plan, split, writers[split.name].parts())]
    by_part = run_parts(f"Writing {name}", partial(_write_part, make_writer, folder), parts, workers)
    counts = sum(by_part, Counter[str]())
    for split_name, writer in writers.items():
        writer.finish(sum(part.split == split_name for part in parts))
    return counts


def _write_part(make_writer: MakeWriter, folder: Path, part: PlanPart) -> Counter[str]:
    return make_writer(folder, part.open_split()).write(part.number, part.examples) or Counter()
