"""Pin a Hub dataset to a commit, and find its files as `datasets` finds them."""

import mimetypes
from collections import Counter
from functools import lru_cache

from huggingface_hub import HfApi, constants
from huggingface_hub.errors import HFValidationError
from huggingface_hub.hf_api import RepoFile

from sft_assets.core.errors import UserError
from sft_assets.core.notes import Finding, Note
from sft_assets.recipe.partitions import Partition
from sft_assets.sources.files import FORMAT_OF_SUFFIX, DataFile, HubPlace, choose_data_files, suffix_of
from sft_assets.sources.hub_client import ask_hub, cache_of, download
from sft_assets.sources.raw import Listing
from sft_assets.sources.splits import FileNames, files_of_split
from sft_assets.store.fingerprint import checksum

OFFLINE = Note(
    "offline_hub",
    "HF_HUB_OFFLINE is set, so only its files in the cache are read, and that may not be all",
    advice="No key settles it: build once without HF_HUB_OFFLINE.",
    unit="source",
)

Tree = dict[str, tuple[int, str]]  # name: size, content hash


def resolve_commit(repo: str, revision: str | None) -> str:
    try:
        if constants.is_offline_mode():
            return _cached_commit(repo, revision)
        info = ask_hub(repo, lambda: HfApi().dataset_info(repo, revision=revision, expand=["sha"], timeout=30))
        return str(info.sha)
    except HFValidationError:
        raise UserError(f"`{repo}` is not a Hub name such as `owner/name`. For local files, use `path`.") from None


def list_hub(partition: Partition, commit: str) -> Listing:
    repo = str(partition.spec.hub)
    any_suffix = partition.spec.format is not None
    offline = constants.is_offline_mode()
    # The cache can gain files at any time, so what it holds is not remembered.
    tree, all_names = (_offline_repository if offline else _repository)(repo, commit, any_suffix)
    card = download(repo, commit, "README.md").read_bytes() if "README.md" in tree else b""
    split = files_of_split(repo, all_names, card, partition)
    names, others = choose_data_files(split.names, repo, any_suffix)
    # As in `datasets`, the commonest format is the data.
    formats = {name: FORMAT_OF_SUFFIX.get(suffix_of(name)) for name in names}
    counts = Counter(formats.values())
    commonest = max(counts, key=lambda kind: (counts[kind], kind == "parquet"))
    place = HubPlace(repo, commit)
    chosen = [name for name in names if formats[name] == commonest]
    files = [DataFile(name, name, *tree[name], hub=place, card=split.options) for name in chosen]
    skipped = [name for name in names if formats[name] != commonest] + [name for name in others if not _is_image(name)]
    findings = [*split.findings, Finding(OFFLINE)] if offline else split.findings
    return Listing(files, skipped, commit, findings, from_cache=offline)


@lru_cache(maxsize=8)
def _repository(repo: str, commit: str, any_suffix: bool) -> tuple[Tree, FileNames]:
    """Returns the files of a commit. It is cached, so that one listing serves all of a repository's subsets."""
    return _with_names(repo, _tree(repo, commit), any_suffix)


def _offline_repository(repo: str, commit: str, any_suffix: bool) -> tuple[Tree, FileNames]:
    return _with_names(repo, _cached_tree(repo, commit), any_suffix)


def _with_names(repo: str, tree: Tree, any_suffix: bool) -> tuple[Tree, FileNames]:
    choose_data_files(list(tree), repo, any_suffix)  # refuses a script dataset
    return tree, FileNames(tree)


def _is_image(name: str) -> bool:
    """Returns whether a file is a picture, as most cards have."""
    return (mimetypes.guess_type(name)[0] or "").startswith("image/")


def _cached_commit(repo: str, revision: str | None) -> str:
    cache = cache_of(repo)
    revision = revision or "main"
    if (cache / "refs" / revision).is_file():
        return (cache / "refs" / revision).read_text().strip()
    if (cache / "snapshots" / revision).is_dir():
        return revision
    # Files that were fetched by their commit leave no branch behind.
    snapshots = list(cache.glob("snapshots/*"))
    if revision == "main" and snapshots:
        return max(snapshots, key=lambda snapshot: snapshot.stat().st_mtime).name
    raise UserError(f"{repo} is not in the Hub's cache, and HF_HUB_OFFLINE is set.")


def _cached_tree(repo: str, commit: str) -> Tree:
    """Lists the files of a commit that are in the cache, which names each blob for its content hash."""
    snapshot = cache_of(repo) / "snapshots" / commit
    files = sorted(path for path in snapshot.rglob("*") if path.is_file())
    return {
        path.relative_to(snapshot).as_posix(): (
            path.stat().st_size,
            path.resolve().name if path.is_symlink() else checksum(path),
        )
        for path in files
    }


def _tree(repo: str, commit: str) -> Tree:
    """Asks the Hub for the files of a commit."""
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
