"""A folder with a recipe and its data."""

import io
import json
import logging
import os
import socket
import subprocess
import sys
import time
from unittest import mock

import pyarrow as pa
import pyarrow.parquet as pq
import yaml
from tokenizers import Tokenizer

from sft_assets import build, open_dataset
from sft_assets.cli.build import run_build
from sft_assets.cli.main import main
from sft_assets.pipeline.pending import pending
from sft_assets.pipeline.pins import Pins
from sft_assets.pipeline.snapshot import take_snapshot
from sft_assets.recipe.load import load_recipe
from sft_assets.recipe.selection import select_all
from sft_assets.store.store import Store
from sft_assets.views import console
from sft_assets.views.console import show_log


def lines(rows):
    return "".join(json.dumps(row, ensure_ascii=False) + "\n" for row in rows)


def parquet(rows, **options):
    pq.write_table(pa.Table.from_pylist(rows), sink := io.BytesIO(), **options)
    return sink.getvalue()


def run_cli(*arguments, cwd=None, env=None, input=None, module="sft_assets"):
    command = [sys.executable, "-m", module, *map(str, arguments)]
    environment = {**os.environ, "COLUMNS": "200", **(env or {})}
    return subprocess.run(command, cwd=cwd, env=environment, input=input, capture_output=True, text=True, timeout=300)


def call_cli(*arguments, input=""):
    """As `run_cli`, but in this process, for a test of what a command prints. It can't take `--json`."""
    out, err, core = io.StringIO(), io.StringIO(), logging.getLogger("sft_assets")
    with (
        mock.patch.multiple(sys, argv=["sft-assets", *map(str, arguments)], stdin=io.StringIO(input)),
        mock.patch.multiple(sys, stdout=out, stderr=err),
        mock.patch.multiple(core, handlers=[], propagate=True, level=core.level),
        mock.patch.object(console, "show_log", show_log),
        mock.patch.object(console.out, "_width", 200),
        mock.patch("gc.set_threshold"),
    ):
        try:
            code = main() or 0
        except SystemExit as stop:
            code = stop.code
    core.setLevel(core.level)  # which clears what the loggers have cached of the command's level
    return subprocess.CompletedProcess(arguments, code, out.getvalue(), err.getvalue())


def build_command(recipe, sources=()):
    """What `sft-assets build` runs, Dagster and all, in this process."""
    run_build(recipe, list(sources), [], dry_run=False)


def wait_for(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "gave up waiting"
        time.sleep(0.05)
    return result


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


def contents(folder):
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


class Workspace:
    """Its recipe has one dataset, `d`, of all its sources, unless a test says otherwise."""

    def __init__(self, folder, tokenizer):
        self.folder, self.root, self.published = folder, folder / "out", folder / "out" / "datasets" / "d"
        self.dataset = {"sources": ["*"], "outputs": ["megatron"], "shuffle": False}
        self.recipe = {"workers": 1, "tokenizer": tokenizer, "sources": {}, "datasets": {"d": self.dataset}}
        self.entry_point = build

    def write(self, name, content):
        path = self.folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        content = lines(content) if isinstance(content, list) else content
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    def source(self, key, content, file=None, **settings):
        self.recipe["sources"][key] = {"path": file or f"{key}.jsonl", **settings}
        return self.write(file or f"{key}.jsonl", content)

    def allow_rejects(self):
        self.recipe["checks"] = {"max_rejected": 1}

    def save(self):
        return self.write("recipe.yaml", yaml.safe_dump(self.recipe, sort_keys=False))

    @property
    def store(self):
        return Store.at(str(self.root))

    def selection(self):
        return select_all(load_recipe(self.save()))

    def pending(self):
        return pending(self.selection(), take_snapshot(self.selection(), self.store, Pins(self.store)))

    def build(self, **settings):
        self.dataset |= settings
        self.entry_point(self.save())
        return self

    def open(self, **which):
        return open_dataset(self.published, **which)

    def ids(self, **which):
        return [example.input_ids.tolist() for example in self.open(**which)]

    def rows(self, **which):
        return [(origin.source, origin.row) for example in self.open(**which) for origin in example.origins]

    def texts(self, trained_only=False):
        tokenizer = Tokenizer.from_file(str(self.published / "tokenizer" / "tokenizer.json"))
        ids = [one.input_ids[one.loss_mask == 1] if trained_only else one.input_ids for one in self.open()]
        return [tokenizer.decode(own.tolist(), skip_special_tokens=False) for own in ids]

    @property
    def warnings(self):
        return [(warning["topic"], *warning["subjects"]) for warning in self.manifest["warning_details"]]

    @property
    def manifest(self):
        return json.loads((self.published / "manifest.json").read_text())

    @property
    def ledger(self):
        return pq.read_table(self.published / "rejected.parquet").to_pylist()

    @property
    def rejected(self):
        return [(row["row"], row["reason"]) for row in self.ledger]

    def shards(self):
        """Changes if any shard is written again."""
        return {path: path.stat().st_mtime_ns for path in self.root.glob("store/*/shards/*/*.arrow")}
