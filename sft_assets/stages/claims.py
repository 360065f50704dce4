"""What each recipe has in a root, so that several can share one.

A recipe is known by its file. It keeps a dataset only while that file still builds it in this root, so a recipe that
is moved, renamed or copied with its root is not locked out.
"""

import logging
import os
import time
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import quote, unquote

import msgspec

from sft_assets.core.errors import UserError
from sft_assets.recipe.load import load_recipe
from sft_assets.recipe.model import Recipe
from sft_assets.shards.stored import stored_index
from sft_assets.store.atomic import load_record, save_record
from sft_assets.store.root import split_tokens_key
from sft_assets.store.store import Store

log = logging.getLogger(__name__)


class Claim(msgspec.Struct):
    file: str
    file_from_root: str  # which still holds after the project is moved or copied
    datasets: list[str] = []
    file_keys: dict[str, list[str]] = {}  # of each source's shards, by `Root.tokens_key`
    unfinished: dict[str, int] = {}  # the sources that it began to tokenize, with the time in nanoseconds


class Claims(msgspec.Struct):
    recipes: list[Claim] = []
    version: int = 1


@dataclass(frozen=True)
class _Claimant:
    file: Path
    recipe: Recipe | None  # None if the file can't be read just now, which frees nothing

    def builds(self, dataset: str) -> bool:
        return self.recipe is None or dataset in self.recipe.datasets

    def reads(self, tokens_key: str) -> bool:
        if self.recipe is None:
            return True
        tokenizer, source = split_tokens_key(tokens_key)
        return tokenizer in self.recipe.all_tokenizers and source.partition("/")[0] in self.recipe.sources


def require_unclaimed(dataset: str, store: Store) -> None:
    """Refuses to replace a dataset that another recipe published, and still has."""
    if rival := _rival(dataset, _load(store), store):
        raise UserError(
            f"{store.address_of(dataset)} was published by {rival}, and this recipe would replace it. "
            f"Give the dataset another name or this recipe another `root`, or take `{dataset}` out of that recipe."
        )


def claim(store: Store, datasets: Iterable[str], sources: Iterable[str], unfinished: Iterable[str] = ()) -> None:
    """Notes the recipe's published datasets, its sources whose tokens are current, and those it is about to read."""
    if store.recipe_file is None:
        return
    claims = _load(store)
    own = _own_claim(claims, store.recipe_file, store)
    for dataset in datasets:
        if dataset not in own.datasets and not _rival(dataset, claims, store):
            _take_over(dataset, own, claims)
    for source in sources:
        index, key = stored_index(source, store), store.root.tokens_key(source)
        own.file_keys[key] = [file.key for file in index.files] if index else []
        own.unfinished.pop(key, None)
    for source in unfinished:
        own.unfinished.setdefault(store.root.tokens_key(source), time.time_ns())
    if claims != _load(store):
        save_record(store.root.claims, claims)


def claims_of_others(store: Store, own_datasets: Collection[str]) -> list[Claim]:
    """Returns what the root's other recipes still use. One whose file is gone counts while a dataset of it is left."""
    others = []
    for other in _load(store).recipes:
        if _is_own(other, store):
            continue
        claimant = _claimant(other, store)
        if claimant is None:
            left = [name for name in other.datasets if name not in own_datasets and _is_published(name, store)]
            if left:
                others.append(msgspec.structs.replace(other, datasets=left))
            continue
        datasets = [name for name in other.datasets if claimant.builds(name)]
        if store.recipe_file is None:  # it has no rivals
            datasets = [name for name in datasets if name not in own_datasets]
        file_keys = {key: own for key, own in other.file_keys.items() if claimant.reads(key)}
        unfinished = {key: since for key, since in other.unfinished.items() if claimant.reads(key)}
        others.append(Claim(other.file, other.file_from_root, datasets, file_keys, unfinished))
    return others


def own_file_keys(source_key: str, store: Store) -> list[str]:
    """Returns the keys of the shards that the recipe's last build had for a source."""
    tokens_key = store.root.tokens_key(source_key)
    return [key for own in _load(store).recipes if _is_own(own, store) for key in own.file_keys.get(tokens_key, [])]


def _load(store: Store) -> Claims:
    return load_record(store.root.claims, Claims) or Claims()


def _own_claim(claims: Claims, file: Path, store: Store) -> Claim:
    """Returns the recipe's claim, which it adds if there is none, with the recipe's present place."""
    own = next((own for own in claims.recipes if _is_own(own, store)), None)
    if own is None:
        claims.recipes.append(own := Claim("", ""))
    file = _real(file)
    # A name need not be UTF-8, and JSON must be.
    own.file, own.file_from_root = (_quoted(name) for name in (file, os.path.relpath(file, store.root.path.resolve())))
    return own


def _take_over(dataset: str, own: Claim, claims: Claims) -> None:
    for other in claims.recipes:
        if dataset in other.datasets:
            log.warning("%s was published by %s, and now belongs to this recipe.", dataset, unquote(other.file))
            other.datasets.remove(dataset)
    own.datasets.append(dataset)


def _rival(dataset: str, claims: Claims, store: Store) -> Path | None:
    """Returns the other recipe that a published dataset belongs to. A recipe without a file has no rival."""
    if store.recipe_file and _is_published(dataset, store):
        for other in claims.recipes:
            claimant = _claimant(other, store) if dataset in other.datasets and not _is_own(other, store) else None
            if claimant and claimant.builds(dataset):
                return claimant.file
    return None


def _is_published(dataset: str, store: Store) -> bool:
    return store.root.published(dataset).exists()


def _is_own(claim: Claim, store: Store) -> bool:
    if store.recipe_file is None:
        return False
    own, (where_it_was, from_root) = _real(store.recipe_file), _places(claim, store)
    return own == where_it_was or (own == from_root and not _claimant_at(where_it_was, store))


def _claimant(claim: Claim, store: Store) -> _Claimant | None:
    """Returns the recipe that made a claim, if it is still there and still has this root."""
    return next(filter(None, (_claimant_at(file, store) for file in _places(claim, store))), None)


def _claimant_at(file: Path, store: Store) -> _Claimant | None:
    try:
        file.stat()
        recipe = load_recipe(file)
    except (FileNotFoundError, NotADirectoryError):
        return None
    except (UserError, OSError):
        return _Claimant(file, None)
    has_this_root = Store.at(recipe.root).root.path.resolve() == store.root.path.resolve()
    return _Claimant(file, recipe) if has_this_root else None


def _places(claim: Claim, store: Store) -> tuple[Path, Path]:
    return _real(_unquoted(claim.file)), _real(store.root.path.resolve() / _unquoted(claim.file_from_root))


def _real(file: Path) -> Path:
    """Resolves the file's folder, but not the file: a recipe's paths start beside the link, not its target."""
    return Path(os.path.realpath(file.parent), file.name)


def _quoted(path: str | Path) -> str:
    return quote(os.fsencode(path))


def _unquoted(text: str) -> Path:
    return Path(unquote(text, errors="surrogateescape"))
