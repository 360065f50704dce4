"""The examples that hold a text, with the rows that it came from."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field

import msgspec
import numpy as np

from sft_assets.core.errors import Damaged
from sft_assets.questions.dataset_texts import texts_of
from sft_assets.questions.published_folder import Published
from sft_assets.questions.query import Query


class Match(msgspec.Struct, frozen=True, gc=False):
    """A row of an example, which has one hit or more."""

    split: str
    index: int
    source: str
    file: str
    row: int


@dataclass(frozen=True)
class Excerpt:
    before: str
    hit: str
    after: str


@dataclass
class SearchResult:
    by_source: Counter[str] = field(default_factory=Counter)  # all the matches
    matches: list[Match] = field(default_factory=list)  # the first of them
    excerpts: list[Excerpt] = field(default_factory=list)  # beside the first of those


def search(
    dataset: Published, query: Query, *, trained_only: bool = False, limit: int | None = None, excerpts: int = 0
) -> SearchResult:
    """Counts every match, lists the first `limit` in the examples' order, and gives some of those in their context."""
    texts, found = texts_of(dataset), SearchResult()
    query = texts.adapted(query)
    for split in dataset.indexes:
        for pieces in filter(len, texts.find(query, split, trained_only)):
            pieces, examples = _one_for_each_row(dataset, split, pieces)
            found.by_source.update(_count_by_source(dataset, dataset.indexes[split].pieces["file"][pieces]))
            wanted = None if limit is None else limit - len(found.matches)
            found.matches.extend(_matches(dataset, split, pieces[:wanted], examples[:wanted]))
            for piece in pieces[:wanted][: excerpts - len(found.excerpts)].tolist():
                found.excerpts.append(_excerpt(query, texts.stretches(split, piece, trained_only)))
    return found


def _one_for_each_row(dataset: Published, split: str, pieces: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Returns the pieces with their examples, less any whose row an earlier piece of its example is of."""
    index = dataset.indexes[split]
    examples, origins = index.examples_holding(pieces), index.pieces[pieces]
    keys = np.stack([origins["row"].astype(np.int64), origins["file"], examples])  # [3, pieces]
    order = np.lexsort(keys)
    repeats = order[1:][~np.diff(keys[:, order]).any(axis=0)]
    return np.delete(pieces, repeats), np.delete(examples, repeats)


def _count_by_source(dataset: Published, files: np.ndarray) -> Counter[str]:
    if files.max() >= len(dataset.files):
        raise Damaged(f"{dataset.folder / 'index'} names a file that it doesn't list.")
    counts = Counter[str]()
    for file, count in zip(*np.unique(files, return_counts=True), strict=True):
        counts[dataset.files[file][0]] += int(count)
    return counts


def _matches(dataset: Published, split: str, pieces: np.ndarray, examples: np.ndarray) -> Iterator[Match]:
    files = dataset.files
    for example, (row, file, _) in zip(examples.tolist(), dataset.indexes[split].pieces[pieces].tolist(), strict=True):
        source, name = files[file]
        yield Match(split, example, source, name, row)


def _excerpt(query: Query, stretches: list[str]) -> Excerpt:
    for text in stretches:
        if span := query.span_in(text):
            return excerpt_of(text, *span)
    return Excerpt("", "", "")


def excerpt_of(text: str, start: int, stop: int, context: int = 60) -> Excerpt:
    """Returns a span of a text, with so many characters on each side."""
    before = "…" * (start > context) + text[max(start - context, 0) : start]
    after = text[stop : stop + context] + "…" * (stop + context < len(text))
    return Excerpt(before, text[start:stop], after)
