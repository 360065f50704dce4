"""`README.md`: a dataset's card, for people, the Hub and `load_dataset`. It holds no text of any row."""

import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import yaml

from sft_assets.formats import FORMATS, OUTPUTS, messages
from sft_assets.formats.parquet_shards import split_folder
from sft_assets.published.build import build_name
from sft_assets.published.inputs import INPUTS, RECIPE, Input, Inputs
from sft_assets.published.ledger import LEDGER
from sft_assets.published.manifest import Manifest
from sft_assets.views.balance_table import balance_line
from sft_assets.views.escaping import printable
from sft_assets.views.figures import is_partly_trained
from sft_assets.views.funnel import Step, row_funnel, token_funnel

_SPLIT_NAMES = {"train": "train", "val": "validation"}
# The outputs that `load_dataset` can read, the best first. It takes one type of file from a card, so a card names one.
_LOADABLE = ("parquet", messages.NAME, "jsonl", "megatron_bridge")
_KINDS = {
    "chat": "conversations",
    "text": "documents",
    "preference": "preference pairs",
    "unpaired": "answers labelled good or bad",
    "prompts": "prompts",
}


def render_card(manifest: Manifest, inputs: Inputs, folder: Path) -> str:
    loaded = next((format for format in _LOADABLE if format in manifest.formats), None)
    header = yaml.safe_dump(_metadata(manifest, inputs, folder, loaded), sort_keys=False)
    blocks = [
        f"---\n{header}---",
        *_summary(manifest, inputs),
        *_loading(manifest, loaded),
        *_sources(manifest, inputs),
        *_left_out(manifest),
        *_files(manifest),
    ]
    return "\n\n".join(blocks) + "\n"


def _metadata(manifest: Manifest, inputs: Inputs, folder: Path, loaded: str | None) -> dict[str, Any]:
    # With nothing to load, the card names files that aren't there. `load_dataset` would else return the rejected rows.
    files = [
        {"split": _SPLIT_NAMES[split], "path": _data_files(loaded or "parquet", split)} for split in manifest.splits
    ]
    # `datasets` keeps its cache by what the card says, so without the build's name it would return an earlier build.
    config = {"config_name": "default", "description": f"Build {build_name(manifest)}", "data_files": files}
    metadata = {"pretty_name": manifest.dataset, "tags": ["sft-assets"], "configs": [config]}
    if from_hub := [source.keys["hub"] for source in inputs.sources.values() if source.keys.get("hub")]:
        metadata["source_datasets"] = list(dict.fromkeys(from_hub))
    if loaded == messages.NAME:
        return metadata | messages.read_card(folder / messages.NAME)
    return metadata if loaded else metadata | {"viewer": False}


def _data_files(format: str, split: str) -> str:
    if format in (messages.NAME, "jsonl"):
        return f"{format}/{split}.jsonl"
    return f"{split_folder(Path(format), split).as_posix()}/*.parquet"


def _summary(manifest: Manifest, inputs: Inputs) -> Iterator[str]:
    kinds = " and ".join(dict.fromkeys(_KINDS[share.kind] for share in manifest.mix.values()))
    commit = f" at {_code(manifest.tokenizer.commit)}" if manifest.tokenizer.commit else ""
    yield "# " + manifest.dataset.replace("_", r"\_")
    yield (
        f"{kinds.capitalize()}, prepared by sft-assets for the tokenizer {_code(inputs.tokenizer['name'])}{commit}. "
        f"This is build `{build_name(manifest)}`."
    )
    is_masked = is_partly_trained(manifest)
    yield _table(
        ["Split", manifest.plural.capitalize(), "Tokens", *["Trained tokens"] * is_masked],
        (
            [_SPLIT_NAMES[name], split.examples, split.tokens, *[split.trained_tokens] * is_masked]
            for name, split in manifest.splits.items()
        ),
    )
    if balance := balance_line(manifest):
        yield f"Of the training {manifest.plural}: {balance}."
    if manifest.warnings:
        count = len(manifest.warnings)
        yield f"The build gave {count:,} warning{'s' * (count > 1)}: see `report.html`."


def _loading(manifest: Manifest, loaded: str | None) -> Iterator[str]:
    imports, calls = [], []
    if loaded:
        imports.append("from datasets import load_dataset")
        calls.append(f"splits = load_dataset(folder)  # the files in {loaded}/")
    if messages.NAME in manifest.formats and loaded != messages.NAME:
        calls.append(f'untokenized = load_dataset(f"{{folder}}/{messages.NAME}")')
    if manifest.formats[0] in FORMATS:
        imports.append("from sft_assets import open_dataset")
        calls.append("examples = open_dataset(folder)  # the training split, with each example's origin")
    yield "## Loading it"
    yield "\n".join(["```python", *imports, "", 'folder = "."  # the one that this file is in', *calls, "```"])


def _sources(manifest: Manifest, inputs: Inputs) -> Iterator[str]:
    rows = []
    for key, source in inputs.sources.items():
        account, share = manifest.sources[key], manifest.mix[key]
        rows.append([_code(key), *_place(source), account.read, account.written, share.tokens, share.share])
    yield "## Sources"
    yield _table(["Source", "From", "Pinned to", "Rows read", "Rows written", "Training tokens", "Share"], rows)
    yield "Each source's own licence and terms apply to its rows."
    if inputs.benchmarks:
        yield "Rows that hold an item of these benchmarks were left out:"
        yield _table(
            ["Benchmark", "From", "Pinned to"], ([_code(name), *_place(own)] for name, own in inputs.benchmarks.items())
        )


def _place(source: Input) -> tuple[str, str]:
    """Returns where a source is, and what identifies the state that it was read in."""
    keys, first = source.keys, source.files[0]
    place = f"{_code(keys['hub'])} on the Hub" if keys.get("hub") else _code(keys["path"])
    if keys.get("config"):
        place += f", config {_code(keys['config'])}"
    if keys.get("split"):
        place += f", split {', '.join(map(_code, keys['split']))}"
    if source.commit:
        return place, f"commit {_code(source.commit)}"
    if first.digest is None:
        return place, "not hashed, as it has a `limit`"
    return place, f"{len(source.files):,} hashes in `{INPUTS}`" if source.files[1:] else f"hash {_code(first.digest)}"


def _left_out(manifest: Manifest) -> Iterator[str]:
    rows, tokens = _losses(row_funnel(manifest)), _losses(token_funnel(manifest))
    yield "## What was left out"
    yield _table(["Reason", "Rows", "Meaning"], rows) if rows else "No row was left out."
    if tokens:
        yield "Of the rows that were tokenized, these tokens are in neither split:"
        yield _table(["Reason", "Tokens", "Meaning"], tokens)


def _losses(steps: list[Step]) -> list[list[object]]:
    return [[_code(step.name), -step.change, step.meaning.replace("|", r"\|")] for step in steps if step.change < 0]


def _files(manifest: Manifest) -> Iterator[str]:
    files = {f"{format}/": OUTPUTS[format].description for format in manifest.formats} | {
        "tokenizer/": "The tokenizer to train with, as `AutoTokenizer` loads it.",
        "report.html": "The mix, the lengths, the warnings and some examples.",
        LEDGER: "Each rejected row's source, file, number and reason.",
        RECIPE: "The resolved recipe, which builds the same bytes from the same inputs.",
        INPUTS: "Each input file's size and hash.",
        "manifest.json, index/": "Each file's checksum, for `sft-assets verify`, and each example's origin.",
    }
    yield "## Files"
    yield _table(["Path", "Holds"], ([_code(path), holds] for path, holds in files.items()))


def _table(header: list[str], rows: Iterable[Sequence[object]]) -> str:
    """Returns a table of cells that are Markdown, counts or shares."""
    rows = list(rows)
    rule = ["---" if isinstance(cell, str) else "--:" for cell in rows[0]]
    return "\n".join(f"| {' | '.join(map(_cell, row))} |" for row in [header, rule, *rows])


def _cell(value: object) -> str:
    return value if isinstance(value, str) else f"{value:.1%}" if isinstance(value, float) else f"{value:,}"


def _code(text: str) -> str:
    """Returns users' text as a span of code, which nothing in it can end, nor the table's cell around it."""
    text = printable(text).replace("\n", r"\n").replace("|", r"\|")
    fence = "`" * (1 + max(map(len, re.findall("`+", text)), default=0))
    return f"{fence} {text} {fence}" if "`" in text else f"`{text}`"
