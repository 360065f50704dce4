"""Stage: fix the tokenizer, with its added tokens and its template, for the life of a root."""

import filecmp
import logging
from collections.abc import Iterator
from contextlib import contextmanager

from sft_assets.core.errors import UserError
from sft_assets.recipe.tokenizer import TokenizerSpec, section_of, with_keys_of
from sft_assets.stages.upgrade import is_old_and_current
from sft_assets.store.atomic import new_folder
from sft_assets.store.records import has_checksum
from sft_assets.store.root import Root, require_replaceable
from sft_assets.store.store import Store
from sft_assets.tokenizer.frozen import RECORD, FrozenTokenizer, TokenizerInfo, is_sound, load_info
from sft_assets.tokenizer.loading import inputs_fingerprint, load_tokenizer

log = logging.getLogger(__name__)


def freeze(spec: TokenizerSpec, store: Store) -> FrozenTokenizer:
    if stored_tokenizer(spec, store) and is_sound(store.root.tokenizer):
        return FrozenTokenizer.load(store.root.tokenizer)
    if not _is_all_published(store.root):
        require_replaceable(store.root.tokenizer, RECORD)
    log.info("%s: loading %s", section_of(store.root.tokenizer_name), spec.name)
    with naming_keys_of(store.root.tokenizer_name):
        return load_tokenizer(spec)


def save_tokenizer(tokenizer: FrozenTokenizer, store: Store) -> None:
    """Saves the tokenizer, unless it is there. One from release 0.1 is saved again, to give its record a checksum."""
    folder = store.root.tokenizer
    with store.writing():
        if (
            load_info(folder) != tokenizer.info
            or not is_sound(folder)
            or not has_checksum((folder / RECORD).read_bytes())
        ):
            with new_folder(folder, store.root.scratch, synced=True) as unfinished:
                tokenizer.save(unfinished)
        store.seen[folder] = tokenizer.info


def stored_tokenizer(spec: TokenizerSpec, store: Store) -> TokenizerInfo | None:
    """Returns the root's tokenizer, if it is the one that `spec` asks for."""
    info = load_info(store.root.tokenizer)
    with naming_keys_of(store.root.tokenizer_name):
        if info is None or not (info.inputs_fingerprint == inputs_fingerprint(spec) or is_old_and_current(info, spec)):
            return None
    store.seen[store.root.tokenizer] = info
    return info


@contextmanager
def naming_keys_of(tokenizer_name: str | None) -> Iterator[None]:
    """Makes an error that is raised inside name this tokenizer's keys, and not the first one's."""
    try:
        yield
    except UserError as error:
        error.args = (with_keys_of(tokenizer_name, str(error)),)
        raise


def _is_all_published(root: Root) -> bool:
    """Returns whether a dataset has the same files as the root's tokenizer, which then is ours, record or none."""
    names = [path.relative_to(root.tokenizer) for path in root.tokenizer.rglob("*") if path.is_file()]
    copies = root.published("").glob("*/tokenizer")
    return any(filecmp.cmpfiles(root.tokenizer, copy, names)[0] == names for copy in copies)
