"""`ChatEncoder`: one row to ids, a mask and segments, for users' own programs."""

import logging
import os
from collections.abc import Iterable
from typing import Any

import numpy as np
from msgspec.structs import replace
from pydantic import ValidationError

from sft_assets.chat.batch_encoder import BatchEncoder
from sft_assets.core.errors import ROW_ERRORS, UserError, as_rejection
from sft_assets.core.examples import Example
from sft_assets.core.notes import Finding, Note
from sft_assets.core.segments import apply_policy
from sft_assets.core.warnings import warnings_of
from sft_assets.recipe.section import explain
from sft_assets.recipe.source import ChatOptions
from sft_assets.recipe.tokenizer import TokenizerSpec
from sft_assets.rows.dialects import to_conversation
from sft_assets.tokenizer.loading import load_tokenizer
from sft_assets.tokenizer.text_encoder import EngineMismatch, TextEncoder

log = logging.getLogger(__name__)

_MOST_WARNINGS = 100


class ChatEncoder:
    """Turns a row in any chat dialect into ids, a loss mask and segments, exactly as a build does."""

    def __init__(self, text_encoder: TextEncoder, options: ChatOptions) -> None:
        self._text = text_encoder
        self._options = options
        self._batches = BatchEncoder(text_encoder, options)
        self._told: set[Note] = set()

    @classmethod
    def from_pretrained(
        cls, name: str | os.PathLike[str], *, chat_template: str | os.PathLike[str] = "tokenizer", **keys: Any
    ) -> "ChatEncoder":
        """Loads an encoder, from the keys of the recipe's `tokenizer` and a source's keys for reading a row."""
        if keys.get("split_turns"):
            raise UserError("ChatEncoder gives one example for a row, so it doesn't take `split_turns`.")
        tokenizer_keys = {key: keys.pop(key) for key in TokenizerSpec.model_fields if key in keys}
        try:
            options = ChatOptions(**keys)
            spec = TokenizerSpec(name=os.fspath(name), chat_template=os.fspath(chat_template), **tokenizer_keys)
        except ValidationError as error:
            raise UserError(explain(error, "ChatEncoder")) from None
        tokenizer = load_tokenizer(spec)
        for warning in tokenizer.info.warnings:
            log.warning(warning)
        return cls(TextEncoder(tokenizer), options)

    def encode(self, row: dict[str, Any] | list[dict[str, Any]]) -> Example:
        """Returns the row's example. Raises `RowRejected` rather than guess at a mask."""
        try:
            conversation = to_conversation(row, self._options)
        except ROW_ERRORS as error:
            raise as_rejection(error) from None
        try:
            encoded = self._batches.encode([conversation])
        except EngineMismatch as mismatch:
            log.warning("%s", mismatch)
            encoded = self._batches.encode([conversation])
        if encoded.rejected:
            raise encoded.rejected[0]
        self._tell(encoded.notes.get(0, ()))
        return Example.from_segments(encoded.ids[0].astype(np.int32), apply_policy(encoded.segments)[0])

    def _tell(self, notes: Iterable[Note]) -> None:
        """Logs each warning the first time that a row gives it."""
        new = [note for note in notes if note not in self._told and len(self._told) < _MOST_WARNINGS]
        self._told.update(new)
        findings = self._options.unsettled(Finding(replace(note, unit="source")) for note in new)
        for warning in warnings_of("ChatEncoder", findings):
            log.warning(warning.message)
