"""The time and memory of `trace`, `search` and `diff`, each as a whole process."""

import shutil
import sys
from pathlib import Path
from statistics import median
from typing import Any

import numpy as np
from msgspec.structs import replace

from benchmarks.bench import Bench
from benchmarks.measure import measure
from benchmarks.planning import SOURCES, make_shards, mix_of
from sft_assets.core.ragged import in_blocks
from sft_assets.pipeline.pins import Pins
from sft_assets.published.manifest import read_manifest
from sft_assets.published.row_table import ROW_TABLE
from sft_assets.questions.published_folder import open_published
from sft_assets.recipe.model import Recipe
from sft_assets.recipe.selection import select_all
from sft_assets.shards.stored import stored_index
from sft_assets.shards.tally import add_tallies
from sft_assets.stages.builds import build_folder
from sft_assets.stages.curating.curate_keys import PinnedBenchmarks
from sft_assets.stages.mix import mix, save_plan
from sft_assets.stages.publish import publish
from sft_assets.stages.tokenize import Tokenized
from sft_assets.stages.write import write
from sft_assets.store.store import Store
from sft_assets.tokenizer.frozen import FrozenTokenizer
from sft_assets.tokenizer.reference import Reference
from sft_assets.tokenizer.token_bytes import token_bytes
from sft_assets.workers.workers import Workers

_RARE, _COMMON = "a phrase that no row has", "the"


def questions(bench: Bench) -> None:
    """Two builds of ten million short rows. In the second every row has another position, and other tokens."""
    rows = int(10e6 * bench.scale)
    settings = mix_of(make_shards(bench, rows))
    shutil.copytree(bench.tokenizer, Store.at(str(bench.root)).root.tokenizer)
    old, new = _publish(bench, settings, first_file=0), _publish(bench, settings | {"eos": False}, first_file=1)
    manifest = read_manifest(old)
    read = sum(account.read for account in manifest.sources.values())
    bench.conclude(f"The row table of {read:,} rows: {manifest.files[ROW_TABLE].size / read:.1f} bytes a row.")

    with open_published(old) as dataset:
        assert dataset.rows is not None
        for title, fate in (("a written row", 0), ("a rejected row", 2)):
            last = dataset.rows[np.flatnonzero(dataset.rows["fate"] == fate)[-1]]
            _time(bench, f"trace, {title}", ["trace", old, ":".join([*dataset.files[last["file"]], str(last["row"])])])
    _time(bench, "diff, no row changed", ["diff", old, old])
    _time(bench, "diff, every row changed", ["diff", old, new])
    _time(bench, "search, short rows", ["search", old, _RARE], _text_bytes(old))


def search(bench: Bench) -> None:
    """A literal in documents, in the quickest format and in the most used."""
    data = bench.text(1000)
    bench.ours("Text to search", data, bench.recipe(data, {"outputs": ["megatron", "parquet"]}))
    folder = shutil.copytree(bench.root / "datasets" / "d", bench.root / "copy", copy_function=_link)
    size = _text_bytes(folder)
    for format in ("megatron", "parquet"):
        for title, words in (
            ("no hit", [_RARE]),
            ("hits in most rows", [_COMMON]),
            ("--regex", ["--regex", r"\d{9}x"]),
        ):
            _time(bench, f"search, {format}, {title}", ["search", folder, *words], size)
        shutil.rmtree(folder / format)


def _link(source: str, target: str) -> None:
    Path(target).hardlink_to(source)


def _publish(bench: Bench, settings: dict[str, Any], first_file: int) -> Path:
    """Builds a dataset from the stored shards. Its sources' paths are to a stand-in, which is only pinned."""
    (stand_in := bench.folder / "stand-in.jsonl").write_text('{"text": "a"}\n')
    sections: dict[str, Any] = {
        "root": str(bench.root),
        "tokenizer": {"name": str(bench.tokenizer)},
        "sources": {key: {"path": str(stand_in)} for key in SOURCES},
        "datasets": {"d": {"sources": list(SOURCES), "outputs": "megatron", **settings}},
    }
    target, store = select_all(Recipe(**sections)).targets["d"], Store.at(str(bench.root))
    indexes = {key: index for key in SOURCES if (index := stored_index(key, store))}
    files = indexes["web"].files[first_file:]
    tally = add_tallies(file.tally for file in files)
    indexes["web"] = replace(indexes["web"], files=files, tally=tally, fingerprint=f"from-{first_file}")
    with Workers.of("local", "auto") as workers:
        plan = mix(target, Tokenized(FrozenTokenizer.load(bench.tokenizer).info, indexes, {}), store, workers)
        save_plan(plan, store)
        outputs = [write(target, plan, "megatron", store, workers)]
        pinned = Pins(store).of(target.partitions.values())
        return build_folder(publish(target, outputs, pinned, PinnedBenchmarks({}, {}), store, workers), store.root)


def _text_bytes(folder: Path) -> int:
    """Returns the size of the text that a dataset's `megatron` files spell, without its special tokens."""
    tokenizer = FrozenTokenizer.load(folder / "tokenizer")
    reference = Reference.for_decoding(tokenizer.definition)
    sizes = np.array(list(map(len, token_bytes(reference, tokenizer.info.vocab_size).within)))
    sizes[list(reference.special_ids.values())] = 0
    arrays = [np.memmap(path, np.int32, "r") for path in folder.glob("megatron/*.bin")]
    return sum(int(sizes[ids[block]].sum()) for ids in arrays for block in in_blocks(len(ids)))


def _time(bench: Bench, title: str, words: list[object], text_bytes: int = 0) -> None:
    runs = [measure([sys.executable, "-m", "sft_assets", *words]) for _ in range(bench.runs)]
    seconds, cpu = median(run.seconds for run in runs), median(run.cpu_seconds for run in runs)
    megabytes = text_bytes / 1e6
    rate = f" {megabytes:,.0f} MB: {megabytes / seconds:.0f} MB/s, {megabytes / cpu:.0f} a CPU second."
    peak = max(run.peak_bytes for run in runs) / 1e9
    bench.conclude(f"{title}: {seconds:.1f} s, {cpu:.1f} CPU s, {peak:.2f} GB at the peak.{rate if text_bytes else ''}")


QUESTION_CASES = (questions, search)
