"""Stage: pin a source's files, and find the shape of its rows."""

import dataclasses
from dataclasses import dataclass

from msgspec.structs import replace

from sft_assets.core.errors import UserError
from sft_assets.core.url_secrets import fail_without_secrets, public_url
from sft_assets.kinds import kind_of
from sft_assets.kinds.base import RowKind
from sft_assets.kinds.detect import detect_shape
from sft_assets.recipe.checks import Checks
from sft_assets.recipe.partitions import Partition
from sft_assets.recipe.source import FileOptions, SourceSpec
from sft_assets.sources.hub_commits import HubCommits
from sft_assets.sources.listing_notes import findings_of
from sft_assets.sources.local import list_path
from sft_assets.sources.raw import Listing, RawSource, Shape
from sft_assets.stages.upgrade import old_source_fingerprint
from sft_assets.store.atomic import load_record, save_record
from sft_assets.store.fingerprint import fingerprint
from sft_assets.store.store import Store

VERSION = 3


@dataclass(frozen=True)
class PinnedSource:
    raw: RawSource
    spec: SourceSpec
    kind: RowKind
    checks: Checks | None = None  # by which tokenizing may give up on a file


@dataclass(frozen=True)
class Pinned:
    """Some sources, by key: those that could be pinned, and why the others could not."""

    sources: dict[str, PinnedSource]
    failures: dict[str, str]

    @property
    def size(self) -> int:
        return sum(source.raw.size for source in self.sources.values())


def pin(
    partition: Partition,
    store: Store,
    *,
    ask_hub: bool = True,
    read: bool = True,
    open_hub_files: bool = True,
    commits: HubCommits | None = None,
) -> PinnedSource:
    """Returns the source as it is now, reusing what the stored pin knows of files that are untouched.

    Without `ask_hub`, a Hub source stays at the commit that it was last pinned to.
    Without `read`, no file is hashed, so a touched one counts as changed.
    Without `open_hub_files`, a new or changed Hub source has a guessed shape: enough to tell that it is pending.
    """
    try:
        partition = dataclasses.replace(partition, spec=partition.spec.with_code_pinned())
        raw = _pin(partition, store, ask_hub, read, open_hub_files, commits)
    except UserError as error:
        fail_without_secrets(f"{partition.key}: {error}")
    except OSError as error:
        what = error.filename or "its files"
        fail_without_secrets(f"{partition.key}: can't read {what}: {error.strerror or error}")
    spec = partition.spec
    if raw.shape.kind == "preference":  # so that writing down what was detected changes no shard's name
        spec = spec.model_copy(update={"kind": raw.shape.kind})
    return PinnedSource(raw, spec, kind_of(raw.shape), partition.checks)


def save_pins(pinned: Pinned, store: Store) -> None:
    with store.writing():
        for key, source in pinned.sources.items():
            record = replace(source.raw, listing=source.raw.listing.without_secrets())
            if record != load_record(store.root.raw(key), RawSource):
                save_record(store.root.raw(key), record)


def list_files(
    partition: Partition, known: Listing | None, store: Store, read: bool = True, commits: HubCommits | None = None
) -> Listing:
    """Lists a source's files. `known` is an earlier listing, which spares hashing them or asking for them again."""
    if not partition.spec.hub:
        return _noted(list_path(partition, known.files if known else [], store.root.own_folders(), read), partition)

    from huggingface_hub import constants

    from sft_assets.sources.hub import list_hub

    if known and known.commit and constants.is_offline_mode():
        commit = known.commit
    else:
        commit = (commits or HubCommits()).of(partition.spec.hub, partition.spec.revision)
    if known and known.commit == commit and not known.from_cache:
        return known
    return _noted(list_hub(partition, commit), partition)


def _noted(listing: Listing, partition: Partition) -> Listing:
    return replace(listing, findings=[*listing.findings, *findings_of(listing, partition.spec)])


def _pin(
    partition: Partition, store: Store, ask_hub: bool, read: bool, open_hub_files: bool, commits: HubCommits | None
) -> RawSource:
    key, spec = partition.key, partition.spec
    settings = _settings_fingerprint(spec)
    stored = load_record(store.root.raw(key), RawSource)
    known = stored.listing if stored else None
    # A local file's hash holds under any settings, but a Hub listing is of one config and split.
    if spec.hub and stored and stored.spec_fingerprint != settings:
        # Release 0.1 kept no word of a card's parameters or of being offline, so its files are listed again.
        is_old = stored.spec_fingerprint == old_source_fingerprint(spec)
        known = replace(stored.listing, from_cache=True) if is_old else None
    listing = known if known and spec.hub and not ask_hub else list_files(partition, known, store, read, commits)
    if stored and (stored.spec_fingerprint, stored.listing) == (settings, listing.without_secrets()):
        return replace(stored, listing=listing)
    if spec.hub and not open_hub_files:
        return RawSource(key, settings, listing, stored.shape if stored else Shape("text"))
    return RawSource(key, settings, listing, detect_shape(listing.files, spec))


def _settings_fingerprint(spec: SourceSpec) -> str:
    keys = spec.non_default(exclude=("checks", "subsets")) | spec.transform_identity
    if spec.path:
        keys["path"] = public_url(spec.path)
    # A file key overrides a dataset's card even when it is set to its default.
    return fingerprint(VERSION, keys, sorted(spec.model_fields_set & set(FileOptions.model_fields)))
