"""Preference pairs beside `DPOTrainer`'s own preparation, which `python -m benchmarks.preference ARGS` runs."""

import shutil
import sys
from collections.abc import Iterator
from itertools import pairwise
from pathlib import Path
from typing import TYPE_CHECKING

import pyarrow.parquet as pq

from benchmarks.peers import CORES

if TYPE_CHECKING:  # the peer's time includes none of our imports
    from benchmarks.bench import Bench
    from benchmarks.corpus import Rows

_COLUMNS = ["prompt_ids", "chosen_ids", "rejected_ids"]


def preference(bench: "Bench") -> None:
    """200 MB of pairs to Parquet, under OLMo-2's template. TRL gets the start of the same file."""
    from benchmarks.bench import Result
    from benchmarks.measure import measure

    data, part = (bench.data("pairs", size, lambda: _pairs(bench.prose())) for size in (200, 30))
    recipe, out = bench.recipe(data, {"outputs": "parquet", "shuffle": False}), bench.folder / "peer" / "out"
    for _ in range(bench.runs):
        ours = bench.ours("Pairs to Parquet: **sft-assets**", data, recipe)
        shutil.rmtree(out.parent, ignore_errors=True)
        out.parent.mkdir()
        theirs = bench.results.setdefault("TRL's DPO preparation, on a slice", Result(part))
        theirs.runs.append(measure([sys.executable, "-m", __name__, bench.tokenizer, part.path, out]))
    _require_same_ids(bench.root / "datasets/d/parquet", out)
    bench.conclude(f"Pairs: {ours.rate / theirs.rate:.1f} times TRL's rate.")


def _pairs(texts: Iterator[str]) -> "Rows":
    """Yields pairs of about 3.5 kB in TRL's shape: a chat's turns, with its own last answer and the next chat's."""
    from benchmarks.corpus import chats

    for own, following in pairwise(row["messages"] for row in chats(texts, agentic=False)):
        if own[-1] != following[-1]:
            yield {"prompt": own[:-1], "chosen": own[-1:], "rejected": following[-1:]}


def _require_same_ids(folder: Path, theirs: Path) -> None:
    """Compares all of the slice. Nothing follows the last end token in this template, so TRL's ids are right."""
    expected = pq.read_table(theirs, columns=_COLUMNS)
    files = sorted(path for path in folder.rglob("*.parquet") if "train" in str(path.relative_to(folder)))
    own = pq.ParquetDataset(files).read(_COLUMNS).slice(0, len(expected))
    if not len(expected) or not own.cast(expected.schema).equals(expected):
        raise SystemExit("TRL and sft-assets wrote different tokens.")


def _trl_dpo(tokenizer: str, file: str, out: str) -> None:
    from datasets import Dataset
    from transformers import AutoTokenizer, LlamaConfig, LlamaForCausalLM
    from trl import DPOConfig, DPOTrainer

    data = Dataset.from_json(file, cache_dir=f"{out}.cache")
    own = AutoTokenizer.from_pretrained(tokenizer)
    size = LlamaConfig(
        vocab_size=len(own), hidden_size=8, intermediate_size=8, num_hidden_layers=1, num_attention_heads=1
    )
    config = DPOConfig(f"{out}.run", max_length=None, dataset_num_proc=CORES, use_cpu=True, bf16=False, report_to=[])
    trainer = DPOTrainer(
        LlamaForCausalLM(size), LlamaForCausalLM(size), config, train_dataset=data, processing_class=own
    )
    trainer.train_dataset.select_columns(_COLUMNS).to_parquet(out)


if __name__ == "__main__":
    _trl_dpo(*sys.argv[1:])
