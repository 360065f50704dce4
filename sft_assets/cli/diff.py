"""`sft-assets diff`: what changed between two builds, and why."""

from itertools import groupby
from pathlib import Path

from sft_assets.cli.document import Document
from sft_assets.core.errors import UserError
from sft_assets.published.build import build_name
from sft_assets.questions.diff import Diff, diff
from sft_assets.questions.published_folder import Published, open_published
from sft_assets.questions.row_pairing import Change
from sft_assets.questions.samples import Sample, samples_of
from sft_assets.stages.changes import build_before
from sft_assets.store.root import Root
from sft_assets.views import console
from sft_assets.views.console import say
from sft_assets.views.escaping import one_line

_MOST_LINES = 30  # of causes, and of sources


def run_diff(first: Path, second: Path | None) -> Document:
    with open_published(second or first) as new, open_published(first if second else _folder_before(new)) as old:
        found = diff(old, new)
        samples = samples_of(found, old, new) if found.drawn else []
    builds = {name: {"path": one.home, "build": build_name(one.manifest)} for name, one in (("old", old), ("new", new))}
    for name, build in builds.items():
        say(f"{name}: {build['path']} (build {build['build']})", "dim")
    say(f"{found.headline}\n", "bold")
    _show_sources(found)
    _show_causes(found.causes)
    _show_samples(samples, found.counts or {})
    for line in found.lacks:
        console.show_warning(line)
    shown = {name: getattr(found, name) for name in ("counts", "causes", "tokens", "sources", "lacks")}
    return {**shown, "samples": samples, **builds}


def _folder_before(dataset: Published) -> Path:
    """Returns the build before this one, from the root that it lies in: under `datasets/`, or under `builds/`."""
    for home in (dataset.home, dataset.home.resolve()):
        for root in home.parents[1:3] if len(home.parents) > 2 else ():
            if folder := build_before(dataset.manifest, Root(root)):
                return folder
    raise UserError(
        f"No build before {dataset.home} is kept beside it: it is the first, a copy, or `clean` has removed that one. "
        "Name two folders, the older first."
    )


def _show_sources(found: Diff) -> None:
    """Shows a line for each source; of many, for those whose rows changed most."""
    by_changes = sorted(found.sources, key=lambda key: -_changed_rows(found.sources[key].counts))
    shown, rows = set(by_changes[:_MOST_LINES]), []
    for key, own in found.sources.items():
        if key in shown:
            tokens, share = f"{own.tokens.old:,} → {own.tokens.new:,}", f"{own.share.old:.1%} → {own.share.new:.1%}"
            rows.append((key, *(own.counts or {}).values(), tokens, share))
    console.show_table(["source", *(found.counts or ()), "train tokens", "share"], rows)
    if len(found.sources) > len(shown):
        say(f"and {len(found.sources) - len(shown):,} more sources, which --json lists", "dim")


def _changed_rows(counts: dict[str, int] | None) -> int:
    return sum(count for name, count in (counts or {}).items() if name != Change.same.name)


def _show_causes(causes: list[str]) -> None:
    if causes:
        say("\nwhy", "bold")
    for cause in causes[:_MOST_LINES]:
        say(f"  {one_line(cause)}")
    if len(causes) > _MOST_LINES:
        say(f"  and {len(causes) - _MOST_LINES:,} more, which --json lists", "dim")


def _show_samples(samples: list[Sample], counts: dict[str, int]) -> None:
    for change, own in groupby(samples, lambda sample: sample.change):
        say(f"\n{change}: {counts[change]:,}", "bold")
        for sample in own:
            say(f"  {sample.source}:{sample.file}:{sample.row}", "cyan")
            say(f"    {one_line(sample.text)}")
            for line in sample.detail:
                say(f"    {one_line(line)}", "dim")
