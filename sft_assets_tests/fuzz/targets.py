"""What is fuzzed. A target takes a random generator, makes one spoiled input, and returns a call for each use of it."""

import bz2
import csv
import gzip
import io
import json
import lzma
import shutil
from functools import partial
from pathlib import Path
from unittest.mock import patch

import pyarrow as pa
import yaml

import sft_assets
from sft_assets import open_dataset
from sft_assets.checks.verify import verify
from sft_assets.cli.diff import run_diff
from sft_assets.cli.inspect import run_inspect
from sft_assets.cli.search import run_search
from sft_assets.cli.trace import run_trace
from sft_assets.core.errors import UserError
from sft_assets.kinds.detect import detect_shape
from sft_assets.recipe.load import load_recipe
from sft_assets.recipe.model import Recipe
from sft_assets.recipe.selection import select_all
from sft_assets.recipe.source import SourceSpec
from sft_assets.sources.files import DataFile
from sft_assets.sources.readers import read_units
from sft_assets.store.fingerprint import checksum
from sft_assets_tests.fuzz.mutations import ODD_VALUES, spoil_bytes, spoil_file, spoil_value
from sft_assets_tests.support.chats import A, U, chat
from sft_assets_tests.support.workspace import Workspace, contents, lines, parquet

FORMATS = ["freqsft", "megatron", "olmo", "parquet", "megatron_bridge", "jsonl", "llama_factory", "mds"]
ROWS = [{"text": text, "n": str(n)} for n, text in enumerate(['a "b" \\', "[c], {d};", "é\n|\t", '\\"', "e"])]
CHATS = [chat(U("a " * n), A("b c " * (n % 3 + 1))) for n in range(1, 9)]


class Recipes:
    def __init__(self, folder, tokenizer):
        self._path = folder / "recipe.yaml"
        examples = Path(sft_assets.__file__).with_name("example")
        self._texts = [path.read_bytes() for path in sorted(examples.glob("*.yaml"))]
        self._recipes = list(map(yaml.safe_load, self._texts))
        schema = Recipe.model_json_schema()
        self._keys = {name: list(own.get("properties", ())) for name, own in schema["$defs"].items()}
        self._keys["Recipe"] = list(schema["properties"])

    def __call__(self, rng):
        match rng.randrange(3):
            case 0:
                data = spoil_bytes(rng, rng.choice(self._texts))
            case 1:
                data = yaml.safe_dump(spoil_value(rng, rng.choice(self._recipes))).encode()
            case _:
                data = yaml.safe_dump(self._with_odd_key(rng)).encode()
        self._path.write_bytes(data)
        return [lambda: select_all(load_recipe(self._path))]

    def _with_odd_key(self, rng):
        """Returns a small recipe in which any key of the schema has an odd value, or a mapping of such a key."""
        tokenizer, source, dataset = {"name": "t"}, {"path": "p"}, {"sources": ["s"], "outputs": ["jsonl"]}
        recipe = {"tokenizer": tokenizer, "sources": {"s": source}, "datasets": {"d": dataset}}
        sections = {"Recipe": recipe, "TokenizerSpec": tokenizer, "SourceSpec": source, "DatasetSpec": dataset}
        name, value = rng.choice(list(sections)), rng.choice(ODD_VALUES)
        inner = {rng.choice([*rng.choice(list(self._keys.values())), "s"]): value}
        sections[name][rng.choice(self._keys[name])] = rng.choice([value, value, [value], inner, [inner]])
        return recipe


class _SourceFiles:
    """Reads a spoiled file as a source, in blocks so small that their seams fall everywhere."""

    def __init__(self, folder, tokenizer):
        self._folder = folder
        self._samples = list(self.samples())

    def __call__(self, rng):
        name, data, keys = rng.choice(self._samples)
        data = spoil_file(rng, name, data) if name.endswith((".gz", ".jsonl", ".parquet")) else spoil_bytes(rng, data)
        path = self._folder / name
        path.write_bytes(data)
        file, spec = DataFile(name, str(path), len(data), ""), SourceSpec(path=str(path), **keys)
        return [partial(self._read, file, spec, rng.randrange(40, 400)), partial(detect_shape, [file], spec)]

    def _read(self, file, spec, block_bytes):
        try:
            with patch("sft_assets.sources.stream.BLOCK_BYTES", block_bytes):
                rows = [row for unit in read_units(file, spec, None, 150) for row in unit.rows()]
        except UserError as error:
            # Any exception in a reader is reported in these words, which only a codec or Arrow may rightly cause.
            is_plain = file.name.endswith(("json", "jsonl", "sv", "txt"))
            assert not (is_plain and "is damaged or cut short: " in str(error) and "never closed" not in str(error))
            raise
        self.check(Path(file.location).read_bytes(), spec, rows)

    def check(self, data, spec, rows):
        pass


class JsonArrays(_SourceFiles):
    def samples(self):
        yield "a.json", json.dumps(ROWS).encode(), {}
        yield "a.json", json.dumps(ROWS, indent=1, ensure_ascii=False).encode(), {}
        yield "a.json", json.dumps(CHATS).encode("utf-16"), {}
        yield "a.json", json.dumps({"a": {"data": []}, "data": ROWS, "z": "]"}).encode(), {"field": "data"}
        yield "a.json", "\n".join(json.dumps(row, indent=1) for row in ROWS).encode(), {}

    def check(self, data, spec, rows):
        """If Python's own parser reads the file as a list of objects, those must be the rows."""
        try:
            expected = json.loads(data)
            text = json.dumps(expected, ensure_ascii=False).encode()
        except (ValueError, RecursionError):
            return
        if isinstance(expected, list) and not spec.field and all(isinstance(row, dict) for row in expected):
            assert json.dumps(rows, ensure_ascii=False, default=str).encode() == text


class Tables(_SourceFiles):
    def samples(self):
        for name, delimiter, title in [("a.csv", ",", ""), ("a.csv", ";", "A title\n\n"), ("a.tsv", "\t", "")]:
            writer = csv.DictWriter(text := io.StringIO(), ["text", "n"], delimiter=delimiter)
            writer.writeheader()
            writer.writerows(ROWS)
            for keys in ({}, {"quotes": False}, {"header_line": 3}, {"delimiter": delimiter}):
                yield name, (title + text.getvalue()).encode(), keys
            yield name, text.getvalue().encode("utf-16"), {}


class OtherSources(_SourceFiles):
    def samples(self):
        text = lines(CHATS).encode()
        yield "a.jsonl", text, {}
        yield "a.jsonl", lines({"type": turn["role"], "message": turn} for turn in CHATS[0]["messages"]).encode(), {}
        yield "a.jsonl.gz", gzip.compress(text, mtime=0), {}
        yield "a.jsonl.bz2", bz2.compress(text), {}
        yield "a.jsonl.xz", lzma.compress(text), {}
        yield "a.jsonl.zst", pa.compress(text, "zstd", asbytes=True), {}
        yield "a.txt", b"one\ntwo\n\nthree\r\n" * 9, {"documents": "paragraph"}
        yield "a.parquet", parquet(CHATS), {}
        table = pa.Table.from_pylist(CHATS)
        with pa.ipc.new_stream(sink := io.BytesIO(), table.schema) as writer:
            writer.write_table(table)
        yield "a.arrow", sink.getvalue(), {}


class Published:
    """Spoils one file of a dataset in every format. Its manifest vouches for the new bytes, so `verify` reads on."""

    def __init__(self, folder, tokenizer):
        space = Workspace(folder, {"name": str(tokenizer), "chat_template": "chatml"})
        space.source("s", CHATS)
        space.build(outputs=FORMATS, pack=True, max_length=96)
        self._tokenizer = str(tokenizer)
        self._folder = shutil.copytree(space.published, folder / "copy")
        self._sound = space.published
        self._files = dict(sorted(contents(self._folder).items()))
        self._spoiled = "manifest.json"

    def _spoil(self, rng, names):
        for name in (self._spoiled, "manifest.json"):
            (self._folder / name).unlink(missing_ok=True)
            (self._folder / name).write_bytes(self._files[name])
        self._spoiled = name = rng.choice(names)
        path = self._folder / name
        path.unlink()  # an earlier case may still have it mapped
        if rng.random() < 0.97:
            path.write_bytes(spoil_file(rng, name, self._files[name]))
        return name, path

    def __call__(self, rng):
        format = rng.choice(FORMATS)
        part = rng.choice([f"{format}/", f"{format}/", f"{format}/", "index/", "index/", "manifest", "tokenizer/"])
        name, path = self._spoil(rng, [name for name in self._files if name.startswith(part)])
        if name != "manifest.json" and path.exists():
            manifest = json.loads(self._files["manifest.json"]) | {"formats": [format]}
            manifest["files"][name] = {"size": path.stat().st_size, "xxh128": checksum(path)}
            (self._folder / "manifest.json").write_text(json.dumps(manifest))
        questions = [
            partial(run_trace, self._folder, f"s:{rng.randint(1, len(CHATS))}"),
            partial(run_search, self._folder, "e", False, rng.random() < 0.5, 2, False),
            partial(run_diff, self._sound, self._folder),
        ]
        return [*uses_of(rng, self._folder / format, None), rng.choice(questions)]


class Foreign(Published):
    """The same files without a manifest or an index, as other tools write them."""

    def __call__(self, rng):
        format = rng.choice(["freqsft", "megatron", "parquet", "jsonl"])
        self._spoil(rng, [name for name in self._files if name.startswith(f"{format}/")])
        (self._folder / "manifest.json").unlink()
        return uses_of(rng, self._folder / format, rng.choice([None, self._tokenizer]))


def uses_of(rng, path, tokenizer):
    inspect = partial(run_inspect, path, rng.choice(["0", "1", "1-d"]), tokenizer, None, rng.random() < 0.5)
    return [partial(read_examples, path), inspect, partial(verify, path, tokenizer)]


def read_examples(path):
    """Reads every example. What is handed over without an error must at least be whole."""
    for example in open_dataset(path):
        assert example.input_ids.dtype.kind in "iu"
        assert example.input_ids.shape == example.loss_mask.shape
        for parts in filter(None, (example.segments, example.origins)):
            assert parts[-1].stop == len(example.input_ids)


TARGETS = {
    "recipe": Recipes,
    "json": JsonArrays,
    "csv": Tables,
    "other-sources": OtherSources,
    "published": Published,
    "foreign": Foreign,
}
