"""`report.html`: one self-contained page about a published dataset."""

import re
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any

import jinja2

from sft_assets.formats import FORMATS
from sft_assets.formats.dataset import Dataset
from sft_assets.published.build import build_name
from sft_assets.published.example_index import ExampleIndex
from sft_assets.published.ledger import summarize_drops
from sft_assets.published.manifest import Manifest
from sft_assets.tokenizer.decode import decode_segments
from sft_assets.tokenizer.reference import Reference
from sft_assets.views import charts
from sft_assets.views.balance_table import balance_rows
from sft_assets.views.escaping import printable
from sft_assets.views.example_parts import shown_parts
from sft_assets.views.figures import SEGMENT_MEANINGS, headline_figures, is_partly_trained, mix_columns
from sft_assets.views.funnel import row_funnel, token_funnel
from sft_assets.views.segment_lines import COLOURS

if TYPE_CHECKING:
    from sft_assets.views.side_by_side import Comparison

_FEWEST_SAMPLES, _MOST_SAMPLES = 3, 6
_EXAMPLES_SEARCHED = 10_000
_SEGMENTS, _SEGMENT_CHARACTERS = 40, 500  # of each part of a sample
_DROPS_A_REASON = 3
_BACKTICKED = re.compile(r"(?<!`)`([^`\n]+)`(?!`)")


def render_report(manifest: Manifest, folder: Path) -> str:
    index, train = ExampleIndex(folder / "index", "train"), manifest.splits["train"]
    return _template().render(
        manifest=manifest,
        train=train,
        colours=COLOURS,
        build=build_name(manifest),
        figures=list(headline_figures(manifest)),
        columns=list(mix_columns(manifest)),
        is_partly_trained=is_partly_trained(manifest),
        segment_meanings=SEGMENT_MEANINGS,
        balance=balance_rows(manifest),
        most_segments=_SEGMENTS,
        row_funnel=row_funnel(manifest),
        token_funnel=token_funnel(manifest),
        comparisons=_comparisons(manifest),
        drops=summarize_drops(manifest, folder, _DROPS_A_REASON),
        samples=_samples(manifest, folder, index),
    )


@cache
def _template() -> jinja2.Template:
    """Compiles the page, which takes far longer than filling it."""
    environment = jinja2.Environment(
        autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    environment.filters |= {
        "n": "{:,}".format,
        "short": charts.abbreviate,
        "percent": "{:.1%}".format,
        "printable": printable,
        "split_at_backticks": _BACKTICKED.split,
        "length_chart": charts.length_chart,
        "ratio_chart": charts.ratio_chart,
    }
    return environment.from_string(Path(__file__).with_name("report.html.jinja").read_text("utf-8"))


def _comparisons(manifest: Manifest) -> list["Comparison"]:
    if not manifest.matches:
        return []
    from sft_assets.views.side_by_side import comparisons_of

    return list(comparisons_of(manifest))


def _samples(manifest: Manifest, folder: Path, index: ExampleIndex) -> list[dict[str, Any]]:
    if manifest.formats[0] not in FORMATS:  # there are no tokens to show
        return []
    dataset = Dataset(folder / manifest.formats[0], manifest.formats[0], "train", folder / "index")
    reference = Reference.for_decoding((folder / "tokenizer" / "tokenizer.json").read_text("utf-8"))
    samples = []
    for number in _sample_numbers(index):
        example = dataset[number]
        decoded = decode_segments(example, reference, _SEGMENT_CHARACTERS)
        samples.append({"number": number, "example": example, "parts": shown_parts(example, decoded)})
    return samples


def _sample_numbers(index: ExampleIndex) -> list[int]:
    """Returns the first example of each of the first few sources, and more if there are few sources."""
    first_pieces = index.starts["piece"][: min(len(index), _EXAMPLES_SEARCHED)]
    first_of_source: dict[str, int] = {}
    for number, file in enumerate(index.pieces["file"][first_pieces].tolist()):
        source, _ = index.files[file]
        first_of_source.setdefault(source, number)
    numbers = list(first_of_source.values())[:_MOST_SAMPLES]
    fillers = [number for number in range(min(_FEWEST_SAMPLES, len(index))) if number not in numbers]
    return sorted(numbers + fillers[: max(_FEWEST_SAMPLES - len(numbers), 0)])
