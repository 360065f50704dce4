"""`compat preprocess-megatron`: columns of text to Megatron pairs, on one process or under `torchrun`."""

import argparse
import os
import re
import secrets
import shutil
import signal
import sys
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
from msgspec import structs

from sft_assets.compat.megatron_tokenizers import TYPES, tokenizer_section
from sft_assets.compat.output_files import move_into_place, report_rows
from sft_assets.compat.ranks import Ranks
from sft_assets.compat.rows_read import RowsRead, all_candidates, are_written
from sft_assets.compat.script import (
    frozen_into,
    inputs_of,
    local_workers,
    plan_of,
    selection_of,
    source_at,
    working_store,
    write_checked,
)
from sft_assets.compat.tntidx import LegacyWriter
from sft_assets.core.errors import UserError
from sft_assets.formats import megatron
from sft_assets.mixing.listed_order import ListedOrder
from sft_assets.mixing.mix_inputs import MixInputs
from sft_assets.mixing.plan import Plan
from sft_assets.recipe.selection import Selection
from sft_assets.recipe.tokenizer import TokenizerSpec
from sft_assets.store.store import Store
from sft_assets.tokenizer.loading import load_tokenizer
from sft_assets.tokenizer.reference import Reference
from sft_assets.views import console
from sft_assets.workers.executor import InProcess
from sft_assets.workers.progress import Progress
from sft_assets.workers.workers import Workers


def parse(arguments: list[str]) -> argparse.Namespace:
    parser = argparse.ArgumentParser("sft-assets compat preprocess-megatron", description="Text to Megatron pairs.")
    add = parser.add_argument
    add("--input", required=True, help="a Hub name, a folder or a file")
    add("--split", default="train")
    add("--columns", nargs="+", default=["text"], help="each gets a pair of its own")
    add("--count", type=int, help="take this many rows, after any shuffle")
    add("--shuffle", action="store_true")
    add("--seed", type=int)
    add("--split-sentences", action="store_true")
    add("--keep-newlines", action="store_true", help="sentences keep the white space after them")
    add("--tokenizer-type", required=True, choices=TYPES)
    add("--tokenizer-name-or-path")
    add("--vocab-file")
    add("--merge-file")
    add("--append-eod", action="store_true")
    add("--output-prefix", type=Path, required=True)
    add("--dataset-impl", default="mmap", choices=["lazy", "cached", "mmap"])
    add("--make-vocab-size-divisible-by", type=int, default=128)
    add("--pad-vocab-size-to", type=int)
    add("--torch-backend", default="gloo", choices=["gloo", "mpi"])
    add("--local_rank", type=int, help="accepted from torch.distributed.launch")
    add("--merge", default="parallel", choices=["parallel", "serial", "both"], help="who writes: every rank, or rank 0")
    add("--scratch", type=Path, help="a local folder for the working files")
    add("--log-interval", type=int, default=30, help="seconds between progress lines; 0 for none")
    flags = parser.parse_args(arguments)
    if flags.scratch and flags.merge != "parallel":
        parser.error("--scratch needs --merge parallel")
    if flags.make_vocab_size_divisible_by < 1 or (flags.count is not None and flags.count < 1):
        parser.error("--count and --make-vocab-size-divisible-by must be at least 1")
    flags.seed = secrets.randbits(62) if flags.seed is None else flags.seed  # one for all the columns
    return flags


def main(arguments: list[str]) -> None:
    flags = parse(arguments)
    ranks = int(os.environ.get("WORLD_SIZE", 1))
    # Every rank reads every shard, so a node's own disk serves only a job on one node.
    shared = flags.scratch if int(os.environ.get("LOCAL_WORLD_SIZE", ranks)) == ranks else None
    if flags.scratch and not shared:
        console.show_warning("--scratch is not used across several nodes: the working files go beside the output.")
    with working_store(shared or flags.output_prefix.parent, flags.output_prefix.name) as store:
        progress = partial(console.progress, seconds_between_lines=flags.log_interval or float("inf"))
        if ranks == 1:
            with local_workers(progress=progress) as workers:
                _run(flags, store, workers)
        else:
            _run_on_ranks(flags, store, progress)


def _run_on_ranks(flags: argparse.Namespace, store: Store, progress: Progress) -> None:
    """Runs the job from rank 0. Whichever rank fails, all do, and any that is left removes the working files."""

    def stop(*_: object) -> None:
        shutil.rmtree(store.root.path, ignore_errors=True)  # here too, as the signal may cut the removal below short
        sys.exit(128 + signal.SIGTERM)

    signal.signal(signal.SIGTERM, stop)  # how torchrun stops the survivors
    ranks, succeeded = Ranks(flags.torch_backend), False
    try:
        if ranks.rank == 0:
            _run(flags, store, Workers(ranks, progress))
            succeeded = True
        elif not ranks.serve():
            sys.exit(1)
    except UserError as error:  # said before the others exit, and torchrun ends this rank
        console.show_error(str(error))
        sys.exit(1)
    finally:
        shutil.rmtree(store.root.path, ignore_errors=True)
        if ranks.rank == 0:
            with suppress(UserError):
                ranks.dismiss(succeeded)
        ranks.close()


def _run(flags: argparse.Namespace, store: Store, workers: Workers) -> None:
    with store.writing():
        selection = _selection(flags, store.root.path)
        tokenizer = frozen_into(store, selection.tokenizer).info
        if os.environ.get("HF_DATASETS_OFFLINE") != "0":
            _forbid_downloads(flags.input)
        moves: dict[Path, Path] = {}
        plans = {}
        for target, column in zip(selection.targets.values(), flags.columns, strict=True):
            inputs = inputs_of(target, tokenizer, store, workers)
            inputs = replace(
                inputs, rules=structs.replace(inputs.rules, vocab_size=_padded(tokenizer.vocab_size, flags))
            )
            prefix = f"{flags.output_prefix}_{column}_{'sentence' if flags.split_sentences else 'document'}"
            plans[prefix] = plan_of(_order(flags, inputs).make_plan, inputs, store)
            moves |= _write(flags, plans[prefix], prefix, workers)
        move_into_place(moves)
        for prefix, plan in plans.items():
            report_rows(plan, Path(f"{prefix}.rejected.parquet"))
            console.say(f"{prefix}.bin: {plan.record.splits['train'].tokens:,} tokens")


def _order(flags: argparse.Namespace, inputs: MixInputs) -> ListedOrder:
    """Shuffles all the rows, empty ones too, and then takes the count."""
    candidates = all_candidates(inputs)
    rows = RowsRead.of(candidates, inputs.catalog).candidate
    if flags.shuffle:
        np.random.default_rng(flags.seed).shuffle(rows)
    rows = rows[: flags.count]
    return ListedOrder(candidates, rows[are_written(rows, candidates)], rows[:0])


def _selection(flags: argparse.Namespace, work: Path) -> Selection:
    from_hub = flags.tokenizer_type == "PretrainedFromHF"
    source = source_at(flags.input, flags.split) | {
        "dialect": "text",
        "limit": None if flags.shuffle else flags.count,
        "split_sentences": flags.split_sentences,
        "keep_newlines": flags.keep_newlines,
        "post_process": from_hub,
        "keep_empty": from_hub and not flags.split_sentences and _adds_tokens(flags),
        "special_tokens_in_text": "parse" if from_hub else "text",
    }
    names = [re.sub(r"[^\w-]", "_", column, flags=re.ASCII) for column in flags.columns]
    return selection_of(
        tokenizer=tokenizer_section(flags, work / "vocabulary"),
        sources={name: source | {"column": column} for name, column in zip(names, flags.columns, strict=True)},
        datasets={name: {"sources": name, "outputs": "megatron", "eos": flags.append_eod} for name in names},
    )


def _adds_tokens(flags: argparse.Namespace) -> bool:
    """Returns whether the tokenizer adds tokens of its own, which makes even an empty text a document."""
    tokenizer = load_tokenizer(TokenizerSpec(**tokenizer_section(flags, Path())))
    return any(map(len, Reference(tokenizer.definition).surroundings))


def _forbid_downloads(name: str) -> None:
    if not Path(name).exists():
        from huggingface_hub import constants

        constants.HF_HUB_OFFLINE = True
        console.say("Reading from the Hub's cache only. To download, set HF_DATASETS_OFFLINE=0.", "dim", console.err)


def _padded(size: int, flags: argparse.Namespace) -> int:
    """Returns the vocabulary's size with its padding, which decides whether the ids fit uint16."""
    if flags.pad_vocab_size_to is not None and flags.pad_vocab_size_to < size:
        raise UserError(f"--pad-vocab-size-to {flags.pad_vocab_size_to} is below the vocabulary's {size:,}.")
    return int(flags.pad_vocab_size_to or size + -size % flags.make_vocab_size_divisible_by)


def _write(flags: argparse.Namespace, plan: Plan, prefix: str, workers: Workers) -> dict[Path, Path]:
    """Writes a pair, or with `--merge both` two, and returns where each file belongs."""
    writer = partial(megatron.Writer if flags.dataset_impl == "mmap" else LegacyWriter, shards=None)
    alone = replace(workers, executor=InProcess())
    workers_by_mark = {"parallel": {"": workers}, "serial": {"": alone}, "both": {".par": workers, "": alone}}
    moves: dict[Path, Path] = {}
    for mark, own in workers_by_mark[flags.merge].items():
        folder = write_checked(Path(prefix).name, plan, "megatron", writer, own)
        moves |= {folder / f"train.{suffix}": Path(f"{prefix}.{suffix}{mark}") for suffix in ("bin", "idx")}
    return moves
