"""Stage: tokenize the units that have no shard yet, and index each source's shards."""

import logging
import time
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cache
from itertools import chain, takewhile

from sft_assets.core.errors import UserError
from sft_assets.recipe.tokenizer import tokens_label, with_keys_of
from sft_assets.shards.source_index import SourceIndex
from sft_assets.shards.stored import stored_index
from sft_assets.sources.readers import unit_bytes_of
from sft_assets.stages.pin import Pinned
from sft_assets.stages.source_job import SharedState, SourceJob
from sft_assets.stages.token_keys import distrusts_behind, stored_tokens, why_stale
from sft_assets.stages.unit_task import UnitResult, UnitTask, tokenize_units
from sft_assets.store.atomic import save_record
from sft_assets.store.distrust import Distrust, distrusts, save_distrust
from sft_assets.store.store import Store
from sft_assets.tokenizer.frozen import FrozenTokenizer, TokenizerInfo, require_sound
from sft_assets.tokenizer.reference import Reference
from sft_assets.workers.executor import in_bundles
from sft_assets.workers.local import ProcessPool
from sft_assets.workers.progress import Advance
from sft_assets.workers.workers import Workers

log = logging.getLogger(__name__)

_MOST_LOGGED = 10
_CUTTING_AHEAD_SECONDS = 0.2  # cutting a packed file means unpacking it, which `tokenize` will do again
_CAUGHT = (
    "%s. It is no longer used for this tokenizer, and all that it tokenized is done again. "
    "A dataset that this build leaves out may hold wrong tokens until it is built."
)


@dataclass(frozen=True)
class Tokenized:
    """Some sources, by key: the index of each that has current tokens, and why the others have none."""

    tokenizer: TokenizerInfo
    indexes: dict[str, SourceIndex]
    failures: dict[str, str]
    rebuilt_because: dict[str, str] = field(default_factory=dict)


def tokenize(pinned: Pinned, tokenizer: TokenizerInfo, store: Store, workers: Workers) -> Tokenized:
    """Tokenizes the sources that are not current. One that fails doesn't stop the others.

    If an engine is caught, they are all started again without it. The store's other sources are then out of date.
    """
    with store.writing():
        _restore_distrusts(pinned, store)
        while True:
            shared = _shared_state(store)
            indexes, reasons = _current_and_stale(pinned, tokenizer, store)
            jobs = {key: SourceJob(pinned.sources[key], tokenizer, store, shared) for key in reasons}
            if not jobs or _run(list(jobs.values()), shared, tokenizer, store, workers):
                break
        failures, name = dict(pinned.failures), store.root.tokenizer_name
        for key, job in jobs.items():
            try:
                indexes[key] = job.index()
            except UserError as error:
                failures[key] = f"{tokens_label(name, key)}: {with_keys_of(name, str(error))}"
    in_order = {key: indexes[key] for key in pinned.sources if key in indexes}
    return Tokenized(tokenizer, in_order, failures, reasons)


def tokenize_ahead(pinned: Pinned, tokenizer: TokenizerInfo, store: Store, pool: ProcessPool) -> None:
    """Sets the workers going on the first units, and returns. `tokenize` then finds their shards, as after a kill."""
    shared = _shared_state(store)
    jobs = (SourceJob(source, tokenizer, store, shared) for source in pinned.sources.values())
    tasks = ([task] for job in jobs for task in job.tasks(lambda size: None))
    deadline = time.monotonic() + _CUTTING_AHEAD_SECONDS
    pool.run_ahead(tokenize_units, takewhile(lambda _: time.monotonic() < deadline, tasks))


def save_indexes(tokens: Tokenized, store: Store) -> None:
    with store.writing():
        for key, index in tokens.indexes.items():
            if index != stored_index(key, store):
                save_record(store.root.tokens(key), index)


def _shared_state(store: Store) -> SharedState:
    decoder = cache(lambda: Reference.for_decoding(FrozenTokenizer.load(store.root.tokenizer).definition))
    return SharedState(distrusts(store), decoder)


def _restore_distrusts(pinned: Pinned, store: Store) -> None:
    """Saves again a record of distrust that is lost, or the shards that its engine wrote would pass for current."""
    indexes = filter(None, (stored_index(key, store) for key in pinned.sources))
    for record in {record for index in indexes for record in distrusts_behind(index)} - distrusts(store):
        log.warning("The record of the audit that %s failed was lost, and is made again.", record.engine)
        save_distrust(record, store)


def _current_and_stale(
    pinned: Pinned, tokenizer: TokenizerInfo, store: Store
) -> tuple[dict[str, SourceIndex], dict[str, str]]:
    """Returns the indexes of the sources whose tokens are current, and why the others' are not."""
    indexes, reasons = {}, {}
    for key, source in pinned.sources.items():
        stored = stored_tokens(key, store)
        if reason := why_stale(source, tokenizer, stored):
            reasons[key] = reason
        elif stored:
            indexes[key] = stored.index
    for key in list(reasons)[:_MOST_LOGGED]:
        log.info("%s: tokenizing (%s)", tokens_label(store.root.tokenizer_name, key), reasons[key])
    if len(reasons) > _MOST_LOGGED:
        log.info("and %s more", f"{len(reasons) - _MOST_LOGGED:,}")
    return indexes, reasons


def _share_of_bundle(task: UnitTask) -> float:
    """Returns how much of one trip to a worker a unit fills: it takes 128 files, or an eighth of a full unit."""
    return max(1 / 128, 8 * task.unit.unpacked_size / unit_bytes_of(task.encoder.spec))


def _run(jobs: list[SourceJob], shared: SharedState, tokenizer: TokenizerInfo, store: Store, workers: Workers) -> bool:
    """Runs the units of all the jobs as one stream, so that no worker waits at the end of a source.

    Returns False if it stopped because an engine was caught.
    """
    require_sound(store.root.tokenizer, tokenizer)
    for record in shared.distrusts:  # the root or its mirror may lack one that the other has
        save_distrust(record, store)
    caught: set[str] = set()

    def tasks(advance: Advance) -> Iterator[UnitTask]:
        every_task = (task for job in jobs for task in job.tasks(advance))
        return takewhile(lambda _: not caught, every_task)

    def note_mismatch(result: UnitResult) -> None:
        if result.mismatch and result.mismatch.engine not in caught:
            caught.add(result.mismatch.engine)
            log.warning(_CAUGHT, result.mismatch)
            save_distrust(Distrust(result.vocabulary, result.mismatch.engine), store)

    size = sum(job.pending_bytes() for job in jobs)
    with workers.progress("Tokenizing", size, "bytes") as advance:
        for result in chain.from_iterable(workers.pool.catch_up() if workers.pool else []):
            note_mismatch(result)  # any other failure comes again, but an engine may not be caught twice
            shared.rewritten.add(result.file_key)
        executor = workers.executor_for(size, "bytes")
        for results in executor.map(tokenize_units, in_bundles(tasks(advance), _share_of_bundle)):
            advance(sum(result.size for result in results))
            for result in results:
                note_mismatch(result)
                shared.add(result)
    return not caught
