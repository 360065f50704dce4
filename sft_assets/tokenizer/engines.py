"""Fast tokenizer libraries behind one signature. `TextEncoder` decides how far to trust them."""

import unicodedata
from collections.abc import Callable
from functools import cache

import numpy as np

from sft_assets.ragged import Ragged

# Texts to uint32 ids, with special tokens parsed and none added.
Engine = Callable[[list[str]], Ragged]


def gigatoken(definition: str) -> Engine:
    import gigatoken

    tokenizer = gigatoken.Tokenizer.from_json(definition)
    # One call a text: the batch call costs each worker most of a second to import `awkward`.
    return lambda texts: Ragged.from_rows([tokenizer.encode(text) for text in texts], np.uint32)


def fastokens(definition: str) -> Engine:
    import fastokens

    tokenizer = fastokens.Tokenizer.from_json_str(definition)

    def encode(texts: list[str]) -> Ragged:
        ids, offsets = tokenizer.encode_batch_flat(texts)
        return Ragged(np.frombuffer(ids, np.uint32), np.frombuffer(offsets, np.int64))

    return encode


# In order of preference.
ENGINES: dict[str, Callable[[str], Engine]] = {"gigatoken": gigatoken, "fastokens": fastokens}


def depends_on_unicode_version(texts: list[str], normalizes: bool) -> list[int]:
    """The texts for which an engine's Unicode tables may give other ids than the reference's."""
    risky = []
    for index, text in enumerate(texts):
        if text.isascii():
            continue
        points = np.frombuffer(text.encode("utf-32-le"), np.uint32)
        rare = set(points[points > 0x377].tolist())  # everything below is assigned
        if any(map(_unassigned, rare)) or (normalizes and not unicodedata.is_normalized("NFC", text)):
            risky.append(index)
    return risky


@cache
def _unassigned(point: int) -> bool:
    return unicodedata.category(chr(point)) == "Cn"
