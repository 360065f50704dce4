"""How a dataset's newest build differs from the one before, in a line. It is kept beside the builds, in neither."""

from itertools import pairwise
from pathlib import Path

import msgspec

from sft_assets.core.errors import UserError
from sft_assets.published.build import build_name
from sft_assets.published.manifest import Manifest
from sft_assets.questions.diff import diff
from sft_assets.questions.published_folder import open_published
from sft_assets.stages.builds import build_folder, kept_builds
from sft_assets.store.atomic import load_record, save_record
from sft_assets.store.root import Root

_RECORD = "changes.json"


class _Changes(msgspec.Struct, frozen=True):
    build: str
    before: str
    summary: str


def build_before(manifest: Manifest, root: Root) -> Path | None:
    """Returns the folder of the build that was published before this one, if the root keeps both."""
    folders = kept_builds(manifest.dataset, root)
    return next((before for before, own in pairwise(folders) if own.name == build_name(manifest)), None)


def note_changes(manifest: Manifest, root: Root) -> None:
    """Compares a published build with the one before, unless that is done. No fault of that one fails a build."""
    before, path = build_before(manifest, root), root.builds(manifest.dataset) / _RECORD
    kept = load_record(path, _Changes)
    if before is None or (kept and (kept.build, kept.before) == (build_name(manifest), before.name)):
        return
    try:
        with open_published(before) as old, open_published(build_folder(manifest, root)) as new:
            summary = diff(old, new, may_read_tokens=False, scratch=root.scratch).summary
    except (UserError, OSError) as error:
        summary = f"since build {before.name}: not compared. {error}"
    save_record(path, _Changes(build_name(manifest), before.name, summary))


def changes_of(manifest: Manifest, root: Root) -> str | None:
    """Returns the line, or None for a first build."""
    kept = load_record(root.builds(manifest.dataset) / _RECORD, _Changes)
    return kept.summary if kept and kept.build == build_name(manifest) else None
