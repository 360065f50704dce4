"""`sft-assets trace`: where a row went, or why it went nowhere."""

import shlex
from pathlib import Path

from sft_assets.cli.document import Document
from sft_assets.core.drops import REASONS
from sft_assets.published.manifest import Manifest
from sft_assets.questions.published_folder import open_published
from sft_assets.questions.trace import Trace, parse_origin, trace
from sft_assets.views.console import say, show_warning

_MOST_EXAMPLES = 20


def run_trace(path: Path, origin: str) -> Document:
    with open_published(path) as dataset:
        traced = trace(dataset, *parse_origin(dataset, origin))
    fate = f"{traced.fate}, {traced.reason}" if traced.reason else traced.fate
    say(f"{traced.source}, {traced.file}, row {traced.row}: {fate}", "bold")
    if traced.reason in REASONS:
        say(REASONS[traced.reason].meaning)
    if traced.detail:
        say(f"detail: {traced.detail}")
    if traced.match:
        say(f"match: {traced.match}, score {traced.score or 0:.2f}")
    if traced.examples:
        _show_examples(path, dataset.manifest, traced)
    for line in traced.lacks:
        show_warning(line)
    return vars(traced)


def _show_examples(path: Path, manifest: Manifest, traced: Trace) -> None:
    first, count = traced.examples[0], len(traced.examples)
    numbers = ", ".join(str(place.index) for place in traced.examples[:_MOST_EXAMPLES])
    more = f" and {count - _MOST_EXAMPLES:,} more" if count > _MOST_EXAMPLES else ""
    say(f"in {first.split}, {manifest.noun_for(count)} {numbers}{more}")
    if manifest.formats != ["messages"]:
        say(f"sft-assets inspect {shlex.quote(str(path))} {first.index} --split {first.split}", "dim")
