"""`sft-assets inspect`: show a dataset's examples, one at a time."""

import re
from collections import Counter
from dataclasses import asdict, replace
from pathlib import Path

from sft_assets.checks.vocabulary import Vocabulary, vocabulary_for
from sft_assets.cli.document import Document
from sft_assets.core.errors import UserError
from sft_assets.core.examples import Example
from sft_assets.core.segments import describe, segments_from_mask
from sft_assets.formats.dataset import Dataset, open_dataset
from sft_assets.tokenizer.decode import decode_segments
from sft_assets.views import console
from sft_assets.views.console import say

_TOTALS = {
    "assistant": ("assistant",),
    "assistant + tool calls": ("assistant", "tool_call"),
    "assistant + reasoning": ("assistant", "reasoning"),
    "assistant + tool calls + reasoning": ("assistant", "tool_call", "reasoning"),
}


def run_inspect(path: Path, request: str | None, tokenizer: str | None, split: str | None, as_json: bool) -> Document | None:
    dataset = open_dataset(path, split=split)
    vocabulary = vocabulary_for(path, tokenizer)
    if not len(dataset):
        raise UserError(f"{path} has no examples.")
    if request is not None:
        return _answer(request, dataset, vocabulary, as_json)
    if as_json:
        raise UserError("--json needs an example's index.")
    _browse(dataset, vocabulary)
    return None


def _browse(dataset: Dataset, vocabulary: Vocabulary | None) -> None:
    say(f"{len(dataset):,} examples ({dataset.format}, {dataset.split}). Type N, N-d for the plain text, or q.")
    while True:
        try:
            request = input(f"example [0-{len(dataset) - 1}]: ").strip()
        except (EOFError, KeyboardInterrupt):
            request = "q"
        if request.lower() == "q":
            return
        try:
            _answer(request, dataset, vocabulary, as_json=False)
        except UserError as error:
            console.show_error(str(error))


def _answer(request: str, dataset: Dataset, vocabulary: Vocabulary | None, as_json: bool) -> Document | None:
    match = re.fullmatch(r"(\d{1,18})\s*(-d)?", request)
    if not match or int(match[1]) >= len(dataset):
        raise UserError(f"{request!r:.40} is not an index from 0 to {len(dataset) - 1}.")
    index = int(match[1])
    as_plain_text = bool(match[2])
    example = dataset[index]
    has_mask = dataset._reader.read(index, index + 1).mask is not None
    if vocabulary and len(example.input_ids):
        _require_known_ids(index, example, vocabulary)
        if not example.origins:  # another tool's files, which have no index of segments
            example = _with_guessed_segments(example, vocabulary, has_mask)
    if as_json:
        return _as_json(index, example, vocabulary)
    if vocabulary is None:
        _show_heading(index, example, has_mask)
        say(f"{example.input_ids.tolist()}\nPass --tokenizer to see the text.")
    elif as_plain_text:
        say(vocabulary.reference.decode(example.input_ids))
    else:
        _show(index, example, vocabulary, has_mask)
    return None


def _require_known_ids(index: int, example: Example, vocabulary: Vocabulary) -> None:
    lowest, highest = example.input_ids.min(), example.input_ids.max()
    if lowest < 0 or highest >= vocabulary.size:
        raise UserError(
            f"Example {index} has ids from {lowest} to {highest}, but the tokenizer has {vocabulary.size:,}."
        )


def _with_guessed_segments(example: Example, vocabulary: Vocabulary, has_mask: bool) -> Example:
    """Returns the example with the segments that its tokens suggest, or else with the runs of its mask."""
    segments = vocabulary.segment_guesser.guess(example.input_ids, example.loss_mask if has_mask else None)
    if has_mask and not len(segments):
        segments = segments_from_mask(example.loss_mask != 0)
    return replace(example, segments=describe(segments))


def _totals(example: Example) -> dict[str, int]:
    by_kind = Counter[str]()
    for segment in example.segments:
        by_kind[segment.kind] += segment.stop - segment.start
    return {name: sum(by_kind[kind] for kind in kinds) for name, kinds in _TOTALS.items()}


def _as_json(index: int, example: Example, vocabulary: Vocabulary | None) -> Document:
    shown = decode_segments(example, vocabulary.reference) if vocabulary else []
    return {
        "index": index,
        "input_ids": example.input_ids.tolist(),
        "loss_mask": example.loss_mask.tolist(),
        "segments": [asdict(part.segment) | {"text": part.text} for part in shown],
        "totals": _totals(example),
        "origins": [asdict(origin) for origin in example.origins],
    }


def _show_heading(index: int, example: Example, has_mask: bool) -> None:
    trained = f"{example.loss_mask.sum():,} trained (+)" if has_mask else "no mask is stored"
    say(f"example {index}: {len(example.input_ids):,} tokens, {trained}", "bold")


def _show(index: int, example: Example, vocabulary: Vocabulary, has_mask: bool) -> None:
    _show_heading(index, example, has_mask)
    for origin in example.origins:
        say(f"{origin.start}:{origin.stop} from {origin.source}, {origin.file}, row {origin.row}", "dim")
    for part in decode_segments(example, vocabulary.reference):
        segment = part.segment
        span = f"{segment.start}:{segment.stop}"
        figures = f"{segment.stop - segment.start:>6,} {span:>11}"
        console.show_segments([part], figures)
    if any(segment.kind != "text" for segment in example.segments):
        say("")
        console.show_table(["tokens of", ""], list(_totals(example).items()))
