"""`sft-assets inspect`: show a dataset's examples, one at a time."""

import re
from collections import Counter
from collections.abc import Callable
from dataclasses import asdict, replace
from pathlib import Path

import numpy as np

from sft_assets.checks.vocabulary import Vocabulary, vocabulary_for
from sft_assets.cli.document import Document
from sft_assets.core.errors import UserError
from sft_assets.core.examples import Example
from sft_assets.core.segments import Segment, describe, segments_from_mask
from sft_assets.formats.dataset import Dataset, open_dataset
from sft_assets.tokenizer.decode import decode_segments
from sft_assets.views import console
from sft_assets.views.console import say
from sft_assets.views.example_parts import shown_parts

_TOTALS = {
    "assistant": ("assistant",),
    "assistant + tool calls": ("assistant", "tool_call"),
    "assistant + reasoning": ("assistant", "reasoning"),
    "assistant + tool calls + reasoning": ("assistant", "tool_call", "reasoning"),
}


def run_inspect(
    path: Path, request: str | None, tokenizer: str | None, split: str | None, as_json: bool
) -> Document | None:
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
        _show_whole(example, lambda ids: str(ids.tolist()))
        say("Pass --tokenizer to see the text.")
    elif as_plain_text:
        _show_whole(example, vocabulary.reference.decode)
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
    if example.parts:
        prompt, *answers = example.parts
        own = [Segment(answer.start, answer.stop, 1, "assistant", True) for answer in answers]
        return replace(example, segments=(Segment(prompt.start, prompt.stop, 0, "markup", False), *own))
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
        **_parts_as_json(example),
    }


def _parts_as_json(example: Example) -> dict[str, object]:
    """Returns what a pair, a vote or a prompt has besides, with its ids under the names of its columns."""
    if not example.parts:
        return {}
    ids = {f"{part.name}_ids": example.input_ids[part.start : part.stop].tolist() for part in example.parts}
    label = {} if example.label is None else {"label": example.label}
    return {"parts": [part._asdict() for part in example.parts], **ids, **label}


def _show_whole(example: Example, as_text: Callable[[np.ndarray], str]) -> None:
    """Shows an example without its segments, though each part by itself."""
    if not example.parts:
        say(as_text(example.input_ids))
    for part in example.parts:
        say(f"{part.title(example.label)}:", "bold")
        say(as_text(example.input_ids[part.start : part.stop]))


def _show_heading(index: int, example: Example, has_mask: bool) -> None:
    trained = f"{example.loss_mask.sum():,} trained (+)" if has_mask else "no mask is stored"
    say(f"example {index}: {len(example.input_ids):,} tokens, {trained}", "bold")


def _show(index: int, example: Example, vocabulary: Vocabulary, has_mask: bool) -> None:
    _show_heading(index, example, has_mask)
    for origin in example.origins:
        say(f"{origin.start}:{origin.stop} from {origin.source}, {origin.file}, row {origin.row}", "dim")
    for part in shown_parts(example, decode_segments(example, vocabulary.reference)):
        if part.title:
            say(f"\n{part.title}: {part.tokens:,} tokens", "bold")
        for decoded in part.decoded:
            start, stop = decoded.segment.start, decoded.segment.stop
            console.show_segments([decoded], f"{stop - start:>6,} {f'{start}:{stop}':>11}")
    if not example.parts and any(segment.kind != "text" for segment in example.segments):
        say("")
        console.show_table(["tokens of", ""], list(_totals(example).items()))
