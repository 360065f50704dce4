"""Remove what no recipe of a root uses: shards, working files and old builds. What is under `datasets/` stays."""

import logging
import os
import stat
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

from sft_assets.core.errors import UserError
from sft_assets.published.build import KEPT_BUILDS
from sft_assets.published.manifest import Manifest
from sft_assets.recipe.partitions import Partition
from sft_assets.recipe.selection import Selection, Target
from sft_assets.shards.bundles import bundles_with
from sft_assets.shards.stored import stored_index
from sft_assets.stages.builds import build_folder, kept_builds
from sft_assets.stages.claims import Claim, claims_of_others, own_file_keys
from sft_assets.stages.curating.curate_keys import unused_scans
from sft_assets.stages.freeze import stored_tokenizer
from sft_assets.stages.pin import pin
from sft_assets.stages.publish import stored_manifest
from sft_assets.stages.token_keys import file_key, token_settings
from sft_assets.stages.write import output_fingerprint
from sft_assets.store.atomic import discard, leftovers_of
from sft_assets.store.distrust import distrusts
from sft_assets.store.root import Root, split_tokens_key
from sft_assets.store.store import Store
from sft_assets.tokenizer.frozen import TokenizerInfo

log = logging.getLogger(__name__)


def clean(selection: Selection, store: Store, dry_run: bool = False) -> tuple[int, int]:
    """Returns how many files were removed, and the bytes that this freed."""
    root = store.root
    with store.writing():
        others = claims_of_others(store, selection.targets)
        parts = [(part, store.for_tokenizer(part.tokenizer_name)) for part in selection.by_tokenizer()]
        wanted = {key for part, view in parts for key in _wanted_file_keys(part, view)}
        wanted |= {key for other in others for key in _claimed_file_keys(other, root)}
        wanted |= bundles_with(wanted, store)
        sources = {view.root.tokens_key(key) for part, view in parts for key in part.partitions}
        sources |= {key for other in others for key in (*other.file_keys, *other.unfinished)}
        unused = [*_unused_of_sources(sources, wanted, root), *_unused_of_datasets(selection, others, store)]
        unused += unused_scans(root, wanted, set(unused))
        unused += _unused_of_tokenizers({*selection.parts, *(split_tokens_key(key)[0] for key in sources)}, root)
        unused += [] if others else _unused_benchmarks(selection, root)  # others may have pinned them
        figures = _files_and_bytes(unused)
        if not dry_run:
            _remove(unused, root)
            # A machine that has not built yet doesn't know which shards are wanted.
            if store.mirror and all(stored_index(key, view) for part, view in parts for key in part.partitions):
                store.mirror.remove_shards_except(wanted)
    return figures


def _wanted_file_keys(part: Selection, store: Store) -> list[str]:
    tokenizer = stored_tokenizer(part.tokenizer, store)
    return [key for partition in part.partitions.values() for key in _file_keys(partition, tokenizer, store)]


def _file_keys(partition: Partition, tokenizer: TokenizerInfo | None, store: Store) -> list[str]:
    """Returns the keys of the shards that the next build needs, or where that can't be known, those of the last."""
    if tokenizer and not partition.spec.limit:
        try:
            source = pin(partition, store, ask_hub=False)
            settings = token_settings(source, tokenizer, distrusts(store))
            return [file_key(settings, file, None) for file in source.raw.listing.files]
        except UserError:
            pass
    index = stored_index(partition.key, store)
    # The index may be another recipe's, of a source with the same key.
    return own_file_keys(partition.key, store) + ([file.key for file in index.files] if index else [])


def _claimed_file_keys(claim: Claim, root: Root) -> Iterator[str]:
    """Yields the keys of another recipe's shards. If its build stopped short, any that is newer may be its."""
    for keys in claim.file_keys.values():
        yield from keys
    if claim.unfinished:
        since = min(claim.unfinished.values())
        yield from (folder.name for folder in root.shards.glob("*") if folder.stat().st_mtime_ns >= since)


def _unused_of_sources(tokens_keys: set[str], folders: set[str], root: Root) -> list[Path]:
    shards = [folder for folder in root.shards.glob("*") if folder.name not in folders]
    drafts = [draft for name in folders for draft in (root.shards / name).glob(".*.draft")]
    records = {path for record in (root.raw, root.tokens, root.rejected) for path in record("").parent.glob("*")}
    for tokenizer_name, source in map(split_tokens_key, tokens_keys):
        view = Root(root.path, tokenizer_name)
        records -= {root.raw(source), view.tokens(source), view.rejected(source)}
    return [*shards, *drafts, *records]


def _unused_of_tokenizers(names: set[str | None], root: Root) -> list[Path]:
    """Returns the frozen tokenizers other than these and the first, and what freezing these left."""
    kept = {Root(root.path, name).tokenizer for name in {None, *names}}
    return [*(set(root.all_tokenizers()) - kept), *(leftover for folder in kept for leftover in leftovers_of(folder))]


def _unused_benchmarks(selection: Selection, root: Root) -> set[Path]:
    return set(root.benchmark("").parent.glob("*")) - set(map(root.benchmark, selection.benchmarks))


def _unused_of_datasets(selection: Selection, others: list[Claim], store: Store) -> Iterator[Path]:
    root = store.root
    known = {folder.name for parent in (root.work(""), root.builds("")) for folder in parent.glob("*/")}
    for name in sorted(known - {name for other in others for name in other.datasets}):
        manifest = stored_manifest(name, store)
        if name in selection.targets:
            in_use = _published_from(selection.targets[name], manifest)
            yield from (folder for folder in root.work(name).glob("*") if folder.name not in in_use)
        elif root.work(name).exists():
            yield root.work(name)
        is_wanted = name in selection.targets or os.path.lexists(root.published(name))
        yield from _old_builds(name, manifest, root) if is_wanted else kept_builds(name, root)
        yield from leftovers_of(root.published(name))
        yield from root.builds(name).glob(".*.draft")
        yield from root.builds(name).glob(".*.previous*")


def _published_from(target: Target, manifest: Manifest | None) -> set[str]:
    """Returns the names of the working folders that the published build was made from, and the recipe still wants."""
    if manifest is None:
        return set()
    formats = set(target.formats) & set(manifest.formats)
    outputs = {output_fingerprint(target, manifest.fingerprints["mix"], format) for format in formats}
    return {*manifest.fingerprints.values(), *outputs}


def _old_builds(dataset: str, manifest: Manifest | None, root: Root) -> list[Path]:
    current = build_folder(manifest, root) if manifest else None
    return sorted(kept_builds(dataset, root), key=lambda folder: folder == current)[:-KEPT_BUILDS]


def _files_and_bytes(paths: list[Path]) -> tuple[int, int]:
    """Counts the files under these paths, and the bytes of those that have no other link."""
    found = [file.lstat() for path in paths for file in (path, *path.rglob("*"))]
    links = Counter((own.st_dev, own.st_ino, own.st_nlink, own.st_size) for own in found if stat.S_ISREG(own.st_mode))
    return links.total(), sum(size for (_, _, all_links, size), count in links.items() if count == all_links)


def _remove(paths: list[Path], root: Root) -> None:
    for path in paths:
        if path.is_dir() and not path.is_symlink():
            discard(path, root.scratch)
        else:
            path.unlink()
    for path in [*filter(Path.exists, paths), *root.scratch.glob("*")]:
        log.warning("%s can't be removed. It is in use, or not yours to delete; a later `clean` tries again.", path)
