"""Load a stage's value for the stage after it, and refuse one that is out of date.

Stages may run in separate processes on separate days, and Dagster's own staleness doesn't see into files.
"""

from pathlib import Path

from sft_assets.core.errors import UserError
from sft_assets.curation.curated import Curated
from sft_assets.mixing.plan import Plan
from sft_assets.pipeline.pending import pending
from sft_assets.pipeline.pins import Pins
from sft_assets.pipeline.snapshot import take_snapshot
from sft_assets.recipe.selection import Selection, Target
from sft_assets.recipe.tokenizer import TokenizerSpec, tokens_label
from sft_assets.stages.builds import build_folder, sound_manifest
from sft_assets.stages.curating.curate_keys import curated_fingerprint, curated_inputs, stored_curated
from sft_assets.stages.freeze import stored_tokenizer
from sft_assets.stages.mix import checked_inputs, plan_fingerprint, stored_plan
from sft_assets.stages.publish import stored_manifest
from sft_assets.stages.token_keys import stored_tokens, why_stale
from sft_assets.stages.tokenize import Tokenized
from sft_assets.stages.write import WrittenOutput, stored_output
from sft_assets.store.store import Store


def load_tokens(target: Target, spec: TokenizerSpec, store: Store, pins: Pins) -> Tokenized:
    """Returns the tokens of a dataset's sources. Those that are not current are among its failures."""
    store = store.for_tokenizer(target.tokenizer_name)
    tokenizer = stored_tokenizer(spec, store)
    if tokenizer is None:
        raise UserError(f"{target.name} can't be mixed: the tokenizer is missing or out of date. Build it first.")
    pinned = pins.of(target.partitions.values(), ask_hub=False)
    tokens = Tokenized(tokenizer, {}, dict(pinned.failures))
    for key, source in pinned.sources.items():
        stored = stored_tokens(key, store)
        if why := why_stale(source, tokenizer, stored):
            label = tokens_label(target.tokenizer_name, key)
            tokens.failures[key] = f"{label}: its tokens are not current ({why}). Build it first."
        elif stored:
            tokens.indexes[key] = stored.index
    return tokens


def load_curated(target: Target, tokens: Tokenized, store: Store, pins: Pins) -> Curated:
    checked_inputs(target, tokens, store)
    curated = stored_curated(target, _curated_key(target, pins), store)
    if curated is None:
        raise UserError(f"{target.name}/curated is missing or out of date. Build it first.")
    return curated


def load_plan(target: Target, tokens: Tokenized, store: Store, pins: Pins) -> Plan:
    sources = checked_inputs(target, tokens, store).sources
    curated_key = _curated_key(target, pins) if target.is_curated else None
    plan = stored_plan(target, plan_fingerprint(target, sources, tokens.tokenizer, curated_key), sources, store)
    if plan is None:
        raise UserError(f"{target.name}/mix is missing or out of date. Build it first.")
    return plan


def load_output(target: Target, plan: Plan, format: str) -> WrittenOutput:
    output = stored_output(target, plan, format)
    if output is None:
        raise UserError(
            f"{target.name}/{format} is missing, out of date or changed since it was written. Build it first."
        )
    return output


def load_published(target: Target, store: Store) -> Path:
    """Returns the folder of a dataset's published build, having read its files against their checksums."""
    manifest = stored_manifest(target.name, store)
    if manifest is None or not build_folder(manifest, store.root).is_dir():
        raise UserError(f"{target.name} has no published build in {store.root.path}. Build it first.")
    folder = build_folder(manifest, store.root)
    if sound_manifest(folder) is None:
        raise UserError(f"{folder} is damaged. `sft-assets build --repair` makes it again.")
    return folder


def why_behind(target: Target, selection: Selection, store: Store, pins: Pins) -> str | None:
    """Returns why a build would now work on a dataset, or None if it is up to date."""
    alone = selection.narrowed([], [target.name]).part(target.tokenizer_name)
    work = pending(alone, take_snapshot(alone, store, pins))
    if work.sources:
        key, why = next(iter(work.sources.items()))
        return f"{tokens_label(target.tokenizer_name, key)}: {why}"
    return work.datasets[target.name].why if work.datasets else None


def _curated_key(target: Target, pins: Pins) -> str:
    sources = pins.of(target.partitions.values(), ask_hub=False).sources
    return curated_fingerprint(curated_inputs(target, sources, pins.benchmarks(target.benchmarks, ask_hub=False)))
