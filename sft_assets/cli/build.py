"""`sft-assets build` and `sft-assets clean`"""

import time
from collections.abc import Iterator
from pathlib import Path

from sft_assets.core.errors import UserError
from sft_assets.pipeline.clean import clean
from sft_assets.pipeline.detected_kinds import require_detected_kinds
from sft_assets.pipeline.location import store_for
from sft_assets.pipeline.pending import Pending, pending
from sft_assets.pipeline.pins import Pins
from sft_assets.pipeline.snapshot import take_snapshot
from sft_assets.recipe.load import load_recipe
from sft_assets.recipe.selection import Selection, select_all
from sft_assets.recipe.tokenizer import tokens_label
from sft_assets.shards.stored import stored_index
from sft_assets.stages.freeze import stored_tokenizer
from sft_assets.store.store import Store
from sft_assets.tokenizer.loading import ask_ahead
from sft_assets.views import console
from sft_assets.views.build_summary import show_dataset
from sft_assets.views.console import say
from sft_assets.workers.workers import Workers

KEPT_RUNS = 10


def run_build(path: Path, sources: list[str], datasets: list[str], dry_run: bool, repair: bool = False) -> None:
    if dry_run and repair:
        raise UserError(
            "--dry-run reads no stored file, so it can't be used with --repair. `sft-assets verify` only reads."
        )
    started = time.monotonic()
    console.show_log()
    recipe = load_recipe(path)
    everything, store = select_all(recipe), store_for(recipe)
    selection = everything.narrowed(sources, datasets) if sources or datasets else everything
    if dry_run:
        _show_pending(selection, store)
        return
    for part in selection.by_tokenizer():
        if not stored_tokenizer(part.tokenizer, store.for_tokenizer(part.tokenizer_name)):
            ask_ahead(part.tokenizer)  # while Dagster starts
    from sft_assets.defs.launch import materialize

    try:
        with Workers.of(recipe.executor, recipe.workers, console.progress) as workers:
            outcome = materialize(recipe, everything, selection, workers, repair)
    except KeyboardInterrupt:
        say("Stopped. Nothing published was harmed, and the next build resumes.", console=console.err)
        raise SystemExit(130) from None
    for name in outcome.published:
        show_dataset(name, store)
    if outcome.problems:
        raise UserError("\n".join(outcome.problems))
    if not selection.targets:
        _show_sources(selection, store)
    say(f"\nDone in {time.monotonic() - started:.1f} s.", "bold green")


def run_clean(path: Path, dry_run: bool) -> None:
    console.show_log()
    recipe = load_recipe(path)
    store, verb = store_for(recipe), "Would remove" if dry_run else "Removed"
    files, size = clean(select_all(recipe), store, dry_run)
    say(f"{verb} {files:,} files, {console.size(size)}.")
    home = store.root.dagster_home
    if len(list(home.glob("history/runs/*-*.db"))) > KEPT_RUNS:  # each run has one, and Dagster is slow to import
        from sft_assets.defs.history import remove_old_runs

        with store.writing():
            say(f"{verb} {remove_old_runs(home, KEPT_RUNS, dry_run):,} of the history's runs.")


def _show_pending(selection: Selection, store: Store) -> None:
    for warning in selection.warnings:
        console.show_warning(warning)
    pins, lines = Pins(store), list[str]()
    require_detected_kinds(selection, pins.of(selection.partitions.values()))
    for part in selection.by_tokenizer():
        lines += _pending_lines(pending(part, take_snapshot(part, store, pins)), part.tokenizer_name)
    for line in lines or ["Nothing to do: everything is up to date."]:
        say(line)


def _pending_lines(work: Pending, tokenizer_name: str | None) -> Iterator[str]:
    prefix = f"{tokenizer_name}/" if tokenizer_name else ""
    if work.tokenizer:
        yield f"{prefix}tokenizer: it is new or has changed"
    for key, why in work.sources.items():
        yield f"{prefix}tokens[{key}]: {why}"
    for name, dataset in work.datasets.items():
        yield f"{name}: {', '.join(dataset.steps)}" + (f" ({dataset.why})" if dataset.why else "")


def _show_sources(selection: Selection, store: Store) -> None:
    rows = []
    for part in selection.by_tokenizer():
        name = part.tokenizer_name
        for index in filter(None, (stored_index(key, store.for_tokenizer(name)) for key in part.partitions)):
            tally = index.tally
            rows.append((tokens_label(name, index.key), tally.read, tally.rejected_rows, tally.tokens))
    console.show_table(["source", "read", "rejected", "tokens"], rows)
