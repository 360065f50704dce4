"""Pin a Hub dataset to a commit, and find its files as `datasets` finds them."""

import logging
import uuid
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from fnmatch import fnmatchcase
from functools import lru_cache
from pathlib import Path
from typing import Any

import fsspec
from huggingface_hub import HfApi, constants
from huggingface_hub.errors import HFValidationError
from huggingface_hub.file_download import repo_folder_name
from huggingface_hub.hf_api import RepoFile
from huggingface_hub.repocard import metadata_load
from huggingface_hub.utils import validate_repo_id

from sft_assets.errors import UserError, suggest
from sft_assets.recipe.partitions import Partition
from sft_assets.sources.files import FORMAT_OF_SUFFIX, DataFile, HubPlace, choose_data_files, suffix_of
from sft_assets.sources.hub_client import ask_hub, download
from sft_assets.sources.raw import Listing
from sft_assets.storage.fingerprint import checksum

log = logging.getLogger(__name__)

Tree = dict[str, tuple[int, str]]  # name: size, content hash


def resolve_commit(repo: str, revision: str | None) -> str:
    try:
        if constants.is_offline_mode():
            return _cached_commit(repo, revision)
        return str(ask_hub(repo, lambda: HfApi().dataset_info(repo, revision=revision, expand=["sha"], timeout=30)).sha)
    except HFValidationError:
        raise UserError(f"`{repo}` is not a Hub name such as `owner/name`. For local files, use `path`.") from None


def list_hub(partition: Partition, commit: str) -> Listing:
    spec, repo = partition.spec, str(partition.spec.hub)
    tree = _tree(repo, commit)
    choose_data_files(list(tree), repo, any_suffix=spec.format is not None)  # refuses a script dataset
    config, folder = _choose_config(repo, _configs(repo, commit, tree), spec.config, partition.subset)
    if folder and not any(name.startswith(f"{folder}/") for name in tree):
        folders = sorted({name.rpartition("/")[0] for name in tree} - {""})
        raise UserError(f"{repo} has no subset `{folder}`. {suggest(folder, folders)}")
    splits = _splits(repo, tree, config.get("data_files"), folder)
    names = []
    for pattern in spec.split or ("train",):
        if not (matches := [split for split in splits if fnmatchcase(split, pattern)]):
            raise UserError(f"{repo} has no split `{pattern}`. Set `split` to one or more of: {', '.join(splits)}.")
        names += [name for split in matches for name in splits[split]]
    names, _ = choose_data_files(list(dict.fromkeys(names)), repo, any_suffix=spec.format is not None)
    # As in `datasets`, the commonest format is the data.
    formats = {name: FORMAT_OF_SUFFIX.get(suffix_of(name)) for name in names}
    counts = Counter(formats.values())
    commonest = max(counts, key=lambda kind: (counts[kind], kind == "parquet"))
    place = HubPlace(repo, commit)
    files = [DataFile(name, name, *tree[name], hub=place) for name in names if formats[name] == commonest]
    return Listing(files, [name for name in names if formats[name] != commonest], commit)


def _cache_of(repo: str) -> Path:
    validate_repo_id(repo)
    return Path(constants.HF_HUB_CACHE, repo_folder_name(repo_id=repo, repo_type="dataset"))


def _cached_commit(repo: str, revision: str | None) -> str:
    cache, revision = _cache_of(repo), revision or "main"
    if (cache / "refs" / revision).is_file():
        return (cache / "refs" / revision).read_text().strip()
    if (cache / "snapshots" / revision).is_dir():
        return revision
    raise UserError(f"{repo} is not in the Hub's cache, and HF_HUB_OFFLINE is set.")


def _cached_tree(repo: str, commit: str) -> Tree:
    """The cache names each blob for its content hash."""
    log.warning("%s: HF_HUB_OFFLINE is set, so only its files in the cache are read. That may not be all.", repo)
    snapshot = _cache_of(repo) / "snapshots" / commit
    files = sorted(path for path in snapshot.rglob("*") if path.is_file())
    return {
        path.relative_to(snapshot).as_posix(): (
            path.stat().st_size,
            path.resolve().name if path.is_symlink() else checksum(path),
        )
        for path in files
    }


@lru_cache(maxsize=8)
def _tree(repo: str, commit: str) -> Tree:
    """One listing serves all of a repository's subsets."""
    if constants.is_offline_mode():
        return _cached_tree(repo, commit)
    entries = ask_hub(
        repo, lambda: list(HfApi().list_repo_tree(repo, repo_type="dataset", revision=commit, recursive=True))
    )
    tree = {
        entry.path: (entry.size, entry.lfs.sha256 if entry.lfs else entry.blob_id)
        for entry in entries
        if isinstance(entry, RepoFile)
    }
    for name in tree:
        if {"", ".", ".."} & set(name.replace("\\", "/").split("/")):
            raise UserError(f"{repo} lists a file named {name!r}, which is not safe to store.")
    return tree


def _configs(repo: str, commit: str, tree: Tree) -> dict[str, dict[str, Any]]:
    if "README.md" not in tree:
        return {}
    try:
        card = metadata_load(download(repo, commit, "README.md")) or {}
        return {str(config["config_name"]): config for config in card.get("configs") or ()}
    except UserError:
        raise
    except Exception as error:  # anyone's YAML
        raise UserError(f"{repo}: the `configs` of its README.md can't be read ({error!r:.200}).") from None


def _choose_config(
    repo: str, configs: dict[str, dict[str, Any]], name: str | None, subset: str | None
) -> tuple[dict[str, Any], str]:
    """The config, and the folder in which its patterns start. A subset is a config, or else a folder."""
    if subset and subset not in configs:
        return {}, subset
    name = subset or name
    if name is None:
        defaults = [
            key for key, config in configs.items() if config.get("default") or key == "default" or len(configs) == 1
        ]
        if configs and not defaults:
            raise UserError(f"{repo} has several configs. Set `config` to one of: {', '.join(configs)}.")
        name = defaults[0] if defaults else "default"
    if name not in (configs or {"default": {}}):
        raise UserError(f"{repo} has no config `{name}`. {suggest(name, configs or ['default'])}")
    config = configs.get(name, {})
    return config, str(config.get("data_dir") or "").strip("/")


def _splits(repo: str, tree: Tree, data_files: Any, folder: str) -> dict[str, list[str]]:
    from datasets.data_files import get_data_patterns, resolve_pattern, sanitize_patterns

    splits: dict[str, list[str]] = {}
    with _in_memory(tree) as root:
        base = f"memory://{root}/{folder}".rstrip("/")
        for split, patterns in (sanitize_patterns(data_files) if data_files else get_data_patterns(base)).items():
            names = splits.setdefault(str(split), [])
            for pattern in patterns:
                if "://" in pattern or "::" in pattern or pattern.startswith("/") or ".." in pattern.split("/"):
                    raise UserError(f"{repo}: its README.md points outside the repository, at {pattern!r}.")
                try:
                    names += sorted(url.partition(f"{root}/")[2] for url in resolve_pattern(pattern, base))
                except FileNotFoundError:
                    continue
    return splits


@contextmanager
def _in_memory(tree: Tree) -> Iterator[str]:
    """The listing as a file system of empty files, so that `datasets` resolves it without a request."""
    memory, root = fsspec.filesystem("memory"), uuid.uuid4().hex
    for name in tree:
        memory.pipe_file(f"/{root}/{name}", b"")
    try:
        yield root
    finally:
        memory.rm(f"/{root}", recursive=True)
