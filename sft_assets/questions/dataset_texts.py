"""A dataset's text, from whichever of its outputs is quickest to read."""

from collections.abc import Iterator
from typing import Protocol

import numpy as np

from sft_assets.core.errors import Damaged
from sft_assets.formats import FORMATS, messages
from sft_assets.questions.line_texts import LineTexts
from sft_assets.questions.published_folder import Published
from sft_assets.questions.query import Query
from sft_assets.questions.token_texts import TokenTexts

_QUICKEST_FIRST = ("megatron", "olmo", "freqsft", "parquet", "megatron_bridge", "llama_factory", "mds", "jsonl")


class Texts(Protocol):
    """A dataset's text, to search and to quote.

    A piece is a row, or as much of a row as one example holds. Its text is one or more stretches, and no hit spans two.
    """

    def adapted(self, query: Query) -> Query:
        """Returns the query as it must be to find its text here."""
        ...

    def find(self, query: Query, split: str, trained_only: bool) -> Iterator[np.ndarray]:
        """Yields the numbers of the pieces that have a hit, in order, and those of one example together."""
        ...

    def stretches(self, split: str, piece: int, trained_only: bool = False) -> list[str]: ...

    def opening(self, split: str, piece: int) -> str:
        """Returns what people would know a row by: its first question, or else its start."""
        ...


def token_format(dataset: Published) -> str | None:
    """Returns the output to read tokens from. A copy of a dataset may have only some of them."""
    formats = (name for name in (*_QUICKEST_FIRST, *FORMATS) if name in dataset.manifest.formats)
    return next((name for name in formats if (dataset.folder / name).is_dir()), None)


def texts_of(dataset: Published) -> Texts:
    if format := token_format(dataset):
        return TokenTexts(dataset, format)
    if messages.NAME in dataset.manifest.formats:
        return LineTexts(dataset)
    raise Damaged(f"{dataset.folder} has none of its outputs: {', '.join(dataset.manifest.formats)}.")
