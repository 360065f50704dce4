"""The comparisons. Each checks that the tools wrote the same tokens."""

import gzip
import importlib.util
import json
import shutil
from dataclasses import replace
from itertools import pairwise
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.json
import pyarrow.parquet as pq

from benchmarks import corpus
from benchmarks.bench import Bench, Data
from benchmarks.curation import CURATION_CASES
from benchmarks.peers import CORES
from benchmarks.planning import plan
from benchmarks.preference import preference
from benchmarks.questions import QUESTION_CASES
from benchmarks.templates import FREQSFT, TEMPLATE_CASES, require_rows_of_loop
from sft_assets import open_dataset
from sft_assets.formats.base import shard_bounds
from sft_assets.recipe.tokenizer import TokenizerSpec
from sft_assets.store.fingerprint import checksum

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
    lines, by_core = part.path.read_bytes().splitlines(keepends=True), bench.folder / "by-core"
    by_core.mkdir(exist_ok=True)
    for core, (start, stop) in enumerate(pairwise(shard_bounds(len(lines), CORES))):
        (by_core / f"{core:03d}.jsonl").write_bytes(b"".join(lines[start:stop]))

    def ids() -> np.ndarray:
        return np.memmap(bench.root / "datasets/d/megatron/train.bin", "<i4", "r")

    for _ in range(bench.runs):
        ours = bench.ours("Text to MMIDIDX: **sft-assets**", data, bench.recipe(data, TEXT))
        bare, out = bench.peer("gigatoken alone", data, "gigatoken", bench.tokenizer, data.path)
        _require(np.array_equal(np.memmap(out, "<u4", "r"), ids()[ids() != OLMO_EOS]), "gigatoken")
        slow, out = bench.peer("datatrove, on a slice", part, "datatrove", bench.tokenizer, by_core)
        theirs = np.concatenate([np.fromfile(path, "<i4") for path in sorted(out.glob("*.bin"))])
        _require(np.array_equal(theirs, ids()[: len(theirs)]), "datatrove")
    bench.conclude(
        f"Text: {ours.rate / slow.rate:.1f} times datatrove's rate, in {bare.rate / ours.rate:.2f} times "
        "gigatoken's time."
    )


def chat(bench: Bench) -> None:
    data, part = bench.chats(500), bench.chats(40)
    changed = {"outputs": "freqsft", "max_length": 1024, "repeat": {"s": 0.9}, "validation": 0.02}
    template = {"chat_template": "freqformer"}
    for _ in range(bench.runs):
        ours = bench.ours("Chat to FREQSFT1, `freqformer`: **sft-assets**", data, bench.recipe(data, FREQSFT, template))
        slow, out = bench.peer("transformers loop, on a slice", part, "transformers_loop", bench.tokenizer, part.path)
        require_rows_of_loop(bench, out)
        recipe = bench.recipe(data, changed, template)
        again = bench.ours("The same chat, a new `max_length` and mix", data, recipe, fresh=False)
        idle = bench.ours("The same chat, nothing changed", data, recipe, fresh=False)
        start = bench.peer("Dagster alone, one empty asset", data, "dagster_start", bench.tokenizer, data.path)[0]
    share = (again.seconds - start.seconds) / (ours.seconds - start.seconds)
    bench.conclude(
        f"Chat: {ours.rate / slow.rate:.1f} times the loop's rate. A new mix takes {share:.2f} of the first build's "
        f"time, Dagster's start taken from both, and no change {idle.seconds - start.seconds:+.1f} s on Dagster's."
    )


def agentic(bench: Bench) -> None:
    data, part = bench.chats(500, agentic=True), bench.chats(30, agentic=True)
    template = _package("trl") / "chat_templates" / "qwen3.jinja"
    tokenizer = bench.frozen("olmo-qwen3", TokenizerSpec(name=str(bench.tokenizer), chat_template=str(template)))
    recipe = bench.recipe(data, {"outputs": "parquet", "shuffle": False}, {"name": str(tokenizer)})
    for _ in range(bench.runs):
        ours = bench.ours("Tools and reasoning to Parquet, Qwen3's template: **sft-assets**", data, recipe)
        slow, out = bench.peer("TRL, on a slice", part, "trl", tokenizer, part.path)
    # TRL's twin of the template adds an empty think block to the other answers, so only these rows can agree.
    rows = map(json.loads, part.path.read_bytes().splitlines())
    single = [number for number, row in enumerate(rows) if len(row["messages"]) == 2]
    theirs, own = pq.read_table(out)["input_ids"], open_dataset(bench.root / "datasets/d")
    _require(bool(single) and all(own[number].input_ids.tolist() == theirs[number].as_py() for number in single), "TRL")
    bench.conclude(f"Tools and reasoning: {ours.rate / slow.rate:.1f} times TRL's rate.")


def tiny(bench: Bench) -> None:
    data = bench.data("tiny", 220, lambda: corpus.documents(corpus.phrases(bench.prose())))
    with data.path.open("rb") as lines:
        rows = sum(1 for _ in lines)
    _beside_baseline(bench, f"{rows / 1e6:.1f} million rows of six words", data)


def files(bench: Bench) -> None:
    data, folder = bench.text(120), bench.folder / "files"
    lines, count = data.path.read_bytes().splitlines(keepends=True), max(round(10_000 * bench.scale), 1)
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir()
    for number, (start, stop) in enumerate(pairwise(shard_bounds(len(lines), count))):
        (folder / f"{number:05d}.jsonl").write_bytes(b"".join(lines[start:stop]))
    _beside_baseline(bench, f"{count:,} small files", replace(data, path=folder))


def _beside_baseline(bench: Bench, title: str, data: Data) -> None:
    recipe, ids = bench.recipe(data, TEXT), bench.root / "datasets/d/megatron/train.bin"
    for _ in range(bench.runs):
        ours = bench.ours(f"{title}: **sft-assets**", data, recipe)
        written = checksum(ids)
        if earlier := bench.earlier("The baseline", data, recipe):
            _require(checksum(ids) == written, "The baseline")
    if earlier:
        bench.conclude(f"{title}: {ours.cpu_seconds / earlier.cpu_seconds:.2f} of the baseline's CPU time.")


def scaling(bench: Bench) -> None:
    small, large = bench.text(500), bench.text(5000)
    for _ in range(bench.runs):
        first = bench.ours("Text, 500 MB in one file", small, bench.recipe(small, TEXT))
        second = bench.ours("Text, 5 GB in one file", large, bench.recipe(large, TEXT))
    large.path.with_suffix(".distinct").unlink()
    large.path.unlink()
    bench.conclude(f"Ten times the text takes {second.seconds / first.seconds:.1f} times as long.")


def workers(bench: Bench) -> None:
    for name, data in (("Text", bench.text(1000)), ("Chat, OLMo-2's template", bench.chats(500))):
        for _ in range(bench.runs):
            one, two = (
                bench.ours(f"{name}, `workers: {n}`", data, bench.recipe(data, TEXT, workers=n)) for n in (1, 2)
            )
        bench.conclude(f"{name}: two workers are {one.seconds / two.seconds:.2f} times as fast as one.")


def variety(bench: Bench) -> None:
    """Other tokenizers, languages and containers, one run each."""
    data, chats = bench.text(200), bench.chats(200)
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
        bench.ours(f"Text, {name}", data, bench.recipe(data, TEXT, tokenizer))
        bench.ours(f"Chat, {name} with its own template", chats, bench.recipe(chats, TEXT, tokenizer))
    for name, texts in (("Python code", corpus.python_sources), ("Chinese", corpus.made_chinese)):
        own = bench.data(name, 200, lambda: corpus.documents(texts()))  # noqa: B023
        bench.ours(f"{name}, OLMo-2", own, bench.recipe(own, TEXT))

    stored = {
        kind: bench.folder / f"stored.{suffix}"
        for kind, suffix in (("gzip", "jsonl.gz"), ("zstd", "jsonl.zst"), ("Parquet", "parquet"))
    }
    stored["gzip"].write_bytes(gzip.compress(data.path.read_bytes(), 1))
    stored["zstd"].write_bytes(pa.compress(data.path.read_bytes(), "zstd", asbytes=True))
    pq.write_table(pyarrow.json.read_json(data.path), stored["Parquet"], row_group_size=2000)
    for kind, path in stored.items():
        own = replace(data, path=path)
        bench.ours(f"Text from {kind}, OLMo-2", own, bench.recipe(own, TEXT))


_OWN_CASES = (text, chat, agentic, preference, tiny, files, scaling, workers, variety, plan)
CASES = {case.__name__: case for case in (*_OWN_CASES, *TEMPLATE_CASES, *CURATION_CASES, *QUESTION_CASES)}
