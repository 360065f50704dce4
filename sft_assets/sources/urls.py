"""List and pin the files at a URL: one on the web, or a file, folder or glob in an object store."""

from typing import Any

from sft_assets.core.errors import UserError
from sft_assets.core.url_secrets import fail_without_secrets, public_url
from sft_assets.recipe.partitions import Partition
from sft_assets.sources.files import CardOptions, DataFile, choose_data_files, is_web
from sft_assets.sources.folder import default_files
from sft_assets.sources.raw import Listing
from sft_assets.sources.splits import Choice, files_of_split
from sft_assets.store.fingerprint import fingerprint
from sft_assets.store.remote import filesystem

_Info = dict[str, Any]  # what fsspec knows of a file


def list_url(partition: Partition) -> Listing:
    address, query = _without_query(str(partition.spec.path))
    url = partition.path_within(address) + query
    try:
        return _list(url, partition)
    except (UserError, FileNotFoundError) as error:
        fail_without_secrets(str(error) if isinstance(error, UserError) else f"{url} doesn't exist.", url)
    except Exception as error:  # each store has errors of its own
        fail_without_secrets(f"can't read {url}: {type(error).__name__}: {error}", url)


def _list(url: str, partition: Partition) -> Listing:
    is_glob = "*" in public_url(url) or "*" in _without_query(url)[0].rpartition("@")[2]
    if is_web(url) and not is_glob:
        _refuse_split(url, partition)
        return Listing([_file(public_url(url).rpartition("/")[2], url, {})])
    system, path = filesystem(_without_query(url)[0])
    system.invalidate_cache()
    if is_glob:
        _refuse_split(url, partition)
        return _list_many(url, system.glob(path, detail=True), _above_wildcard(path), partition, card=None)
    if system.isfile(path):
        _refuse_split(url, partition)
        return Listing([_file(path.partition("?")[0].rpartition("/")[2], url, system.info(path))])
    base, found = path.rstrip("/"), system.find(path, detail=True)
    card = system.cat_file(f"{base}/README.md") if f"{base}/README.md" in found else b""
    return _list_many(url, found, base, partition, card)


def _list_many(url: str, found: dict[str, _Info], base: str, partition: Partition, card: bytes | None) -> Listing:
    """Lists the data among the files of a folder, or of a glob, which has no `card` and no splits."""
    spec, place = partition.spec, public_url(url)
    details = {key.removeprefix(base).lstrip("/"): info for key, info in found.items() if info["type"] == "file"}
    if not details:
        raise UserError(f"{place} matches no file.")
    names, skipped = choose_data_files(sorted(details), place, any_suffix=spec.format is not None)
    address, query = _without_query(url)
    if card is None:
        choice, folder = Choice(names), _above_wildcard(address, start=max(address.find("@"), 0))
    else:
        choose = files_of_split if spec.split or spec.config else default_files
        choice, folder = choose(place, names, card, Partition(partition.key, spec)), address.rstrip("/")
        if not choice.names:
            raise UserError(f"{place} has no file of that `config` and `split`.")
    files = [_file(name, f"{folder}/{name}{query}", details[name], choice.options) for name in choice.names]
    return Listing(files, skipped, findings=choice.findings)


def _refuse_split(url: str, partition: Partition) -> None:
    if partition.spec.split or partition.spec.config:
        raise UserError(f"`split` and `config` choose among the files of a folder, and {public_url(url)} is not one.")


def _without_query(url: str) -> tuple[str, str]:
    """Returns a web URL up to its `?`, and the rest. In an object store, `?` belongs to a name or a glob."""
    address, mark, query = url.partition("?") if is_web(url) else (url, "", "")
    return address, mark + query


def _above_wildcard(pattern: str, start: int = 0) -> str:
    """Returns the folder above the first `*`. A password, which ends at `start`, may have one too."""
    star = pattern.find("*", start)
    return pattern[: star if star >= 0 else pattern.index("*")].rpartition("/")[0]


def _file(name: str, url: str, info: _Info, card: CardOptions | None = None) -> DataFile:
    """Pins a file by the store's content tag. Without one, its URL and time stand for it."""
    location = public_url(url)
    if is_web(url):
        from sft_assets.sources.web import pin_web_file

        size, digest = pin_web_file(url)
    else:
        version = [str(info[key]) for key in ("ETag", "etag", "md5Hash", "Content-MD5") if info.get(key)]
        modified = info.get("mtime") or info.get("Last-Modified") or info.get("modify") or info.get("created")
        size, digest = info["size"] or 0, fingerprint(version or [location, name, str(modified)], info["size"])
    return DataFile(name, location, int(size), digest, card=card, secret_url="" if url == location else url)
