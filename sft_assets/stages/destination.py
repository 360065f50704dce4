"""Refuse a dataset's folder that can't be replaced, or must not be. A build asks before its work, and again after."""

import os
from pathlib import Path

from sft_assets.core.errors import UserError
from sft_assets.core.system_errors import broken_link
from sft_assets.stages.builds import manifest_in
from sft_assets.stages.claims import require_unclaimed
from sft_assets.store.root import Root, require_replaceable
from sft_assets.store.store import Store
from sft_assets.tokenizer.frozen import RECORD


def require_publishable(dataset: str, store: Store) -> None:
    folder, builds = store.root.published(dataset), store.root.builds(dataset)
    for own in (folder.parent, folder, builds.parent, builds):
        _require_folder(own)
    real = folder.resolve()
    if real.is_mount():
        raise UserError(f"{folder} is a mount point, which a build can't replace. Mount the folder above it instead.")
    if other := _same_place(dataset, store.root):
        raise UserError(f"{folder} is a link into {other}, which a build would overwrite. Remove the link.")
    require_replaceable(folder, "index/files.json", f"tokenizer/{RECORD}")
    for parent in (real.parent, builds.resolve()):
        nearest = next(own for own in (parent, *parent.parents) if own.exists())
        if not os.access(nearest, os.W_OK | os.X_OK):
            raise UserError(f"Can't write to {nearest}. Check its owner, its permissions and how it is mounted.")
    require_unclaimed(dataset, store)


def _require_folder(path: Path) -> None:
    """Raises if something is at `path`, and it is neither a folder nor a link to one."""
    if message := broken_link(path):
        raise UserError(message)
    if path.exists() and not path.is_dir():
        raise UserError(f"{path} is a file, where a build needs a folder. Move it, or choose another `root`.")


def _same_place(dataset: str, root: Root) -> Path | None:
    """Returns another folder of the root that the dataset's folder is a link into."""
    folder = root.published(dataset)
    if not folder.is_symlink():
        return None
    real = folder.resolve()
    manifest = manifest_in(real)
    if manifest and manifest.dataset != dataset and root.published(manifest.dataset).resolve() == real:
        return root.published(manifest.dataset)
    ours = (root.builds(""), root.store, *root.all_tokenizers())
    return next((own for own in ours if real.is_relative_to(own.resolve())), None)
