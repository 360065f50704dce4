"""Rows that hold ids already. With a mask they are mixed as chat is, and without one as text is."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from sft_assets.core.encoded_rows import EncodedRows
from sft_assets.core.errors import RowRejected
from sft_assets.core.ragged import Ragged
from sft_assets.core.segments import SEGMENT, segments_from_mask
from sft_assets.kinds.base import FirstRows, RowEncoder, RowKind, RowReader
from sft_assets.kinds.chat import Chat
from sft_assets.kinds.idle_keys import idle_keys
from sft_assets.kinds.text import Text
from sft_assets.recipe.source import CHAT_KEYS, SourceSpec, TextOptions
from sft_assets.rows.dialects.fields import Row, first_present, from_json, lower_keys
from sft_assets.rows.identity import tokens_id
from sft_assets.rows.texts import RoleText
from sft_assets.sources.raw import Shape
from sft_assets.tokenizer.text_encoder import TextEncoder

_ID_COLUMNS = ("input_ids", "token_ids")
_MASK_COLUMNS = ("labels", "loss_mask", "label_mask", "assistant_masks", "completion_mask")
_IGNORED = -100


class _Pretokenized(RowKind):
    has_prompts = False
    roles: tuple[str, ...] = ()

    def reader(self, spec: SourceSpec, shape: Shape) -> RowReader:
        return _TokensReader(self.has_mask)

    def texts(self, content: Any) -> list[RoleText]:
        return []

    def has_something_to_train(self, content: Any) -> bool:
        return True

    def encoder(self, text_encoder: TextEncoder, spec: SourceSpec, shape: Shape) -> RowEncoder:
        return _TokensEncoder(text_encoder.info.vocab_size)


class PretokenizedChat(_Pretokenized, Chat):
    pass


class PretokenizedText(_Pretokenized, Text):
    takes_separators = False
    dataset_keys = ()


def detect_pretokenized(first: FirstRows) -> Shape | None:
    spec = first.spec
    ids = next((column for column in _ID_COLUMNS if column in first.columns), None)
    if ids is None or spec.dialect or spec.prompt or (spec.column or ids).lower() != ids:
        return None
    mask = next((column for column in _MASK_COLUMNS if column in first.columns), None)
    findings = first.unused([ids, mask, "attention_mask"])
    findings += idle_keys(spec, [*CHAT_KEYS, *TextOptions.model_fields, "special_tokens_in_text"], "on ids")
    if mask is None:
        return Shape("text", description=f"ids in `{ids}`", tokenized=True, findings=findings)
    return Shape("chat", description=f"ids in `{ids}`, masked by `{mask}`", tokenized=True, findings=findings)


@dataclass(frozen=True)
class _Tokens:
    ids: np.ndarray  # without padding
    mask: np.ndarray | None
    lowest: int  # of the ids, with any padding
    highest: int


@dataclass(frozen=True)
class _TokensReader:
    has_mask: bool

    def read(self, row: Any) -> _Tokens:
        row = lower_keys(row) if isinstance(row, dict) else {}
        ids = _numbers(first_present(row, *_ID_COLUMNS), "the ids")
        attended = row.get("attention_mask")
        real = slice(None) if attended is None else _numbers(attended, "`attention_mask`", len(ids)) != 0
        if not len(ids[real]):
            raise RowRejected("empty", "the row is all padding")
        pack = first_present(row, "seq_lengths", "seq_start_id")
        if isinstance(pack, list) and len(pack) > 1:
            raise RowRejected("bad_field", "the row is a pack of several sequences, whose boundaries would be lost")
        if not self.has_mask and first_present(row, *_MASK_COLUMNS) is not None:
            raise RowRejected(
                "bad_field", "the row has a mask, but the source's first rows have none: make it a source of its own"
            )
        mask = _mask(row, ids)[real] if self.has_mask else None
        return _Tokens(ids[real], mask, ids.min(), ids.max())

    def identify(self, content: _Tokens) -> int:
        return tokens_id(content.ids, content.mask)


@dataclass(frozen=True)
class _TokensEncoder:
    vocab_size: int

    def encode(self, contents: Sequence[_Tokens]) -> EncodedRows:
        rejected = {}
        for row, tokens in enumerate(contents):
            if tokens.lowest < 0 or tokens.highest >= self.vocab_size:
                detail = f"the ids run from {tokens.lowest} to {tokens.highest}; the vocabulary has {self.vocab_size:,}"
                rejected[row] = RowRejected("bad_field", detail)
        rows = [row for row in range(len(contents)) if row not in rejected]
        contents = [contents[row] for row in rows]
        ids = Ragged.from_rows([tokens.ids for tokens in contents], np.uint32)
        segments = [
            np.empty(0, SEGMENT) if tokens.mask is None else segments_from_mask(tokens.mask) for tokens in contents
        ]
        return EncodedRows(ids, Ragged.from_rows(segments, SEGMENT), rows, rejected)


def _mask(row: Row, ids: np.ndarray) -> np.ndarray:
    values = _numbers(first_present(row, *_MASK_COLUMNS), "the mask", len(ids))
    if row.get("labels") is None:
        return values != 0
    if ((values != ids) & (values != _IGNORED)).any():
        raise RowRejected("bad_field", "a label is neither its id nor -100, so the labels may be shifted")
    return values != _IGNORED


def _numbers(value: Any, what: str, length: int | None = None) -> np.ndarray:
    value = from_json(value, what)
    are_numbers = isinstance(value, list) and all(isinstance(item, int) and abs(item) < 2**62 for item in value)
    if not (value and are_numbers):
        raise RowRejected("bad_field" if value else "empty", f"{what} should be whole numbers, not {value!r:.60}")
    if length is not None and len(value) != length:
        raise RowRejected("bad_field", f"{what} has {len(value):,} entries for {length:,} ids")
    return np.array(value, np.int64)
