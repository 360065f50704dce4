"""What the graph says of each asset before it has run: a description in the recipe's own terms, and its kinds."""

from collections.abc import Iterable
from pathlib import Path
from typing import TypedDict

from sft_assets.defs.markdown import escape
from sft_assets.formats import OUTPUTS
from sft_assets.recipe.benchmark import BenchmarkSpec
from sft_assets.recipe.curation import NearDedup
from sft_assets.recipe.partitions import Partition
from sft_assets.recipe.selection import Selection, Target
from sft_assets.recipe.source import SourceSpec

# Dagster has an icon for each of these kinds.
_KIND_OF_SCHEME = {"s3": "s3", "gs": "gcs", "gcs": "gcs", "az": "azure", "abfs": "azure", "hf": "huggingface"}
_KIND_OF_FORMAT = {
    "parquet": "parquet",
    "megatron_bridge": "parquet",
    "jsonl": "json",
    "messages": "json",
    "llama_factory": "arrow",
    "olmo": "numpy",
}
_MOST_KINDS = 3  # that Dagster shows
_MOST_NAMES = 8


class Description(TypedDict):
    description: str
    kinds: set[str]


def of_raw(selection: Selection) -> Description:
    partitions = selection.partitions.values()
    return Description(
        description=f"The files of {_sources(partitions)}, pinned by commit, size and content. No data is copied.",
        kinds=_places(partition.spec for partition in partitions),
    )


def of_benchmarks(selection: Selection) -> Description:
    return Description(
        description=f"The test items of {_listed(selection.benchmarks)}, pinned by their files and never trained on.",
        kinds=_places(selection.benchmarks.values()),
    )


def of_tokenizer(part: Selection) -> Description:
    return Description(
        description=f"{_model(part)}, frozen into a folder with its added tokens and its chat template.",
        kinds={"huggingface"},
    )


def of_tokens(part: Selection) -> Description:
    return Description(
        description=f"{_model(part)}'s tokens for each source, with the segments that loss masks are derived from.",
        kinds={"arrow"},
    )


def of_curated(target: Target) -> Description:
    found = []
    if isinstance(dedup := target.spec.dedup, NearDedup):
        found.append(f"near-duplicates at {dedup.near:g}")
    if target.benchmarks:
        found.append(f"rows that hold an item of {_listed(target.benchmarks)}")
    return Description(
        description=f"Leaves out {', and '.join(found)}. Each has its match and its score.",
        kinds={"arrow"},
    )


def of_mix(target: Target) -> Description:
    sources = _sources(target.partitions.values())
    return Description(
        description=f"The plan for {sources}: which rows, how cut, on which side of the split, in what order and pack.",
        kinds={"numpy"},
    )


def of_output(format: str) -> Description:
    return Description(description=OUTPUTS[format].description, kinds={_KIND_OF_FORMAT.get(format, "file")})


def of_published(target: Target) -> Description:
    return Description(
        description=(
            f"The folder to train from: {_listed(target.formats)}, checked, with the tokenizer, the manifest, "
            "the rejects and the report."
        ),
        kinds={"dataset"},
    )


def _model(part: Selection) -> str:
    """Returns a tokenizer's name without its owner on the Hub, or the folders that it is in."""
    return escape(Path(part.tokenizer.name).name)


def _sources(partitions: Iterable[Partition]) -> str:
    return _listed(dict.fromkeys(partition.key.partition("/")[0] for partition in partitions))


def _listed(names: Iterable[str]) -> str:
    words = [f"`{name}`" for name in names]
    if len(words) > _MOST_NAMES:
        words[_MOST_NAMES - 1 :] = [f"{len(words) - _MOST_NAMES + 1:,} more"]
    return " and ".join(filter(None, [", ".join(words[:-1]), words[-1]]))


def _places(specs: Iterable[SourceSpec | BenchmarkSpec]) -> set[str]:
    """Returns where these files are kept, as kinds."""
    schemes = ("hf" if spec.hub else str(spec.path).partition("://")[0] for spec in specs)
    kinds = dict.fromkeys(_KIND_OF_SCHEME.get(scheme, "file") for scheme in schemes)
    return set(list(kinds)[:_MOST_KINDS])
