"""`compat concat-tokens`: RedPajama, RefinedWeb and StarCoder folders to chunks in JSON Lines."""

import argparse
import shutil
from dataclasses import replace
from functools import partial
from pathlib import Path

from msgspec import structs

from sft_assets.compat.output_files import move_into_place, report_rows
from sft_assets.compat.script import (
    as_auto_tokenizer,
    frozen_into,
    inputs_of,
    local_workers,
    plan_of,
    selection_of,
    working_store,
    write_checked,
)
from sft_assets.core.errors import UserError
from sft_assets.formats import jsonl
from sft_assets.mixing.mix_inputs import MixInputs
from sft_assets.mixing.planner import NoExamples, make_plan
from sft_assets.recipe.selection import Selection
from sft_assets.store.store import Store
from sft_assets.tokenizer.reference import Reference
from sft_assets.views import console
from sft_assets.workers.workers import Workers

_REDPAJAMA = ("arxiv", "book", "c4", "github", "stackexchange", "wikipedia")
_LANGUAGE_LIST = Path("starcoder-lang.list")


def parse(arguments: list[str]) -> argparse.Namespace:
    parser = argparse.ArgumentParser("sft-assets compat concat-tokens", description="Text to chunks of tokens.")
    parser.add_argument("--input_root", type=Path, required=True)
    parser.add_argument("--out_root", type=Path, required=True)
    parser.add_argument("--concat_tokens", type=int, required=True, help="the tokens in a chunk")
    parser.add_argument("--tokenizer", required=True)
    parser.add_argument("--bos_text", default="", help="put before each document")
    parser.add_argument("--eos_text", default="", help="put after each document")
    parser.add_argument("--no_wrap", action="store_true", help="drop the rest of the document that fills a chunk")
    parser.add_argument("--num_workers", type=int)
    return parser.parse_args(arguments)


def main(arguments: list[str]) -> None:
    flags = parse(arguments)
    if not flags.bos_text + flags.eos_text:
        raise UserError("Nothing would separate the documents. Pass --eos_text or --bos_text, such as '</s>'.")
    selection = _selection(flags, _subsets(flags.input_root))
    failures = []
    with working_store(flags.out_root) as store, store.writing(), local_workers(flags.num_workers) as workers:
        tokenizer = frozen_into(store, selection.tokenizer)
        reference = Reference(tokenizer.definition)
        prefix = _separator("--bos_text", flags.bos_text, reference)
        suffix = _separator("--eos_text", flags.eos_text, reference)
        for target in selection.targets.values():
            (subset,) = target.partitions
            path = flags.out_root / subset / "train.jsonl"
            if path.exists():
                console.say(f"{subset}: {path} is there already")
                continue
            try:
                inputs = inputs_of(target, tokenizer.info, store, workers)
                rules = structs.replace(inputs.rules, prefix=prefix, suffix=suffix)
                _convert(replace(inputs, rules=rules), path, store, workers)
            except UserError as error:
                failures.append(str(error))
        if failures:
            raise UserError("\n".join(failures))


def _separator(flag: str, text: str, reference: Reference) -> tuple[int, ...]:
    ids = reference.encode(text).tolist()
    if len(ids) > 1:
        console.show_warning(f"{flag} is {len(ids)} tokens, not one: {ids}")
    return tuple(ids)


def _subsets(root: Path) -> list[str]:
    """Returns those of the script's subsets that exist."""
    if _LANGUAGE_LIST.exists():
        languages = _LANGUAGE_LIST.read_text().split()
    else:
        languages = sorted(path.name for path in root.glob("starcoderdata/[!.]*"))
    names = [
        *(f"redpajama_v1/{name}" for name in _REDPAJAMA),
        "falcon-refinedweb/data",
        *(f"starcoderdata/{name}" for name in languages),
    ]
    subsets = [name for name in names if (root / name).is_dir()]
    if not subsets:
        raise UserError(f"{root} has none of redpajama_v1/*, falcon-refinedweb/data and starcoderdata/*.")
    return subsets


def _selection(flags: argparse.Namespace, subsets: list[str]) -> Selection:
    sources: dict[str, dict[str, object]] = {}
    for corpus in dict.fromkeys(subset.partition("/")[0] for subset in subsets):
        sources[corpus] = {
            "path": str(flags.input_root / corpus),
            "subsets": [subset.partition("/")[2] for subset in subsets if subset.startswith(f"{corpus}/")],
            "column": "text" if corpus == "redpajama_v1" else "content",
            "dialect": "text",
            "keep_empty": True,
            "special_tokens_in_text": "parse",
        }
    settings = {
        "outputs": "jsonl",
        "chunk": flags.concat_tokens,
        "wrap": not flags.no_wrap,
        "eos": False,
        "shuffle": False,
    }
    datasets = {f"subset-{number}": settings | {"sources": subset} for number, subset in enumerate(subsets)}
    return selection_of(tokenizer=as_auto_tokenizer(flags.tokenizer), sources=sources, datasets=datasets)


def _convert(inputs: MixInputs, path: Path, store: Store, workers: Workers) -> None:
    (source,) = inputs.sources
    try:
        plan = plan_of(make_plan, inputs, store)
    except NoExamples:
        console.show_warning(
            f"{source.key}: its {source.tally.tokens:,} tokens don't fill a chunk, so {path} is empty."
        )
        path.parent.mkdir(parents=True, exist_ok=True)
        path.touch()
        return
    folder = write_checked(source.key, plan, "jsonl", partial(jsonl.Writer, shards=None), workers)
    report_rows(plan, path.with_name("rejected.parquet"))
    move_into_place({folder / "train.jsonl": path})
    shutil.rmtree(store.root.shards, ignore_errors=True)  # so that the disk holds one subset's at a time
