"""Fast tokenizer libraries behind one signature. `TextEncoder` decides how far to trust them."""

import json
import unicodedata
from collections.abc import Callable, Sequence

import numpy as np

from sft_assets.core.ragged import Ragged
from sft_assets.core.utf8_texts import Utf8Texts

# Texts to uint32 ids, with special tokens parsed and none added.
Engine = Callable[[Sequence[str]], Ragged]
_ASSIGNED = np.zeros(0x110000, bool)  # filled in as code points are met
_STRETCH = 1 << 20  # characters that are looked at together, at four bytes each


def gigatoken(definition: str) -> Engine:
    import gigatoken

    backend = gigatoken.Tokenizer.from_json(definition).backend

    def encode(texts: Sequence[str]) -> Ragged:
        given = texts.encoded if isinstance(texts, Utf8Texts) else list(texts)
        lists = backend.encode_batch(given, parallel=False).layout
        return Ragged(np.asarray(lists.content.data), np.asarray(lists.offsets.data))

    return encode


def fastokens(definition: str) -> Engine:
    import fastokens

    tokenizer = fastokens.Tokenizer.from_json_str(_with_digits_folded(definition))

    def encode(texts: Sequence[str]) -> Ragged:
        ids, offsets = tokenizer.encode_batch_flat(list(texts))
        return Ragged(np.frombuffer(ids, np.uint32), np.frombuffer(offsets, np.int64))

    return encode


def _with_digits_folded(definition: str) -> str:
    """Returns the definition with a `Digits` step and the `ByteLevel` split after it merged into one pattern.

    SmolLM2 splits off each digit, and then splits as GPT-2 does. One pattern does both, three times as fast.
    """
    if '"Digits"' not in definition:
        return definition
    tokenizer = json.loads(definition)
    match (tokenizer["pre_tokenizer"] or {}).get("pretokenizers"):
        case [
            {"type": "Digits", "individual_digits": True},
            {"type": "ByteLevel", "add_prefix_space": False, "use_regex": True} as last,
        ]:
            pattern = r"'s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+|\p{N}| ?[^\s\p{L}\p{N}]+|\s+(?![^\s\p{N}])|\s+"
            split = {"type": "Split", "pattern": {"Regex": pattern}, "behavior": "Isolated", "invert": False}
            tokenizer["pre_tokenizer"]["pretokenizers"] = [split, {**last, "use_regex": False}]
    return json.dumps(tokenizer)


# In order of preference.
ENGINES: dict[str, Callable[[str], Engine]] = {"gigatoken": gigatoken, "fastokens": fastokens}


def has_unassigned(text: str) -> bool:
    """Tells whether the text has a code point that this Python doesn't know.

    An engine's Unicode tables may know more of such a code point than the reference's do.
    """
    stretches = (text[start : start + _STRETCH] for start in range(0, len(text), _STRETCH))
    return any(not stretch.isascii() and _has_unassigned(stretch) for stretch in stretches)


def _has_unassigned(text: str) -> bool:
    points = np.frombuffer(text.encode("utf-32-le"), np.uint32)
    points = points[points > 0x377]  # everything below is assigned
    for point in set(points[~_ASSIGNED[points]].tolist()):
        if unicodedata.category(chr(point)) == "Cn":
            return True
        _ASSIGNED[point] = True
    return False
