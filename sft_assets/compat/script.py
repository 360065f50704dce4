"""What the scripts share: a recipe made from flags, a working folder, and the stages between the two."""

import dataclasses
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from sft_assets.core.errors import UserError
from sft_assets.mixing.mix_inputs import MixInputs
from sft_assets.mixing.plan import Plan
from sft_assets.pipeline.pins import Pins
from sft_assets.recipe.model import Recipe
from sft_assets.recipe.section import explain
from sft_assets.recipe.selection import Selection, Target, select_all
from sft_assets.recipe.tokenizer import TokenizerSpec
from sft_assets.shards.source_index import SourceIndex
from sft_assets.shards.stored import seals_of
from sft_assets.stages.freeze import freeze, save_tokenizer
from sft_assets.stages.mix import Planner, save_plan, write_plan
from sft_assets.stages.pin import Pinned, save_pins
from sft_assets.stages.read_back import read_files
from sft_assets.stages.tokenize import tokenize
from sft_assets.stages.write import MakeWriter, write_files
from sft_assets.store.store import Store
from sft_assets.tokenizer.frozen import FrozenTokenizer, TokenizerInfo
from sft_assets.views import console
from sft_assets.workers.executor import InProcess
from sft_assets.workers.progress import Progress
from sft_assets.workers.workers import Workers


def source_at(name: str, split: str = "train", config: str | None = None) -> dict[str, Any]:
    """Returns the source that `load_dataset(name, config, split=split)` reads. A single file works too."""
    if "[" in split:
        raise UserError(f"--split {split}: slices are not supported. Use the flag that limits the rows.")
    if Path(name).is_file():
        return {"path": name}
    is_folder = Path(name).is_dir() or name.startswith(("/", "."))
    return {"path" if is_folder else "hub": name, "split": split.split("+"), "config": config}


def as_auto_tokenizer(name: str) -> dict[str, Any]:
    return {"name": name, "reference": "transformers"}


def selection_of(**sections: Any) -> Selection:
    """Returns what a recipe with these sections asks for."""
    try:
        return select_all(Recipe(**sections).anchored_at(Path.cwd()))
    except ValidationError as error:
        raise UserError(explain(error, "flags")) from None


def local_workers(count: int | None = None, progress: Progress = console.progress) -> Workers:
    return Workers.of("local", count if count and count > 0 else "auto", progress)


@contextmanager
def working_store(beside: Path, name: str = "") -> Iterator[Store]:
    """Yields a store that is hidden among the outputs. A run that is killed leaves it, and the next resumes from it."""
    store = Store.at(str(beside / (f".sft-assets-{name}" if name else ".sft-assets")))
    console.show_log()
    try:
        yield store
    except UserError:
        shutil.rmtree(store.root.path, ignore_errors=True)
        raise
    shutil.rmtree(store.root.path, ignore_errors=True)


def frozen_into(store: Store, spec: TokenizerSpec) -> FrozenTokenizer:
    tokenizer = freeze(spec, store)
    save_tokenizer(tokenizer, store)
    return tokenizer


def tokenize_or_fail(pinned: Pinned, tokenizer: TokenizerInfo, store: Store, workers: Workers) -> list[SourceIndex]:
    """Returns the indexes of the sources. No check blocks them, as none blocks the scripts."""
    unchecked = {key: dataclasses.replace(source, checks=None) for key, source in pinned.sources.items()}
    tokens = tokenize(Pinned(unchecked, pinned.failures), tokenizer, store, workers)
    if tokens.failures:
        raise UserError("\n".join(tokens.failures.values()))
    sources = list(tokens.indexes.values())
    store.rot.require_sound(seals_of(sources, store))
    return sources


def inputs_of(target: Target, tokenizer: TokenizerInfo, store: Store, workers: Workers) -> MixInputs:
    """Pins and tokenizes a dataset's sources."""
    pinned = Pins(store).of(target.partitions.values())
    save_pins(pinned, store)
    return MixInputs.of(target, tokenize_or_fail(pinned, tokenizer, store, workers), tokenizer, store.root)


def plan_of(planner: Planner, inputs: MixInputs, store: Store) -> Plan:
    plan = write_plan(planner, inputs, uuid.uuid4().hex, store, Workers(InProcess()))
    save_plan(plan, store)
    return plan


def write_checked(name: str, plan: Plan, format: str, writer: MakeWriter, workers: Workers) -> Path:
    """Writes a plan, reads it back, and returns the folder of its files."""
    folder = plan.folder / uuid.uuid4().hex
    write_files(name, plan, writer, folder, workers)
    if problem := read_files(name, plan, format, folder, workers).problem:
        raise UserError(f"{name}: integrity failed: {problem}.")
    return folder
