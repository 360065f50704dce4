"""What a build prints of a published dataset."""

from collections import Counter

from sft_assets.kinds import KINDS
from sft_assets.published.build import KEPT_BUILDS, build_name
from sft_assets.published.ledger import summarize_drops
from sft_assets.published.manifest import Manifest, read_manifest
from sft_assets.store.store import Store
from sft_assets.views import console
from sft_assets.views.console import say
from sft_assets.views.parts import balance_line

_MOST_REASONS = 5


def show_dataset(dataset: str, store: Store) -> None:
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
        say(f"{name}: {split.examples:,} {manifest.plural}, {split.tokens:,} tokens{ratio}")
    if line := balance_line(manifest):
        say(f"balance: {line}")
    if cut := sum(share.cut for share in manifest.mix.values()):
        say(f"cut: {cut:,} shortened to max_length {manifest.settings['max_length']}", "yellow")
    _show_lost_tokens(manifest)
    if manifest.shared_prompts:
        say(f"shared: {manifest.shared_prompts:,} validation rows have a first question that is also in train")
    for key, counts in manifest.rules.items():
        say(f"{key}: {'; '.join(map(str, counts))}")
    for summary in summarize_drops(manifest, folder, each=1)[:_MOST_REASONS]:
        drop = summary.first[0]
        origin = f"{drop.source}, {drop.file}, row {drop.row}"
        say(f"rejected: {summary.count:,} {summary.reason}, such as {origin}: {drop.detail}", "yellow")
    for warning in manifest.warnings:
        console.show_warning(warning)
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


def _show_sources(manifest: Manifest) -> None:
    rows = []
    for key, account in manifest.sources.items():
        share = manifest.mix[key]
        ratio = f"{share.trained_tokens / share.tokens:.3f}" if share.tokens and KINDS[share.kind].has_mask else "-"
        rejected = sum(account.rejected.values())
        rows.append((key, account.read, account.written, account.unused, rejected, share.tokens, ratio))
    console.show_table(["source", "read", "written", "unused", "rejected", "tokens", "mask ratio"], rows)
