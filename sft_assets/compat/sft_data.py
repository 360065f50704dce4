"""`compat sft-data`: chat to FREQSFT1 under the `freqformer` template."""

import argparse
import shutil
from functools import partial
from pathlib import Path

import numpy as np

from sft_assets.compat.output_files import move_into_place, report_rows
from sft_assets.compat.rows_read import RowsRead, all_candidates, are_written
from sft_assets.compat.script import (
    as_auto_tokenizer,
    inputs_of,
    local_workers,
    plan_of,
    selection_of,
    source_at,
    working_store,
    write_checked,
)
from sft_assets.core.errors import UserError
from sft_assets.formats import freqsft
from sft_assets.mixing.listed_order import ListedOrder
from sft_assets.mixing.mix_inputs import MixInputs
from sft_assets.mixing.plan import Plan
from sft_assets.recipe.selection import Selection
from sft_assets.stages.freeze import save_tokenizer
from sft_assets.store.store import Store
from sft_assets.tokenizer.loading import load_tokenizer
from sft_assets.views import console
from sft_assets.workers.workers import Workers

# The script skips these too. Any other row that we reject still takes its draw, as it does there.
_SKIPPED_BY_SCRIPT = ["no_answer", "single_message", "unknown_shape", "invalid_json"]


def parse(arguments: list[str]) -> argparse.Namespace:
    parser = argparse.ArgumentParser("sft-assets compat sft-data", description="Chat to FREQSFT1.")
    parser.add_argument("--dataset", required=True, help="a Hub name, a folder or a file")
    parser.add_argument("--subset", help="the dataset's config")
    parser.add_argument("--tokenizer", default="freqformer/tokenizer")
    parser.add_argument("--out", type=Path, required=True, help="the folder for train.bin and val.bin")
    parser.add_argument("--max_seq_len", type=int, default=4096)
    parser.add_argument("--max_samples", type=int, default=0, help="0 for all")
    parser.add_argument("--split", default="train")
    parser.add_argument("--val_ratio", type=float, default=0.02)
    parser.add_argument("--streaming", action="store_true", help="accepted: reading always streams")
    parser.add_argument("--append", action="store_true", help="add to the files that are there")
    parser.add_argument("--num_proc", type=int, default=0, help="0 for all the CPUs")
    return parser.parse_args(arguments)


def main(arguments: list[str]) -> None:
    flags = parse(arguments)
    with working_store(flags.out) as store, store.writing(), local_workers(flags.num_proc) as workers:
        inputs, candidates, kept = _read_enough(flags, store, workers)
        # One draw for each row that the script keeps, in the order read.
        held_out = np.random.default_rng(42).random(len(kept)) < flags.val_ratio
        written = are_written(kept, candidates)
        order = ListedOrder(candidates, kept[written & ~held_out], kept[written & held_out])
        _write(flags, plan_of(order.make_plan, inputs, store), workers)


def _read_enough(flags: argparse.Namespace, store: Store, workers: Workers) -> tuple[MixInputs, np.ndarray, np.ndarray]:
    """Returns the inputs, their candidates, and the rows that the script keeps, as `RowsRead` numbers them."""
    limit = most = flags.max_samples or None
    while True:
        selection = _selection(flags, limit)
        tokenizer = load_tokenizer(selection.tokenizer, spell_markers=True)  # as the script does
        save_tokenizer(tokenizer, store)
        inputs = inputs_of(selection.targets["data"], tokenizer.info, store, workers)
        (source,) = inputs.sources
        if not source.kind.has_mask:
            raise UserError(f"{flags.dataset} is {source.shape.description}, not chat.")
        candidates = all_candidates(inputs)
        rows = RowsRead.of(candidates, inputs.catalog)
        kept = rows.candidate[~np.isin(rows.reason, _SKIPPED_BY_SCRIPT)][:most]
        if limit is None or len(kept) == most or source.tally.read < limit:
            return inputs, candidates, kept
        limit *= 2  # skipped rows don't count toward --max_samples


def _selection(flags: argparse.Namespace, limit: int | None) -> Selection:
    dataset = {
        "sources": "data",
        "outputs": "freqsft",
        "max_length": flags.max_seq_len,
        "overlong": "truncate",
    }
    return selection_of(
        tokenizer=as_auto_tokenizer(flags.tokenizer) | {"chat_template": "freqformer"},
        sources={"data": source_at(flags.dataset, flags.split, flags.subset) | {"limit": limit}},
        datasets={"data": dataset},
    )


def _write(flags: argparse.Namespace, plan: Plan, workers: Workers) -> None:
    folder = write_checked("FREQSFT1", plan, "freqsft", partial(freqsft.Writer, shards=None), workers)
    splits = ["train", "val"] if flags.val_ratio > 0 else ["train"]
    for split in splits:
        if split not in plan.record.splits:
            freqsft.create(folder, split, freqsft.header_for(plan.record.rules, 0))
        if flags.append and freqsft.paths(flags.out, split)[0].exists():
            _prepend(flags.out, folder, split)
    move_into_place({path: flags.out / path.name for split in splits for path in freqsft.paths(folder, split)})
    report_rows(plan, flags.out / "rejected.parquet")
    for split in splits:
        console.say(f"{flags.out / split}.bin: {len(freqsft.Reader(flags.out, split, None)):,} examples")
    if len(splits) == 1 and not flags.append and (flags.out / "val.bin").exists():
        console.show_warning(f"{flags.out / 'val.bin'} is from an earlier run, and may hold rows of this one.")


def _prepend(earlier: Path, folder: Path, stem: str) -> None:
    """Puts the rows of the pair in `earlier` before those of the pair in `folder`."""
    old, new = freqsft.Reader(earlier, stem, None).header, freqsft.Reader(folder, stem, None).header
    if old[1:] != new[1:]:
        raise UserError(
            f"Can't append to {freqsft.paths(earlier, stem)[0]}: its row length, vocabulary and pad id are {old[1:]}, "
            f"and those of the new rows {new[1:]}."
        )
    freqsft.create(folder, "joined", new._replace(examples=old.examples + new.examples))
    for joined, first, second in zip(
        freqsft.paths(folder, "joined"), freqsft.paths(earlier, stem), freqsft.paths(folder, stem), strict=True
    ):
        with joined.open("ab") as target:
            for path in (first, second):
                with path.open("rb") as source:
                    source.seek(freqsft.HEADER_BYTES)
                    shutil.copyfileobj(source, target, 1 << 24)
        joined.replace(second)
