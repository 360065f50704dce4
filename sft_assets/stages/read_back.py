"""The checks of an output: read it back, and judge it by the bytes that were written."""

import uuid
from functools import lru_cache, partial
from pathlib import Path

from sft_assets.checks.integrity import ReadBack, read_back
from sft_assets.checks.message_lines import check_lines, planned_origins, read_span, spans_of
from sft_assets.checks.verdicts import Verdict, mask_limits, mask_ratio, no_mask
from sft_assets.core.array_files import size_of
from sft_assets.core.errors import Damaged
from sft_assets.formats import messages
from sft_assets.formats.base import BaseReader
from sft_assets.formats.dataset import Dataset
from sft_assets.kinds import KINDS
from sft_assets.mixing.plan import Plan, PlanRecord
from sft_assets.recipe.checks import MaskRatio
from sft_assets.recipe.selection import Target
from sft_assets.stages.plan_parts import PlanPart, all_parts, run_parts
from sft_assets.stages.write import WrittenOutput
from sft_assets.store.atomic import load_record, save_record
from sft_assets.store.store import Store
from sft_assets.workers.workers import Workers


def output_verdicts(target: Target, output: WrittenOutput, store: Store, workers: Workers) -> list[Verdict]:
    """Judges an output. It is read back once, and what was found is kept beside it."""
    name = f"{target.name}/{output.format}"
    with store.writing():
        reading = stored_read_back(output.folder)
        if reading is None:
            reading = _read_output(name, output, workers)
            save_record(output.folder / "reading.json", reading)
    if reading.problem:
        advice = f"The disk or the writer is at fault. Delete {output.folder} to write it again."
        return [
            Verdict("integrity", name, False, reading.problem, advice),
            Verdict("mask_ratio", name, False, "the files could not be read to the end"),
        ]
    figures = f"{reading.examples:,} examples and {reading.tokens:,} tokens read back as planned"
    if output.format == messages.NAME:
        figures = f"{reading.examples:,} rows read back as planned"
    return [Verdict("integrity", name, True, figures), mask_verdict(name, target, output.plan.record, reading)]


def stored_read_back(folder: Path) -> ReadBack | None:
    return load_record(folder / "reading.json", ReadBack)


def mask_verdict(name: str, target: Target, plan: PlanRecord, reading: ReadBack) -> Verdict:
    """Judges an output's mask ratio by the widest limits that any of its masked sources has."""
    masked = [key for key, share in plan.contributions.items() if KINDS[share.kind].has_mask]
    if not masked:
        return no_mask(name, plan.rules.layout)
    limits = [mask_limits(target.partitions[key].checks, plan.findings[key]) for key in masked]
    all_are_masked = len(masked) == len(plan.contributions)
    widest = MaskRatio(min=min(own.min for own in limits), max=max(own.max for own in limits) if all_are_masked else 1)
    return mask_ratio(name, reading.trained, reading.tokens, widest)


def _read_output(name: str, output: WrittenOutput, workers: Workers) -> ReadBack:
    if output.format != messages.NAME:
        return read_files(name, output.plan, output.format, output.folder / output.format, workers)
    try:
        rows = _read_lines(output, workers)
    except Damaged as error:
        return ReadBack(problem=str(error).rstrip("."))
    splits = output.plan.record.splits.values()  # the lines have no tokens, so their mask is judged by the plan's
    return ReadBack(rows, sum(own.tokens for own in splits), sum(own.trained_tokens for own in splits))


def _read_lines(output: WrittenOutput, workers: Workers) -> int:
    """Returns how many rows `messages` has. Raises `Damaged` unless they are those that were made for the plan."""
    folder, rows, digest = output.folder / output.format, 0, 0
    for split in map(output.plan.split, output.plan.record.splits):
        path = messages.path_of(folder, split.name)
        spans = workers.executor_for(size_of(path), "bytes").map(read_span, spans_of(path))
        planned = planned_origins(split.index, split.places["start"])
        own_rows, own_digest = check_lines(path, spans, planned, all_of_them=True)
        rows, digest = rows + own_rows, digest + own_digest
    if digest % 2**64 != output.record.digest:
        raise Damaged(f"{folder} has other bytes than were made for its rows.")
    return rows


def read_files(name: str, plan: Plan, format: str, folder: Path, workers: Workers) -> ReadBack:
    parts = all_parts(plan)
    return sum(run_parts(f"Checking {name}", partial(_read_part, format, folder), parts, workers), ReadBack())


def _read_part(format: str, folder: Path, part: PlanPart) -> ReadBack:
    try:
        reader = _reader(format, folder, part.split, part.plan_folder, part.group)
    except Damaged as error:
        return ReadBack(problem=str(error).rstrip("."))
    return read_back(reader, part.open_split(), part.examples)


@lru_cache(maxsize=1)
def _reader(format: str, folder: Path, split: str, plan_folder: Path, group: uuid.UUID) -> BaseReader:
    """Opens a split's files once for a group of parts, since opening JSON Lines scans the whole file."""
    return Dataset(folder, format, split, plan_folder / "index")._reader
