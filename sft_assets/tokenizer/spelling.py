"""What each id spells, as tables. They stand in for the offsets that the fast engines don't return."""

import re

import numpy as np

from sft_assets.tokenizer.engines import has_unassigned
from sft_assets.tokenizer.reference import Reference

# A byte-level vocabulary writes the printable bytes as themselves, and the others as U+0100 onward.
_PRINTABLE = [*range(0x21, 0x7F), *range(0xA1, 0xAD), *range(0xAE, 0x100)]
_BYTE_OF = {0x100 + rank: byte for rank, byte in enumerate(sorted(set(range(256)) - set(_PRINTABLE)))}
_CONTINUATION_BYTES = bytes(range(0x80, 0xC0))


class Spelling:
    def __init__(self, reference: Reference, vocab_size: int) -> None:
        self._tokenizer = reference.tokenizer
        byte_level = "ByteLevel" in f"{self._tokenizer.decoder}{self._tokenizer.pre_tokenizer}"
        # How many characters start inside each token.
        self.widths = np.zeros(vocab_size, np.int32)
        # Whether it holds part of a character, or an unassigned one. Text with no such token has none of those.
        self.is_rare = np.zeros(vocab_size, bool)
        tokens = [token or "" for token in map(self._tokenizer.model.id_to_token, range(vocab_size))]
        self.widths[:] = list(map(len, tokens))
        for id, token in enumerate(tokens):
            if token.lstrip("Ġ▁").isascii() and not token.startswith("<0x"):
                continue
            data = bytes_of(token, byte_level)
            text = data.decode(errors="replace")
            self.widths[id] = len(data.translate(None, _CONTINUATION_BYTES))
            self.is_rare[id] = "\ufffd" in text or (not text.isascii() and has_unassigned(text))
        for id, added in reference.added.items():
            self.widths[id] = len(added.content)

    def adds_space(self, ids: np.ndarray, text: str) -> bool:
        """Tells whether the tokens start with a SentencePiece `▁` that the text doesn't have."""
        return text[:1] not in ("", " ", "▁") and str(self._tokenizer.id_to_token(ids[0])).startswith("▁")


def bytes_of(token: str, byte_level: bool) -> bytes:
    if byte_level:
        return token.translate(_BYTE_OF).encode("latin-1", "replace")
    if re.fullmatch("<0x[0-9A-F]{2}>", token):  # SentencePiece's byte fallback
        return bytes.fromhex(token[3:5])
    return token.encode()
