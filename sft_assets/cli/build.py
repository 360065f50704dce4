"""`sft-assets build` and `sft-assets clean`"""

import time
from pathlib import Path
from typing import TYPE_CHECKING

from sft_assets.cli.document import Document, Failed
from sft_assets.cli.dry_run import show_pending
from sft_assets.core.errors import UserError
from sft_assets.pipeline.begin import begin, give_head_start
from sft_assets.pipeline.clean import clean
from sft_assets.pipeline.location import store_for
from sft_assets.published.manifest import Manifest, read_manifest
from sft_assets.recipe.load import load_recipe
from sft_assets.recipe.model import Recipe
from sft_assets.recipe.selection import Selection, select_all
from sft_assets.recipe.tokenizer import tokens_label
from sft_assets.shards.stored import stored_index
from sft_assets.stages.builds import build_folder, manifest_in
from sft_assets.stages.changes import changes_of
from sft_assets.stages.freeze import stored_tokenizer
from sft_assets.store.distrust import until_trusted
from sft_assets.store.store import Store
from sft_assets.tokenizer.loading import ask_ahead
from sft_assets.views import console
from sft_assets.views.build_summary import rows_of_sources, show_dataset
from sft_assets.views.console import say
from sft_assets.workers.workers import Workers

if TYPE_CHECKING:
    from sft_assets.defs.launch import Outcome

KEPT_RUNS = 10


def run_build(
    path: Path, sources: list[str], datasets: list[str], dry_run: bool, repair: bool = False, check: bool = False
) -> Document:
    if (dry_run or check) and repair:
        flag = "--check" if check else "--dry-run"
        raise UserError(
            f"{flag} reads no stored file, so it can't be used with --repair. `sft-assets verify` only reads."
        )
    started = time.monotonic()
    console.show_log()
    recipe = load_recipe(path)
    everything, store = select_all(recipe), store_for(recipe)
    selection = everything.narrowed(sources, datasets) if sources or datasets else everything
    if dry_run or check:
        return show_pending(selection, store, check)
    for part in selection.by_tokenizer():
        if not stored_tokenizer(part.tokenizer, store.for_tokenizer(part.tokenizer_name)):
            ask_ahead(part.tokenizer)  # while Dagster starts
    before = {name: manifest_in(store.root.published(name)) for name in selection.targets}
    try:
        with Workers.of(recipe.executor, recipe.workers, console.progress) as workers:
            outcome = until_trusted(store, lambda: _materialize(recipe, everything, selection, workers, repair))
    except KeyboardInterrupt:
        say("Stopped. Nothing published was harmed, and the next build resumes.", console=console.err)
        raise
    document: Document = {"datasets": {}}
    for name in outcome.published:
        manifest = read_manifest(store.root.published(name))
        changes = None if manifest == before[name] else changes_of(manifest, store.root)
        show_dataset(name, store, changes)
        document["datasets"][name] = _describe_dataset(manifest, store) | {"changes": changes}
    if outcome.problems:
        raise Failed("\n".join(outcome.problems), document)
    if not selection.targets:
        document["sources"] = _show_sources(selection, store)
    say(f"\nDone in {time.monotonic() - started:.1f} s.", "bold green")
    return document


def run_clean(path: Path, dry_run: bool) -> Document:
    console.show_log()
    recipe = load_recipe(path)
    store, verb = store_for(recipe), "Would remove" if dry_run else "Removed"
    files, size = clean(select_all(recipe), store, dry_run)
    say(f"{verb} {files:,} files, {console.size(size)}.")
    home, runs = store.root.dagster_home, 0
    if len(list(home.glob("history/runs/*-*.db"))) > KEPT_RUNS:  # each run has one, and Dagster is slow to import
        from sft_assets.defs.history import remove_old_runs

        with store.writing():
            runs = remove_old_runs(home, KEPT_RUNS, dry_run)
        say(f"{verb} {runs:,} of the history's runs.")
    return {"files": files, "bytes": size, "runs": runs}


def _materialize(
    recipe: Recipe, everything: Selection, selection: Selection, workers: Workers, repair: bool
) -> "Outcome":
    store = store_for(recipe)
    with store.writing():
        begun = begin(selection, store, workers, repair)
        give_head_start(begun)
        from sft_assets.defs.launch import materialize  # only now, so that the workers are busy while it is imported

        return materialize(recipe, everything, begun)


def _describe_dataset(manifest: Manifest, store: Store) -> Document:
    address = store.address_of(manifest.dataset)
    return {"folder": build_folder(manifest, store.root), "address": address, "manifest": manifest}


def _show_sources(selection: Selection, store: Store) -> Document:
    sources = {}
    for part in selection.by_tokenizer():
        name = part.tokenizer_name
        for index in filter(None, (stored_index(key, store.for_tokenizer(name)) for key in part.partitions)):
            tally = index.tally
            figures = {"read": tally.read, "rejected": tally.rejected_rows, "tokens": tally.tokens}
            sources[tokens_label(name, index.key)] = figures
    rows = [
        (title, *(sum(sources[label][figure] for label in labels) for figure in ("read", "rejected", "tokens")))
        for title, labels in rows_of_sources(sources).items()
    ]
    console.show_table(["source", "read", "rejected", "tokens"], rows)
    return sources
