"""Copy pieces' tokens out of the shards, with each document's BOS and EOS where a piece reaches them."""

from collections.abc import Iterator

import numpy as np

from sft_assets.core.dataset_rules import Rules
from sft_assets.core.layouts import Layout, Parts
from sft_assets.core.ragged import groups_of, offsets_of
from sft_assets.kinds.prompted_parts import stored_parts
from sft_assets.mixing.catalog import Catalog

# Under this mean length, an index for each token costs less than a turn of Python for each piece.
_SHORT_PIECE = 100
_MANY_PIECES = 256


def fetch_tokens(catalog: Catalog, rules: Rules, places: np.ndarray, lengths: np.ndarray) -> np.ndarray:
    """Returns the tokens of the pieces at these places, back to back."""
    if len(lengths) >= _MANY_PIECES and lengths.mean() < _SHORT_PIECE:
        return _by_shard(catalog, rules, places, lengths.astype(np.int64))
    return np.concatenate(_views(catalog, rules, places, lengths), dtype=np.int32, casting="unsafe")


def fetch_parts(catalog: Catalog, layout: Layout, places: np.ndarray) -> Parts:
    """Returns the parts of the pairs, votes or prompts at these places, before any cut."""
    lengths = np.empty((len(places), len(layout.parts)), np.int64)
    labels = np.empty(len(places), bool) if layout.has_label else None
    for number, group in groups_of(places["shard"]):
        shard, entries = catalog.shard(number), places["entry"][group].astype(np.int64)
        own_lengths = shard.ids.offsets[entries + 1] - shard.ids.offsets[entries]
        stored = stored_parts(layout, own_lengths, None if shard.columns is None else shard.columns.take(entries))
        lengths[group] = stored.lengths
        if labels is not None:
            labels[group] = stored.labels
    return Parts(layout, lengths, labels)


def fetch_cut_parts(catalog: Catalog, rules: Rules, layout: Layout, places: np.ndarray) -> tuple[np.ndarray, Parts]:
    """Returns the tokens that are kept of each example, and their parts. A cut may take from an example's middle."""
    whole = fetch_parts(catalog, layout, places)
    kept = whole.cut_to(rules.max_length)
    places_of_parts = places.repeat(len(layout.parts))
    places_of_parts["start"] = whole.starts.ravel()
    return fetch_tokens(catalog, rules, places_of_parts, kept.lengths.ravel()), kept


def _by_shard(catalog: Catalog, rules: Rules, places: np.ndarray, lengths: np.ndarray) -> np.ndarray:
    """Copies all of a shard's pieces at once. Whatever it doesn't overwrite is an EOS."""
    offsets = offsets_of(lengths)
    ids = np.full(offsets[-1], rules.suffix[0] if rules.suffix else 0, np.int32)
    for number, group in groups_of(places["shard"]):
        stored, own = catalog.shard(number).ids, places.take(group)
        prefix = rules.prefix if catalog.entries[number].takes_separators else ()
        # These are [pieces]. A start counts from the first stored token, so it is -1 at a BOS.
        targets, entries = offsets.take(group), own["entry"].astype(np.int64)
        starts = own["start"].astype(np.int64) - len(prefix)
        has_bos = starts < 0
        if prefix:
            ids[targets[has_bos]] = prefix[0]
        firsts = stored.offsets.take(entries) + starts
        stops = np.minimum(firsts + lengths.take(group), stored.offsets.take(entries + 1))
        counts = stops - firsts - has_bos
        before = offsets_of(counts)
        sources = np.repeat(firsts + has_bos - before[:-1], counts)  # [tokens]
        sources += np.arange(before[-1])
        destinations = np.repeat(targets - firsts, counts)
        destinations += sources
        ids[destinations] = stored.values.take(sources)
    return ids


def _views(catalog: Catalog, rules: Rules, places: np.ndarray, lengths: np.ndarray) -> list[np.ndarray]:
    """Returns views of the shards and the separators that, joined, are the pieces' tokens."""
    prefix, suffix = np.array(rules.prefix, np.int32), np.array(rules.suffix, np.int32)
    separators = len(prefix) + len(suffix)
    views = [prefix[:0]]  # so that there is always something to concatenate
    for (shard, entry, start), length in zip(places.tolist(), lengths.tolist(), strict=True):
        stored = catalog.shard(shard).ids
        if not catalog.entries[shard].takes_separators:
            first = stored.offsets.item(entry) + start
            views.append(stored.values[first : first + length])
            continue
        ids = stored[entry]
        if length == len(ids) + separators:
            views += (prefix, ids, suffix)
        else:
            views += _slice_across((prefix, ids, suffix), start, length)
    return views


def _slice_across(arrays: tuple[np.ndarray, ...], start: int, length: int) -> Iterator[np.ndarray]:
    """Yields what `[start : start + length]` of the joined arrays takes from each."""
    for array in arrays:
        view = array[start : start + length]
        yield view
        start = max(start - len(array), 0)
        length -= len(view)
