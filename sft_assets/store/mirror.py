"""A `root` on an object store.

Tokens are memory-mapped, so the build runs in a local working folder. The store keeps what must outlive
that folder: the token shards, the tokenizer and the published datasets.
"""

import json
import os
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from sft_assets.core.url_secrets import fail_without_secrets, public_url
from sft_assets.store.atomic import new_folder
from sft_assets.store.fingerprint import fingerprint
from sft_assets.store.records import encode_record
from sft_assets.store.remote import copy_object, filesystem, upload_object
from sft_assets.store.root import Root

_SHARDS_MARKER = "units.json"  # uploaded last, so a folder of shards that has it is whole
_SECONDS_A_LISTING_HOLDS = 5  # one look at the store asks for the same folder once for each source


class Mirror:
    def __init__(self, url: str) -> None:
        self._secret_url = url.rstrip("/")
        self.url = public_url(url).rstrip("/")
        cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "sft-assets"
        work_dir = Path(os.environ.get("SFT_ASSETS_WORK_DIR") or cache).absolute()
        self.local = Root(work_dir / fingerprint(self.url)[:16])
        self._listings: dict[Path, tuple[float, list[str]]] = {}

    def names_in(self, folder: Path) -> list[str]:
        """Returns the names of the files in the store's copy of a local folder, as of a few seconds ago at most."""
        if folder not in self._listings or time.monotonic() > self._listings[folder][0]:
            with self._store() as (system, base):
                names = [path.rpartition("/")[2] for path in system.find(self._remote(base, folder))]
            self._listings[folder] = (time.monotonic() + _SECONDS_A_LISTING_HOLDS, names)
        return self._listings[folder][1]

    def upload_file(self, path: Path) -> None:
        with self._store() as (system, base):
            _upload(system, path.parent, self._remote(base, path.parent), [path.name])

    def shard_markers(self, prefix: str) -> Iterator[tuple[str, bytes]]:
        """Yields the name and the marker of each whole folder of shards whose name starts so."""
        with self._store() as (system, base):
            remote = self._remote(base, self.local.shards)
            paths = system.ls(remote, detail=False) if system.exists(remote) else []
            for name in sorted(path.rstrip("/").rpartition("/")[2] for path in paths):
                if name.startswith(prefix):
                    with suppress(FileNotFoundError):
                        yield name, system.cat_file(f"{remote}/{name}/{_SHARDS_MARKER}")

    def fetch_shards(self, name: str) -> None:
        """Downloads a folder of token shards, if the store has it whole."""
        folder = self.local.shards / name
        with self._store() as (system, base):
            remote = self._remote(base, folder)
            if system.exists(f"{remote}/{_SHARDS_MARKER}"):
                with new_folder(folder, self.local.scratch) as draft:
                    paths = sorted(system.find(remote))
                    system.get(paths, [str(draft / path.rpartition("/")[2]) for path in paths])

    def upload_shards(self, name: str, rewritten: bool = False) -> None:
        """Uploads a folder of token shards, unless the store has it already and none was written again."""
        folder = self.local.shards / name
        with self._store() as (system, base):
            remote = self._remote(base, folder)
            if rewritten or not system.exists(f"{remote}/{_SHARDS_MARKER}"):
                _upload(system, folder, remote, [path.name for path in folder.glob("[0-9]*")])
                _upload(system, folder, remote, [_SHARDS_MARKER])

    def remove_shards_except(self, folders: set[str]) -> None:
        with self._store() as (system, base):
            remote = self._remote(base, self.local.shards)
            unused = [name for name in system.find(remote) if name.split("/")[-2] not in folders]
            if unused:
                system.rm(unused)

    def holds(self, dataset: str) -> bool:
        """Returns whether the store has exactly the local published dataset, with nothing left over."""
        try:
            manifest = self._local_manifest(dataset)
        except (FileNotFoundError, ValueError):
            return False
        with self._store() as (system, base):
            home = f"{base}/datasets/{dataset}"
            return _is_uploaded(system, home, manifest) and not _leftovers(system, home, manifest)

    def publish(self, dataset: str, tokenizer: Path) -> None:
        """Makes the store's copy of a dataset match the local one, uploading only if it differs.

        Its tokenizer also goes to the store's copy of `tokenizer`, the folder in which that was frozen.
        """
        folder = self.local.published(dataset)
        manifest = self._local_manifest(dataset)
        with self._store() as (system, base):
            home = f"{base}/datasets/{dataset}"
            if not _is_uploaded(system, home, manifest):
                _upload_dataset(system, folder, home, manifest)
                names = [name.partition("/")[2] for name in manifest["files"] if name.startswith("tokenizer/")]
                _upload(system, folder / "tokenizer", self._remote(base, tokenizer), names)
            system.invalidate_cache()
            if leftovers := _leftovers(system, home, manifest):
                system.rm(leftovers)

    def _local_manifest(self, dataset: str) -> dict[str, Any]:
        return json.loads((self.local.published(dataset) / "manifest.json").read_bytes())

    def _remote(self, base: str, path: Path) -> str:
        return f"{base}/{path.relative_to(self.local.path).as_posix()}"

    @contextmanager
    def _store(self) -> Iterator[tuple[Any, str]]:
        """Yields the file system and the root's path in it, and turns any failure into a `UserError`."""
        system, base = filesystem(self._secret_url)
        system.invalidate_cache()
        try:
            yield system, base.rstrip("/")
        except Exception as error:  # each store has errors of its own
            fail_without_secrets(f"root: can't use {self.url}: {type(error).__name__}: {error}", self._secret_url)


def _remote_manifest(system: Any, home: str) -> dict[str, Any] | None:
    try:
        return dict(json.loads(system.cat_file(f"{home}/manifest.json")))
    except (FileNotFoundError, ValueError):
        return None


def _is_uploaded(system: Any, home: str, manifest: dict[str, Any]) -> bool:
    """Returns whether `home` has this manifest, and each of its files at the right size."""
    if _remote_manifest(system, home) != manifest:
        return False
    sizes = {path: info["size"] for path, info in system.find(home, detail=True).items()}
    return all(sizes.get(f"{home}/{name}") == entry["size"] for name, entry in manifest["files"].items())


def _leftovers(system: Any, home: str, manifest: dict[str, Any]) -> list[str]:
    """Returns the files under `home` that the manifest doesn't name."""
    expected = {f"{home}/{name}" for name in (*manifest["files"], "manifest.json")}
    return sorted(set(system.find(home)) - expected)


def _upload_dataset(system: Any, folder: Path, home: str, manifest: dict[str, Any]) -> None:
    """Uploads a dataset so that the store's manifest always names a whole set of files.

    A store has no rename, so the manifest is the commit point. To replace a dataset, the new files go to a staging
    folder and the manifest points there while they are copied over the old ones. Then it points home again.
    """

    def commit(files_folder: str) -> None:
        members = {key: value for key, value in manifest.items() if key != "checksum"}
        system.pipe_file(f"{home}/manifest.json", encode_record({**members, "folder": files_folder}))

    names = list(manifest["files"])
    previous = _remote_manifest(system, home)
    if previous and previous.get("folder") == ".":
        staging = f"staging-{manifest['fingerprints']['dataset'][:16]}"
        _upload(system, folder, f"{home}/{staging}", names)
        commit(staging)
        for name in names:
            copy_object(system, f"{home}/{staging}/{name}", f"{home}/{name}", manifest["files"][name]["size"])
    else:
        _upload(system, folder, home, names)
    commit(".")


def _upload(system: Any, folder: Path, remote: str, names: list[str]) -> None:
    for name in names:
        upload_object(system, folder / name, f"{remote}/{name}")
