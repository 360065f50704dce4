"""What a build prints of a published dataset."""

from collections import Counter
from collections.abc import Iterable

from sft_assets.core.dataset_rules import DEFAULT_MAX_LENGTH
from sft_assets.kinds import KINDS
from sft_assets.published.build import KEPT_BUILDS, build_name
from sft_assets.published.ledger import summarize_drops
from sft_assets.published.manifest import Manifest, read_manifest
from sft_assets.store.store import Store
from sft_assets.views import console
from sft_assets.views.balance_table import balance_line
from sft_assets.views.console import say
from sft_assets.views.escaping import one_line

_MOST_REASONS = 5
_MOST_LINES = 12  # of each sort. The report and the manifest have them all.


def show_dataset(dataset: str, store: Store, changes: str | None = None) -> None:
    folder = store.root.published(dataset)
    manifest = read_manifest(folder)
    say(f"\n{manifest.dataset}", "bold")
    _show_sources(manifest)
    for name, split in manifest.splits.items():
        ratio = (
            f", mask ratio {split.trained_tokens / split.tokens:.3f}"
            if manifest.masked and split.trained_tokens
            else ""
        )
        say(f"{name}: {split.examples:,} {manifest.noun_for(split.examples)}, {split.tokens:,} tokens{ratio}")
    if line := balance_line(manifest):
        say(f"balance: {line}")
    if cut := sum(share.cut for share in manifest.mix.values()):
        say(f"cut: {cut:,} shortened to max_length {manifest.settings['max_length'] or DEFAULT_MAX_LENGTH}", "yellow")
    _show_lost_tokens(manifest)
    if manifest.shared_prompts:
        say(
            f"overlap: in {manifest.shared_prompts:,} of the validation rows, the first question is also in train. "
            "`by: prompt` under `validation` keeps each question on one side."
        )
    for line in _few(
        [f"{key}: {'; '.join(map(str, counts))}" for key, counts in manifest.rules.items()], "sources' rules"
    ):
        say(line)
    for summary in summarize_drops(manifest, folder, each=1)[:_MOST_REASONS]:
        drop = summary.first[0]
        origin = f"{drop.source}, {drop.file}, row {drop.row}"
        say(f"rejected: {summary.count:,} {summary.reason}, such as {origin}: {drop.detail}", "yellow")
    for warning in _few(manifest.warnings, "warnings"):
        console.show_warning(warning)
    if changes:
        say(one_line(changes))
    _show_paths(manifest, store)


def _show_lost_tokens(manifest: Manifest) -> None:
    for fate in ("cut", "left_out", "unused"):
        by_reason = sum((Counter(getattr(account, fate)) for account in manifest.tokens.values()), Counter[str]())
        if by_reason:
            reasons = ", ".join(f"{count:,} {reason}" for reason, count in by_reason.most_common())
            say(f"tokens {fate.replace('_', ' ')}: {reasons}")


def _show_paths(manifest: Manifest, store: Store) -> None:
    builds = store.root.builds(manifest.dataset)
    say(f"train from: {builds / build_name(manifest)}/  ({', '.join(manifest.formats)}, report.html)", "cyan")
    say(f"also at: {store.address_of(manifest.dataset)}/, until the next build replaces it")
    if (count := len(list(builds.glob("[!.]*/")))) > KEPT_BUILDS:
        say(f"{count:,} builds are on disk; `sft-assets clean` keeps the last {KEPT_BUILDS}")


def _few(lines: list[str], what: str) -> list[str]:
    if len(lines) <= _MOST_LINES + 1:
        return lines
    return [*lines[:_MOST_LINES], f"{len(lines) - _MOST_LINES:,} more {what} are in report.html."]


def rows_of_sources(keys: Iterable[str]) -> dict[str, list[str]]:
    """Returns the rows of a short table, each with the keys that it sums: a source's subsets, if there are many."""
    rows = {key: [key] for key in keys}
    if len(rows) > _MOST_LINES:
        by_source: dict[str, list[str]] = {}
        for key in rows:
            by_source.setdefault(key.partition("/")[0], []).append(key)
        rows = {f"{name}/* ({len(own):,})" if own[1:] else own[0]: own for name, own in by_source.items()}
    if len(rows) > _MOST_LINES:
        rest = [key for title in list(rows)[_MOST_LINES - 1 :] for key in rows.pop(title)]
        rows[f"{len(rest):,} more"] = rest
    return rows


def _show_sources(manifest: Manifest) -> None:
    rows = []
    for title, keys in rows_of_sources(manifest.sources).items():
        accounts, shares = [manifest.sources[key] for key in keys], [manifest.mix[key] for key in keys]
        counts = [(own.read, own.written, own.unused, sum(own.rejected.values())) for own in accounts]
        masked = [share for share in shares if share.tokens and KINDS[share.kind].has_mask]
        ratio = (
            f"{sum(own.trained_tokens for own in masked) / sum(own.tokens for own in masked):.3f}" if masked else "-"
        )
        rows.append((title, *map(sum, zip(*counts, strict=True)), sum(share.tokens for share in shares), ratio))
    console.show_table(["source", "read", "written", "unused", "rejected", "tokens", "mask ratio"], rows)
