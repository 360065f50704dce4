"""A dataset's builds, each in a folder whose name changes with its bytes: `builds/<dataset>/<name>`."""

import logging
import os
import re
import shutil
import uuid
from contextlib import suppress
from pathlib import Path

import msgspec

from sft_assets.formats import OUTPUTS
from sft_assets.published.build import NAME_DIGITS, build_name
from sft_assets.published.inputs import CARD, RECIPE
from sft_assets.published.manifest import Manifest
from sft_assets.store.atomic import load_record, new_folder, save_record
from sft_assets.store.fingerprint import checksum
from sft_assets.store.root import Root

log = logging.getLogger(__name__)

_HISTORY = "history.json"
_OF_THE_SYSTEM = (".nfs", ".DS_Store")


class History(msgspec.Struct, frozen=True):
    """The order in which builds were published, which their times would lose in a copy."""

    builds: list[str]  # the newest last
    version: int = 1


def build_folder(manifest: Manifest, root: Root) -> Path:
    return root.builds(manifest.dataset) / build_name(manifest)


def manifest_in(folder: Path) -> Manifest | None:
    return load_record(folder / "manifest.json", Manifest)


def kept_builds(dataset: str, root: Root) -> list[Path]:
    """Returns the folders of a dataset's builds, the newest last. Any that its history lacks come first, by time."""
    places = {name: place for place, name in enumerate(_history(dataset, root))}
    folders = [folder for folder in root.builds(dataset).glob("*/") if _is_build(folder)]
    return sorted(folders, key=lambda folder: (places.get(folder.name, -1), folder.stat().st_mtime_ns))


def is_newest(manifest: Manifest, root: Root) -> bool:
    return _history(manifest.dataset, root)[-1:] == [build_name(manifest)]


def note_as_newest(manifest: Manifest, root: Root) -> None:
    if not is_newest(manifest, root):
        name = build_name(manifest)
        earlier = [folder.name for folder in kept_builds(manifest.dataset, root) if folder.name != name]
        save_record(root.builds(manifest.dataset) / _HISTORY, History([*earlier, name]))


def sound_manifest(folder: Path) -> Manifest | None:
    """Returns the manifest of a build, if it is there and all its files read as they should."""
    manifest = manifest_in(folder)
    entries = manifest.files.items() if manifest else ()
    is_sound = all((folder / name).is_file() and checksum(folder / name) == entry.xxh128 for name, entry in entries)
    return manifest if is_sound else None


def keep_released_build(manifest: Manifest, root: Root) -> None:
    """Gives a dataset that release 0.1 published a folder among the builds, unless it has lost a file."""
    if "build" not in manifest.fingerprints and not build_folder(manifest, root).exists():
        with suppress(FileNotFoundError):
            link_build(manifest, root.published(manifest.dataset), build_folder(manifest, root), root)
            note_as_newest(manifest, root)


def set_aside_additions(manifest: Manifest, before: Manifest | None, root: Root) -> None:
    """Moves what others put in a dataset's folder, such as notes or checkpoints, to where no build or `clean` takes it.

    So it does with a card or a recipe that someone wrote or edited there. What lies inside a format's folder is a
    trainer's cache of the old data, and goes with that.
    """
    folder = root.published(manifest.dataset)
    ours = {"manifest.json", *OUTPUTS, *(name.partition("/")[0] for name in manifest.files)}
    for name in (CARD, RECIPE):
        ours_are = {own.files[name].xxh128 for own in (manifest, before) if own and name in own.files}
        if (folder / name).is_file() and checksum(folder / name) not in ours_are:
            ours.remove(name)
    added = sorted(own for own in folder.glob("*") if own.name not in ours and not own.name.startswith(_OF_THE_SYSTEM))
    aside = root.builds(manifest.dataset) / f"set-aside-{uuid.uuid4().hex[:8]}"
    for path in added:
        aside.mkdir(exist_ok=True)
        shutil.move(path, aside)
        log.warning("%s is no part of the dataset, whose folder is being replaced. It is now in %s.", path, aside)


def link_build(manifest: Manifest, source: Path, target: Path, root: Root) -> None:
    """Replaces `target` with a folder of the same files as `source`, in one step."""
    with new_folder(target, root.scratch, synced=True) as folder:
        for name in (*manifest.files, "manifest.json"):
            link(source / name, folder / name)


def link(source: Path, target: Path) -> None:
    target.parent.mkdir(parents=True, exist_ok=True)
    try:
        os.link(source, target)
    except OSError:  # another file system, or one without hard links
        shutil.copy2(source, target)


def _history(dataset: str, root: Root) -> list[str]:
    history = load_record(root.builds(dataset) / _HISTORY, History)
    return history.builds if history else []


def _is_build(folder: Path) -> bool:
    is_ours = (folder / "manifest.json").exists() or (folder / "index" / "files.json").exists()
    return is_ours and re.fullmatch(f"[0-9a-f]{{{NAME_DIGITS}}}", folder.name) is not None
