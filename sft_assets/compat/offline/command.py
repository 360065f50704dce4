"""From the flags to the shards, through the pipeline's stages."""

import argparse
import os
import shutil
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from sft_assets.compat.offline import sampling
from sft_assets.compat.offline.arguments import handlers_for, parse
from sft_assets.compat.offline.config import DataConfig, DatasetConfig, SplitShares, load_config
from sft_assets.compat.offline.record_kind import Records, RecordWriter, common_schema
from sft_assets.compat.offline.tokenizer_changes import changed_tokenizer
from sft_assets.compat.output_files import leave_ledger
from sft_assets.compat.rows_read import RowsRead, all_candidates
from sft_assets.compat.script import local_workers, plan_of, source_at, tokenize_or_fail, working_store
from sft_assets.core.errors import UserError
from sft_assets.core.warnings import warnings_of
from sft_assets.formats.parquet_shards import split_folder
from sft_assets.mixing.listed_order import ListedOrder
from sft_assets.mixing.mix_inputs import MixInputs
from sft_assets.mixing.plan import Plan
from sft_assets.recipe.dataset import DatasetSpec
from sft_assets.recipe.partitions import Partition
from sft_assets.recipe.selection import Target
from sft_assets.recipe.source import SourceSpec
from sft_assets.shards.source_index import SourceIndex
from sft_assets.shards.tally import add_tallies
from sft_assets.sources.raw import Listing, RawSource, Shape
from sft_assets.sources.readers import read_first
from sft_assets.stages.freeze import save_tokenizer
from sft_assets.stages.pin import Pinned, PinnedSource, list_files
from sft_assets.stages.write import write_files
from sft_assets.store.atomic import new_folder
from sft_assets.store.root import require_replaceable
from sft_assets.store.store import Store
from sft_assets.tokenizer.frozen import RECORD, TokenizerInfo
from sft_assets.views import console
from sft_assets.workers.workers import Workers

# Nothing is detected, and nothing is put round a record.
_SHAPE = Shape("text", description="records", tokenized=True)


def main(arguments: list[str]) -> None:
    try:
        flags = parse(arguments)
        with working_store(Path(flags.output_dir)) as store, store.writing(), local_workers() as workers:
            _run(flags, store, workers)
    except UserError as error:
        with suppress(OSError), Path(os.environ.get("TERMINATION_LOG_FILE", "error.log")).open("a") as log:
            log.write(f"{error}\n")
        raise


def _run(flags: argparse.Namespace, store: Store, workers: Workers) -> None:
    out = Path(flags.output_dir)
    require_replaceable(out / "tokenizer", RECORD)
    config = load_config(flags.data_config_path) if flags.data_config_path else None
    template = config.dataprocessor.template if config else None
    tokenizer, max_length = changed_tokenizer(flags, template or flags.chat_template)
    save_tokenizer(tokenizer, store)
    config = config or _config_of(flags, store, min(flags.max_seq_length, max_length))

    pinned = [
        _pin(dataset.name or f"datasets[{number}]", dataset, Records(dataset.steps, max_length), store)
        for number, dataset in enumerate(config.datasets)
    ]
    sources = [_tokenize(source, tokenizer.info, store, workers) for source in pinned]
    target = Target("data", DatasetSpec.model_validate({"sources": "*", "outputs": "parquet"}), partitions={})
    inputs = MixInputs.of(target, sources, tokenizer.info, store.root)
    inputs = replace(inputs, kinds=[source.kind for source in pinned])
    plan = plan_of(_order(config, inputs).make_plan, inputs, store)

    _write(plan, flags.num_dataset_shards, out, store, workers)
    with new_folder(out / "tokenizer", store.root.scratch, synced=True) as folder:
        tokenizer.save(folder)
    if leave_ledger(plan, out / "rejected.parquet"):
        rejected = add_tallies(source.tally for source in sources).rejected
        counts = ", ".join(f"{count:,} {reason}" for reason, count in rejected.items())
        console.show_warning(f"Rows were left out ({counts}). They are in {out / 'rejected.parquet'}.")


def _config_of(flags: argparse.Namespace, store: Store, max_length: int) -> DataConfig:
    """Returns the data config that the flags stand for."""
    tokenized = _is_tokenized(flags.training_data_path, store)
    handlers = handlers_for(flags, tokenized, max_length)
    datasets = [DatasetConfig(name="training_data", data_paths=[flags.training_data_path], data_handlers=handlers)]
    if path := flags.validation_data_path:
        if tokenized and not _is_tokenized(path, store):
            raise UserError("The training data is tokenized, so the validation data must be too.")
        datasets.append(
            DatasetConfig(
                name="validation_data", data_paths=[path], data_handlers=handlers, split=SplitShares(validation=1)
            )
        )
    return DataConfig(datasets=datasets)


def _is_tokenized(path: str, store: Store) -> bool:
    partition = _partition(path, None)
    file = list_files(partition, None, store, read=False).files[0]
    rows = [
        row
        for unit in read_first(file, _by_line(partition.spec), None, 1)
        for row in unit.items
        if isinstance(row, dict)
    ]
    return bool(rows) and {"input_ids", "labels"} <= rows[0].keys()


def _partition(path: str, builder: str | None, split: str = "train") -> Partition:
    is_files = "*" in path or bool(Path(path).suffix and not Path(path).is_dir())
    if (is_files or Path(path).is_file()) and split not in ("train", "all"):
        raise UserError(f"`dataset_split_name` is `{split}`, but files such as {path} have only the split `train`.")
    place = {"path": str(Path(path).absolute())} if is_files else source_at(path, "*" if split == "all" else split)
    return Partition(path, SourceSpec.model_validate({**place, "format": builder}))


def _by_line(spec: SourceSpec) -> SourceSpec:
    """Returns a source that reads text as `datasets` does: by line, unless its card says otherwise."""
    return spec.model_copy(update={"documents": "line"})


def _pin(name: str, dataset: DatasetConfig, kind: Records, store: Store) -> PinnedSource:
    """Returns the files of all the dataset's paths as one source. They differ only in where they are."""
    split = dataset.dataset_split_name or "train"
    partitions = [_partition(path, dataset.builder, split) for path in dataset.data_paths]
    listings = [list_files(partition, None, store, read=False) for partition in partitions]
    files = [file for listing in listings for file in listing.files]
    findings = [finding for listing in listings for finding in listing.findings]
    raw = RawSource(name, "", Listing(files, findings=findings), _SHAPE)
    return PinnedSource(raw, _by_line(partitions[0].spec), kind)


def _tokenize(source: PinnedSource, tokenizer: TokenizerInfo, store: Store, workers: Workers) -> SourceIndex:
    """Runs one dataset's handlers. Each dataset goes by itself, since two may have one name."""
    (index,) = tokenize_or_fail(Pinned({source.raw.key: source}, {}), tokenizer, store, workers)
    if not index.tally.examples:
        drop = min(index.tally.first_rejections.values(), key=lambda drop: (drop.file, drop.row))
        raise UserError(f"{index.key} has no rows that can be used; {drop.file}, row {drop.row}: {drop.detail}.")
    for warning in warnings_of(index.key, index.findings):
        console.show_warning(warning.message)
    return index


def _order(config: DataConfig, inputs: MixInputs) -> ListedOrder:
    """Splits each dataset and interleaves them, as the script does."""
    candidates = all_candidates(inputs)
    rows = RowsRead.of(candidates, inputs.catalog)
    train, weights, validation = [], [], []
    for number, dataset in enumerate(config.datasets):
        own_train, own_validation = sampling.split_rows(
            rows.candidate[rows.source == number], dataset.split, config.dataprocessor
        )
        if len(own_train):
            train.append(own_train)
            weights.append(dataset.sampling or 0)
        validation.append(own_validation)
    if not train:
        raise UserError("No dataset has training rows. Check each `split`.")
    return ListedOrder(
        candidates, sampling.interleave(train, weights, config.dataprocessor), np.concatenate(validation)
    )


def _write(plan: Plan, shards: int, out: Path, store: Store, workers: Workers) -> None:
    written = plan.folder / "parquet"
    write_files(
        "Parquet", plan, partial(RecordWriter, shards=shards, schema=common_schema(plan.catalog)), written, workers
    )
    for split in ("train", "val"):
        target = split_folder(out, split)
        if split not in plan.record.splits:
            shutil.rmtree(target, ignore_errors=True)
            continue
        with new_folder(target, store.root.scratch, synced=True) as folder:
            split_folder(written, split).replace(folder)
        console.say(f"{target}: {plan.record.splits[split].examples:,} rows")
