"""Read stored files before a build leans on them, so that the same build makes the damaged ones again."""

from pathlib import Path

import msgspec

from sft_assets.pipeline.pending import Pending
from sft_assets.recipe.selection import Selection
from sft_assets.shards.source_index import UNITS
from sft_assets.shards.stored import shard_seals, stored_index
from sft_assets.stages.builds import build_folder
from sft_assets.stages.publish import stored_manifest
from sft_assets.store.atomic import load_record
from sft_assets.store.bit_rot import warn_of_rot
from sft_assets.store.seals import Seal, Seals, seals_under
from sft_assets.store.store import Store
from sft_assets.tokenizer.frozen import unsound_file


class _AnyRecord(msgspec.Struct, frozen=True):
    """What is read here of a record of any stage: the files beside it that it seals, if it does."""

    files: dict[str, Seal] = {}


def expose_rot(selection: Selection, work: Pending, store: Store, everything: bool) -> bool:
    """Reads what the pending work will use, or everything, and tells whether any of it was damaged."""
    rotten = store.rot.mark_rotten(
        _all_seals(selection, store) if everything else _needed_seals(selection, work, store)
    )
    tokenizer = store.root.tokenizer
    if (everything or work) and not work.tokenizer and (path := unsound_file(tokenizer)):
        (tokenizer / "tokenizer.json").unlink()  # without it, the tokenizer is pending
        rotten.append(path)
    if everything:
        rotten += [path for key in selection.partitions for path in _expose_shard_records(key, store)]
    warn_of_rot(rotten)
    return bool(rotten)


def _needed_seals(selection: Selection, work: Pending, store: Store) -> Seals:
    seals: dict[Path, Seal] = {}
    for name, own in work.datasets.items():
        seals |= shard_seals(selection.targets[name].partitions, store) if own.steps != ["published"] else {}
        folders = list(store.root.work(name).glob("*/"))
        if "mix" not in own.steps:
            seals |= _sealed_in(folders)
        elif "curated" not in own.steps:
            seals |= _sealed_in([folder for folder in folders if (folder / "curated.json").exists()])
    return seals


def _all_seals(selection: Selection, store: Store) -> Seals:
    seals = dict(shard_seals(selection.partitions, store))
    indexes = filter(None, (stored_index(key, store) for key in selection.partitions))
    seals |= _sealed_in(list({store.root.shards / file.key for index in indexes for file in index.files}))  # scans
    for name in selection.targets:
        seals |= _sealed_in(list(store.root.work(name).glob("*/")))
        seals |= _published_seals(name, store)
    return seals


def _sealed_in(folders: list[Path]) -> Seals:
    """Returns the seals that the records in these folders hold, such as those of a plan or an output."""
    seals: dict[Path, Seal] = {}
    for path in (path for folder in folders for path in folder.glob("*.json")):
        if record := load_record(path, _AnyRecord):
            seals |= seals_under(path.parent, record.files)
    return seals


def _published_seals(dataset: str, store: Store) -> Seals:
    """Returns seals for the published files, which are not links to the stored ones in a root that was copied."""
    manifest = stored_manifest(dataset, store)
    if manifest is None:
        return {}
    folders = (store.root.published(dataset), build_folder(manifest, store.root))
    entries = {folder / name: entry for folder in folders for name, entry in manifest.files.items()}
    return {
        path: Seal(own.size, path.stat().st_mtime_ns, own.xxh128) for path, own in entries.items() if path.is_file()
    }


def _expose_shard_records(source_key: str, store: Store) -> list[Path]:
    """Returns the records of a source's shards that are lost. Its index then goes too, which makes it pending."""
    index, shards = stored_index(source_key, store), store.root.shards
    if index is None:
        return []
    paths = [shards / folder / UNITS for folder in dict.fromkeys(file.folder for file in index.files)]
    unbundled = (shard for file, shard in index.shards() if file.folder == file.key)
    paths += [(shards / shard.name).with_suffix(".json") for shard in unbundled]
    lost = [path for path in paths if load_record(path, msgspec.Raw) is None]
    if lost:
        store.root.tokens(source_key).unlink()
    return lost
