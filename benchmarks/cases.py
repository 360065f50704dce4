"""The comparisons. Each checks that the tools wrote the same tokens."""

import gzip
import importlib.util
import json
import shutil
import sys
import time
from dataclasses import replace
from itertools import count
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.json
import pyarrow.parquet as pq

from benchmarks import corpus
from benchmarks.bench import Bench, Data
from benchmarks.measure import measure
from benchmarks.peers import CORES, ROW_LENGTH
from sft_assets import open_dataset
from sft_assets.pipeline.freeze import freeze_tokenizer
from sft_assets.pipeline.mix import mix_dataset
from sft_assets.pipeline.pin import pin_source
from sft_assets.pipeline.project import Project
from sft_assets.pipeline.tokenize import tokenize_sources
from sft_assets.recipe.load import load_recipe
from sft_assets.recipe.model import TokenizerSpec

TEXT = {"outputs": "megatron", "shuffle": False}
OLMO_EOS = 100257


def _require(same: bool, peer: str) -> None:
    if not same:
        raise SystemExit(f"{peer} and sft-assets wrote different tokens.")


def _package(name: str) -> Path:
    spec = importlib.util.find_spec(name)
    assert spec and spec.submodule_search_locations
    return Path(spec.submodule_search_locations[0])


def text(bench: Bench) -> None:
    data, part = bench.text(1000), bench.text(60)
    ours = bench.ours("Text to MMIDIDX: **sft-assets**", data, bench.recipe(data, TEXT))
    ids = np.memmap(bench.root / "datasets/d/megatron/train.bin", "<i4", "r")

    bare, out = bench.peer("gigatoken alone", data, "gigatoken", bench.tokenizer, data.path)
    _require(np.array_equal(np.memmap(out, "<u4", "r"), ids[ids != OLMO_EOS]), "gigatoken")

    lines, folder = part.path.read_bytes().splitlines(keepends=True), bench.folder / "by-core"
    folder.mkdir(exist_ok=True)
    for core in range(CORES):
        (folder / f"{core:03d}.jsonl").write_bytes(
            b"".join(lines[core * len(lines) // CORES : (core + 1) * len(lines) // CORES])
        )
    slow, out = bench.peer("datatrove, on a slice", part, "datatrove", bench.tokenizer, folder)
    theirs = np.concatenate([np.fromfile(path, "<i4") for path in sorted(out.glob("*.bin"))])
    _require(np.array_equal(theirs, ids[: len(theirs)]), "datatrove")
    bench.conclude(
        f"Text: {ours.rate / slow.rate:.1f} times datatrove's rate, in {bare.rate / ours.rate:.2f} times "
        "gigatoken's time."
    )


def chat(bench: Bench) -> None:
    data, part = (bench.data("chat", size, lambda: corpus.chats(bench.prose(), agentic=False)) for size in (500, 40))
    dataset = {"outputs": "freqsft", "max_length": ROW_LENGTH, "overlong": "truncate", "shuffle": False}
    template = {"chat_template": "freqformer"}
    ours = bench.ours("Chat to FREQSFT1 at 2048: **sft-assets**", data, bench.recipe(data, dataset, template))
    slow, out = bench.peer("transformers loop, on a slice", part, "transformers_loop", bench.tokenizer, part.path)
    for theirs, name in ((out, "train.bin"), (Path(f"{out}.mask"), "train.mask.bin")):
        own = np.memmap(bench.root / "datasets/d/freqsft" / name, np.uint8, "r", 48, theirs.stat().st_size)
        _require(np.array_equal(np.fromfile(theirs, np.uint8), own), "The loop")

    seeds = count()
    changed = {"outputs": "freqsft", "max_length": 1024, "repeat": {"s": 0.9}, "validation": 0.02}
    again = bench.ours(
        "The same, a new `max_length` and mix",
        data,
        bench.folder / "recipe.yaml",
        lambda: bench.recipe(data, changed | {"seed": next(seeds)}, template),
    )
    idle = bench.ours("The same, nothing changed", data, bench.folder / "recipe.yaml", lambda: None)
    bench.peer("Dagster alone, one empty asset", data, "dagster_start", bench.tokenizer, data.path)
    bench.conclude(
        f"Chat: {ours.rate / slow.rate:.1f} times the loop's rate. A new mix takes "
        f"{ours.rate / again.rate:.2f} of the first build's time, and no change {idle.measure.seconds:.1f} s."
    )


def agentic(bench: Bench) -> None:
    data, part = (bench.data("agentic", size, lambda: corpus.chats(bench.prose(), agentic=True)) for size in (500, 30))
    template = _package("trl") / "chat_templates" / "qwen3.jinja"
    tokenizer = bench.frozen("olmo-qwen3", TokenizerSpec(name=str(bench.tokenizer), chat_template=str(template)))
    recipe = bench.recipe(data, {"outputs": "parquet", "shuffle": False}, {"name": str(tokenizer)})
    ours = bench.ours("Tools and reasoning to Parquet, Qwen3's template: **sft-assets**", data, recipe)
    slow, out = bench.peer("TRL, on a slice", part, "trl", tokenizer, part.path)
    # TRL's twin of the template adds an empty think block to the other answers, so only these rows can agree.
    single = [
        number
        for number, line in enumerate(part.path.read_bytes().splitlines())
        if len(json.loads(line)["messages"]) == 2
    ]
    theirs, own = pq.read_table(out)["input_ids"], open_dataset(bench.root / "datasets/d")
    _require(bool(single) and all(own[number].input_ids.tolist() == theirs[number].as_py() for number in single), "TRL")
    bench.conclude(f"Tools and reasoning: {ours.rate / slow.rate:.1f} times TRL's rate.")


def scaling(bench: Bench) -> None:
    small, large = bench.text(500), bench.text(5000)
    first = bench.ours("Text, 500 MB in one file", small, bench.recipe(small, TEXT))
    second = bench.ours("Text, 5 GB in one file (one run)", large, bench.recipe(large, TEXT), runs=1)
    bench.clear()
    large.path.with_suffix(".distinct").unlink()
    large.path.unlink()
    bench.conclude(f"Ten times the text takes {second.measure.seconds / first.measure.seconds:.1f} times as long.")


def workers(bench: Bench) -> None:
    chats = bench.data("chat", 500, lambda: corpus.chats(bench.prose(), agentic=False))
    for name, data in (("text", bench.text(1000)), ("chat", chats)):
        seconds = []
        for number in (1, 2):
            bench.clear()
            with Project(load_recipe(bench.recipe(data, TEXT, workers=number))) as project:
                freeze_tokenizer(project)
                pin_source(project, "s")
                started = time.perf_counter()
                tokenize_sources(project, ["s"])
                seconds.append(time.perf_counter() - started)
        bench.conclude(
            f"Tokenizing {name}: {seconds[0]:.1f} s on one worker and {seconds[1]:.1f} s on two, "
            f"{seconds[0] / seconds[1]:.2f} times (one run)."
        )


def variety(bench: Bench) -> None:
    """Other tokenizers, languages and containers, one run each."""
    data = bench.text(200)
    chats = bench.data("chat", 200, lambda: corpus.chats(bench.prose(), agentic=False))
    source = bench.folder / "mistral-source"
    source.mkdir(exist_ok=True)
    shutil.copy(_package("mistral_common") / "data" / "tokenizer.model.v1", source / "tokenizer.model")
    (source / "tokenizer_config.json").write_text('{"tokenizer_class": "LlamaTokenizer", "legacy": false}')
    mistral = TokenizerSpec(name=str(source), chat_template=str(_package("trl") / "chat_templates" / "mistral.jinja"))
    for name, spec in (
        ("OLMo-2", TokenizerSpec(name=str(bench.tokenizer))),
        ("Mistral", mistral),
        ("SmolLM2", TokenizerSpec(name="HuggingFaceTB/SmolLM2-135M-Instruct")),
    ):
        tokenizer = {"name": str(bench.frozen(name, spec))}
        bench.ours(f"Text, {name}", data, bench.recipe(data, TEXT, tokenizer), runs=1)
        bench.ours(f"Chat, {name} with its own template", chats, bench.recipe(chats, TEXT, tokenizer), runs=1)
    for name, texts in (("Python code", corpus.python_sources), ("Chinese", corpus.made_chinese)):
        own = bench.data(name, 200, lambda: corpus.documents(texts()))  # noqa: B023
        bench.ours(f"{name}, OLMo-2", own, bench.recipe(own, TEXT), runs=1)

    stored = {
        kind: bench.folder / f"stored.{suffix}"
        for kind, suffix in (("gzip", "jsonl.gz"), ("zstd", "jsonl.zst"), ("Parquet", "parquet"))
    }
    stored["gzip"].write_bytes(gzip.compress(data.path.read_bytes(), 1))
    stored["zstd"].write_bytes(pa.compress(data.path.read_bytes(), "zstd", asbytes=True))
    pq.write_table(pyarrow.json.read_json(data.path), stored["Parquet"], row_group_size=2000)
    for kind, path in stored.items():
        own = replace(data, path=path)
        bench.ours(f"Text from {kind}, OLMo-2", own, bench.recipe(own, TEXT), runs=1)


def plan(bench: Bench) -> None:
    """Ten million short documents, planned whole and then packed."""
    rows = int(10_000_000 * bench.scale)
    path = bench.folder / "short.parquet"
    words = np.random.default_rng(0).integers(1, 9, rows)
    numbers = pa.array(np.arange(rows)).cast(pa.string())
    pq.write_table(
        pa.table({"text": pc.binary_join_element_wise(numbers, pc.binary_repeat(" tea", pa.array(words)), "")}),
        path,
        row_group_size=100_000,
    )
    bench.clear()
    for title, settings in (("shuffled and split", {"validation": 0.01}), ("packed", {"pack": True})):
        with Project(load_recipe(bench.recipe(Data(path, 0, 1), {"outputs": "megatron", **settings}))) as project:
            tokenize_sources(project, ["s"])
        code = "import sys; from benchmarks.cases import mix; mix(sys.argv[1])"
        result = measure(
            [sys.executable, "-c", code, bench.folder / "recipe.yaml"],
            1,
            lambda: shutil.rmtree(bench.root / "store/v1/work", ignore_errors=True),
        )
        size = sum(file.stat().st_size for file in bench.root.glob("store/*/work/**/*.npy"))
        bench.conclude(
            f"A plan of {rows:,} rows, {title}: {result.seconds:.1f} s, {size / rows:.0f} bytes a row on disk, "
            f"{result.peak_bytes / rows:.0f} at the peak in memory."
        )


def mix(recipe: str) -> None:
    mix_dataset(Project(load_recipe(recipe)), "d")


CASES = {case.__name__: case for case in (text, chat, agentic, scaling, workers, variety, plan)}
