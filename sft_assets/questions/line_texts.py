"""The text of a dataset whose only output is `messages`. Each string of a line is a stretch."""

from collections.abc import Iterator
from functools import lru_cache
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from sft_assets.core.array_files import map_array
from sft_assets.core.errors import Damaged
from sft_assets.core.ragged import Ragged, are_among, distinct, in_blocks
from sft_assets.formats import messages
from sft_assets.questions.published_folder import Published
from sft_assets.questions.query import PlainText, Query

_SCAN_BYTES = 1 << 24
_ANSWERS = ("chosen", "rejected", "completion", "text")
_CONTEXT = ("prompt", "tools", "chat_template_kwargs")
_NOT_SAID = ("role", "train_detail")
_OF_USERS_KEYS = ("arguments", "parameters")  # a template prints their keys too


class LineTexts:
    """Line *n* is piece *n*, unless documents are cut into several. Then a line stands for all of its row's pieces."""

    def __init__(self, dataset: Published) -> None:
        self._dataset = dataset
        self._lines = lru_cache(None)(self._open)

    def adapted(self, query: Query) -> Query:
        return query

    def find(self, query: Query, split: str, trained_only: bool) -> Iterator[np.ndarray]:
        hits = (
            (number, row)
            for number in self._lines_to_read(query, split)
            if any(map(query.span_in, _stretches(row := self._row(split, number), trained_only)))
        )
        if self._dataset.manifest.has_whole_rows:
            yield np.fromiter((number for number, _ in hits), np.int64)
            return
        files = {file: number for number, file in enumerate(self._dataset.files)}
        keys = np.fromiter(
            (files.get((row["source"], row["file"]), -1) << 40 | row["row"] for _, row in hits), np.int64
        )
        wanted, pieces = distinct(keys), self._dataset.indexes[split].pieces
        found = [
            block.start + np.flatnonzero(are_among(_keys(pieces[block]), wanted)) for block in in_blocks(len(pieces))
        ]
        yield np.concatenate(found)

    def stretches(self, split: str, piece: int, trained_only: bool = False) -> list[str]:
        return [text for row in self._rows_of(split, piece) for text in _stretches(row, trained_only)]

    def opening(self, split: str, piece: int) -> str:
        row = next(self._rows_of(split, piece), {})
        turns = row.get("messages") or row.get("prompt")
        asks = [turn["content"] for turn in turns if turn["role"] == "user"] if isinstance(turns, list) else []
        return str(next(iter([*asks, *_stretches(row, trained_only=False)]), ""))

    def _lines_to_read(self, query: Query, split: str) -> Iterator[int]:
        """Yields the lines that may have a hit. A literal is looked for in their bytes, as JSON would write it."""
        lines = self._lines(split)
        if not isinstance(query, PlainText):
            return iter(range(len(lines)))
        escaped = PlainText(*(msgspec.json.encode(spelling)[1:-1].decode() for spelling in query.spellings))
        return map(int, escaped.texts_with_hit(lines))

    def _rows_of(self, split: str, piece: int) -> Iterator[dict[str, Any]]:
        if self._dataset.manifest.has_whole_rows:
            return iter([self._row(split, piece)])
        row, file, _ = self._dataset.indexes[split].pieces[piece].item()
        origin = dict(zip(messages.ORIGIN, (*self._dataset.files[file], row), strict=True))
        numbers = PlainText(msgspec.json.encode(origin)[1:-1].decode()).texts_with_hit(self._lines(split))
        rows = (self._row(split, number) for number in numbers.tolist())
        return (own for own in rows if origin.items() <= own.items())

    def _row(self, split: str, number: int) -> dict[str, Any]:
        try:
            row: dict[str, Any] = msgspec.json.decode(self._lines(split)[number].data)
            if not messages.ORIGIN.keys() <= row.keys():
                raise ValueError("it has no origin")
        except (ValueError, AttributeError, RecursionError) as error:
            raise Damaged(f"{self._path(split)}: line {number + 1:,} is no row: {error}.") from None
        return row

    def _path(self, split: str) -> Path:
        return messages.path_of(self._dataset.folder / messages.NAME, split)

    def _open(self, split: str) -> Ragged:
        """Returns a split's lines, as bytes of its mapped file."""
        data = map_array(self._path(split), np.uint8)
        ends = [
            np.flatnonzero(data[block] == ord("\n")) + block.start + 1 for block in in_blocks(len(data), _SCAN_BYTES)
        ]
        offsets = np.concatenate([np.zeros(1, np.int64), *ends])
        if self._dataset.manifest.has_whole_rows and len(offsets) - 1 != len(self._dataset.indexes[split].pieces):
            raise Damaged(
                f"{self._path(split)} has {len(offsets) - 1:,} lines, and its index has another number of rows."
            )
        return Ragged(data[: offsets[-1]], offsets)


def _keys(pieces: np.ndarray) -> np.ndarray:
    return pieces["file"].astype(np.int64) << 40 | pieces["row"].astype(np.int64)


def _stretches(row: dict[str, Any], trained_only: bool) -> Iterator[str]:
    """Yields what a line says, or what a trainer would train of it. Kept columns are neither."""
    if not trained_only:
        yield from _strings([row.get(name) for name in ("messages", *_CONTEXT, *_ANSWERS)])
        return
    yield from _strings([row.get(name) for name in _ANSWERS])
    for turn in row.get("messages", ()):
        if turn["role"] == "assistant" and turn.get("weight") != 0:
            if detail := turn.get("train_detail"):
                spans = ((own["begin_offset"], own["end_offset"] + 1) for own in detail if own["train"])
                turn = turn | {"content": [turn["content"][start:stop] for start, stop in spans]}
            yield from _strings(turn)


def _strings(value: Any) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict):
        for key, own in value.items():
            if key not in _NOT_SAID:
                yield from _keys_and_strings(own) if key in _OF_USERS_KEYS else _strings(own)
    elif isinstance(value, list):
        for own in value:
            yield from _strings(own)


def _keys_and_strings(value: Any) -> Iterator[str]:
    if isinstance(value, dict):
        yield from _keys_and_strings([*value, *value.values()])
    elif isinstance(value, list):
        for own in value:
            yield from _keys_and_strings(own)
    elif isinstance(value, str):
        yield value
