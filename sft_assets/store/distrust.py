"""The engines that have failed an audit, each for one vocabulary. A root and its mirror keep them for good."""

from collections.abc import Callable
from typing import NamedTuple, TypeVar

from sft_assets.core.errors import UserError
from sft_assets.store.atomic import save_record
from sft_assets.store.store import Store

T = TypeVar("T")

VERSION = 1
_FOLDER = "distrusted"


class Distrust(NamedTuple):
    vocabulary: str  # its fingerprint
    engine: str


def distrusts(store: Store) -> frozenset[Distrust]:
    """Returns what the root and its mirror record. A record's name says it all, so damage to its bytes loses none."""
    names = _names_on_root(store)
    if store.mirror:
        names.update(store.mirror.names_in(store.root.store / _FOLDER))
    parts = (name.removesuffix(".json").partition(".") for name in names)
    return frozenset(Distrust(vocabulary, engine) for vocabulary, _, engine in parts if engine)


def engines_of(records: frozenset[Distrust], vocabulary: str) -> tuple[str, ...]:
    """Returns the names of the engines that are distrusted for a vocabulary."""
    return tuple(sorted(record.engine for record in records if record.vocabulary == vocabulary))


def save_distrust(record: Distrust, store: Store) -> None:
    """Records an engine's failure on the root and on its mirror."""
    path = store.root.store / _FOLDER / f"{record.vocabulary}.{record.engine}.json"
    save_record(path, {"version": VERSION, **record._asdict()})
    if store.mirror:
        store.mirror.upload_file(path)


def until_trusted(store: Store, attempt: Callable[[], T]) -> T:
    """Tries a build until no engine fails an audit during it, and returns that attempt's result.

    A failure puts sources out of date that were current when the attempt began. Each engine can fail only once.
    """
    while True:
        before = _names_on_root(store)
        try:
            result = attempt()
        except UserError:
            if _names_on_root(store) <= before:
                raise
        else:
            if _names_on_root(store) <= before:
                return result


def _names_on_root(store: Store) -> set[str]:
    return {path.name for path in (store.root.store / _FOLDER).glob("*.json")}
