"""Prepare what an output holds besides tokens: the rows of `messages`, and Parquet's prompts and kept columns."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial, reduce
from pathlib import Path
from typing import Any

import numpy as np

from sft_assets.core.batch import BATCH_TOKENS, cut_by_tokens
from sft_assets.core.errors import UserError
from sft_assets.core.json_types import MIXED, JsonType, has_mixed, merged_fields
from sft_assets.core.plurals import examples_that
from sft_assets.core.ragged import Ragged, in_blocks, offsets_of
from sft_assets.core.segments import DEFAULT_TRAIN_ON
from sft_assets.formats import messages
from sft_assets.formats.parquet_shards import ShardFolder, split_folder
from sft_assets.kinds.json_rows import JsonStyle
from sft_assets.mixing.plan import Plan, load_places
from sft_assets.mixing.row_columns import RowColumns, RowLines, kept_types
from sft_assets.recipe.selection import Target
from sft_assets.shards.stored import stored_index
from sft_assets.stages.pin import Pinned
from sft_assets.stages.plan_parts import PlanPart, all_parts, run_parts
from sft_assets.stages.reread import DatasetUnit, list_units, read_again
from sft_assets.stages.untokenized_task import RowResult, RowTask, save_rows
from sft_assets.store.store import Store
from sft_assets.tokenizer.frozen import load_info
from sft_assets.workers.workers import Workers

_WHOLE_HERE = (
    "[is|are] longer than `max_length` and [is|are] whole here, since only tokens are cut. "
    "`overlong: drop` leaves [it|them] out."
)


@dataclass(frozen=True)
class Prepared:
    arguments: dict[str, Any]  # of the format's writer
    warnings: list[str]
    finish: Callable[[Path], None]  # given the output's folder, once it is written
    digest: int | None = None  # of the lines that `messages` must hold


@dataclass(frozen=True)
class Untokenizing:
    """The work for one output. Its files are in `scratch`, which must outlast the writing."""

    name: str
    target: Target
    plan: Plan
    pinned: Pinned | None
    scratch: Path
    store: Store
    workers: Workers

    def for_messages(self) -> Prepared:
        rows, kept = self._save_lines(for_parquet=False), self._kept_types()
        self.target.require_free_names(messages.NAME, rows.columns)
        warnings = _row_warnings(rows)
        if cut := sum(share.cut for share in self.plan.record.contributions.values()):
            warnings.append(examples_that(cut, _WHOLE_HERE))
        if self.plan.record.rules.masked and set(self.target.spec.train_on) != set(DEFAULT_TRAIN_ON):
            warnings.append("a message can't say `train_on`, so a trainer that reads these trains whole answers.")
        write_card = partial(messages.write_card, columns=rows.columns | messages.ORIGIN | kept)
        return Prepared({"lines": RowLines(self.scratch).of}, warnings, write_card, rows.digest % 2**64)

    def for_parquet(self) -> Prepared:
        has_prompts = self.plan.record.rules.kind == "prompts"
        rows = self._save_lines(for_parquet=True) if has_prompts else RowResult(0)
        if rows.columns.get("prompt") == MIXED:
            raise UserError(
                f"{self.name}: some prompts are messages, and some are plain text under `as_chat: false`. "
                "One column can't hold both, so make a dataset of each."
            )
        layout = self.plan.record.rules.layout
        self.target.require_free_names("parquet", ["label"] if layout and layout.has_label else rows.columns)
        kept = self._kept_types()
        warnings = _row_warnings(rows) + [
            f"the values of `{name}` have no one type, so where they differ they are written as text."
            for name, kind in (rows.columns | kept).items()
            if has_mixed(kind)
        ]
        columns = RowColumns(kept, RowLines(self.scratch) if has_prompts else None, rows.columns)
        return Prepared({"others": columns.of}, warnings, partial(self._check_columns, columns))

    def _check_columns(self, columns: RowColumns, folder: Path) -> None:
        """Reads these columns back now, since what they are compared with is gone when the tokens are checked."""
        parts = all_parts(self.plan)
        for problem in run_parts(f"Checking {self.name}", partial(_difference, columns, folder), parts, self.workers):
            if problem:
                raise UserError(f"{self.name}: {problem}. The disk or the writer is at fault. Build again.")

    def _kept_types(self) -> dict[str, JsonType]:
        record = self.plan.record
        keeps = [bool(own.spec.keep_columns) for own in self.target.partitions.values()]  # [sources]
        shards = [self.plan.shard_folder / entry.name for entry in record.shards if keeps[entry.source]]
        executor = self.workers.executor_for(sum(account.read for account in record.accounts.values()), "rows")
        return reduce(merged_fields, executor.map(kept_types, shards), {})

    def _save_lines(self, for_parquet: bool) -> RowResult:
        """Reads again the units that the plan uses, and returns the total of what the workers found."""
        units, uses = self._units(), self._count_uses()
        used = [number for number in range(len(units)) if uses[number].any()]
        tokenizer = load_info(self.store.root.tokenizer)
        is_freqformer = tokenizer is not None and tokenizer.built_in_template == "freqformer"
        style = JsonStyle(self.plan.record.rules.last_turn_only, own_tool_role=is_freqformer)

        def tasks() -> Iterator[RowTask]:
            for number, texts in read_again(units, used):
                unit = units[number]
                yield RowTask(
                    texts=texts,
                    source=unit.source,
                    row_base=unit.shard.row_base,
                    shard=self.plan.shard_folder / unit.shard.name,
                    number=number,
                    uses=np.array(uses[number]),
                    style=style,
                    lines=RowLines(self.scratch),
                    for_parquet=for_parquet,
                )

        total = RowResult(sum(units[number].file.unit_bytes + 1 for number in used))
        with self.workers.progress(f"Reading for {self.name}", total.size, "bytes") as advance:
            for result in self.workers.executor_for(total.size, "bytes").map(save_rows, tasks()):
                advance(result.size)
                total.columns = merged_fields(total.columns, result.columns)
                total.digest += result.digest
                total.warnings += result.warnings
                total.first_places = result.first_places | total.first_places
        return total

    def _units(self) -> list[DatasetUnit]:
        """Returns the unit of each of the plan's shards."""
        assert self.pinned is not None
        if self.pinned.failures:
            raise UserError("\n".join([f"{self.name} reads the sources again:", *self.pinned.failures.values()]))
        indexes = list(filter(None, (stored_index(key, self.store) for key in self.target.partitions)))
        units = list_units(indexes, self.pinned.sources)
        if [unit.shard.name for unit in units] != [entry.name for entry in self.plan.record.shards]:
            raise UserError(f"{self.name}: the sources have changed since the mix was planned. Build again.")
        return units

    def _count_uses(self) -> Ragged:
        """Returns, for each shard, how often the plan starts each of its entries. The counts are on disk."""
        catalog = self.plan.catalog
        firsts = offsets_of([len(catalog.shard(number).rows) for number in range(len(catalog.entries))])
        counts = np.lib.format.open_memmap(self.scratch / "uses.npy", "w+", np.uint32, (int(firsts[-1]),))
        for split in self.plan.record.splits:
            places = load_places(self.plan.folder, split)
            for part in in_blocks(len(places)):
                block = places[part][places["start"][part] == 0]
                np.add.at(counts, firsts[block["shard"]] + block["entry"], np.uint32(1))
        return Ragged(counts.view(np.ndarray), firsts)


def _difference(columns: RowColumns, folder: Path, part: PlanPart) -> str | None:
    split, shards = part.open_split(), ShardFolder(split_folder(folder, part.split))
    for examples in cut_by_tokens(split.index.token_offsets, part.examples, BATCH_TOKENS):
        found = shards.read(examples.start, examples.stop)
        for name, planned in columns.of(split, examples).items():
            if name not in found or not found[name].equals(planned):
                return f"`{name}` is not as planned in {split.name} examples {examples.start} to {examples.stop - 1}"
    return None


def _row_warnings(rows: RowResult) -> list[str]:
    firsts = rows.first_places
    return [f"{examples_that(count, what)}. The first is {firsts[what]}." for what, count in rows.warnings.items()]
