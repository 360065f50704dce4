"""`sft-assets search`: the examples that hold a text."""

from pathlib import Path

from rich.text import Text

from sft_assets.cli.document import Document
from sft_assets.core.shortening import shortened
from sft_assets.questions.published_folder import open_published
from sft_assets.questions.query import make_query
from sft_assets.questions.search import Excerpt, search
from sft_assets.views import console
from sft_assets.views.console import say
from sft_assets.views.escaping import one_line

_SHOWN = 20
_LONGEST_HIT = 200


def run_search(path: Path, text: str, is_pattern: bool, trained: bool, limit: int | None, as_json: bool) -> Document:
    query = make_query(text, is_pattern)
    if limit is None and not as_json:
        limit = _SHOWN
    with open_published(path) as dataset:
        found = search(dataset, query, trained_only=trained, limit=limit, excerpts=0 if as_json else limit or 0)
    for match, excerpt in zip(found.matches, found.excerpts, strict=False):
        say(f"{match.split} {match.index}  {match.source}:{match.file}:{match.row}", "cyan")
        _show(excerpt)

    total = found.by_source.total()
    sources = ", ".join(f"{count:,} in {key}" for key, count in found.by_source.most_common(_SHOWN))
    where = " in trained text" if trained else ""
    say(f"{total:,} {'match' if total == 1 else 'matches'}{where}{': ' if total else ''}{sources}", "bold")
    if total > len(found.matches):
        say(f"{len(found.matches):,} listed; --limit lists more.", "dim")
    if trained and not any(split.trained_tokens for split in dataset.manifest.splits.values()):
        console.show_warning(f"No token of {dataset.manifest.plural} is trained, so --trained finds nothing.")
    return {"matches": found.matches, "total": total, "by_source": dict(found.by_source)}


def _show(excerpt: Excerpt) -> None:
    hit = shortened(excerpt.hit, _LONGEST_HIT)
    line = Text.assemble("    ", one_line(excerpt.before), (one_line(hit), "bold reverse"), one_line(excerpt.after))
    console.out.print(line, soft_wrap=True)
