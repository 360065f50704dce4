"""The bytes that each id stands for, so that millions of tokens become text in one gather."""

import re
from dataclasses import dataclass

from sft_assets.tokenizer.reference import Reference
from sft_assets.tokenizer.spelling import bytes_of

_BYTE_FALLBACK = re.compile("<0x[0-9A-F]{2}>")


@dataclass(frozen=True)
class TokenBytes:
    within: list[bytes]  # by id, in the middle of a text
    drops_first_space: bool  # at the start of one, as SentencePiece does


def token_bytes(reference: Reference, vocab_size: int) -> TokenBytes:
    tokenizer = reference.tokenizer
    tokens = [tokenizer.id_to_token(id) or "" for id in range(vocab_size)]
    if "ByteLevel" in str(tokenizer.decoder):
        within = [bytes_of(token, byte_level=True) for token in tokens]
        for id, added in reference.added.items():
            within[id] = added.content.encode()
        return TokenBytes(within, drops_first_space=False)

    texts = _decoded_between_words(reference, tokens)
    within = [text.encode() for text in texts]
    if "ByteFallback" in str(tokenizer.decoder):  # alone, a part of a character is decoded as U+FFFD
        for id, token in enumerate(tokens):
            if _BYTE_FALLBACK.fullmatch(token):
                within[id] = bytes_of(token, byte_level=False)
    word = next((id for id, text in enumerate(texts) if re.fullmatch(r" \w+", text)), None)
    return TokenBytes(within, word is not None and not tokenizer.decode([word]).startswith(" "))


def _decoded_between_words(reference: Reference, tokens: list[str]) -> list[str]:
    """Returns what each id adds between two plain tokens. That asks the decoder, whatever its rules for spaces are."""
    tokenizer = reference.tokenizer
    plain = next((id for id, token in enumerate(tokens) if token.isalnum() and id not in reference.added), 0)
    before = tokenizer.decode([plain], skip_special_tokens=False)
    after = tokenizer.decode([plain, plain], skip_special_tokens=False).removeprefix(before)
    texts = tokenizer.decode_batch([[plain, id, plain] for id in range(len(tokens))], skip_special_tokens=False)
    return [text.removeprefix(before).removesuffix(after) for text in texts]
