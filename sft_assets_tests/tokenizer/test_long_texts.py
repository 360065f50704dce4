"""Of a long text, only the pieces that an engine may get wrong go to the reference. The ids stay the reference's."""

import copy
import random

import pytest
from msgspec.structs import replace
from tokenizers import Tokenizer, normalizers

from sft_assets.tokenizer.text_encoder import TextEncoder
from sft_assets_tests.support.tokenizers import OLMO, frozen, text_encoder

SHAKING_FACE = "\U0001fae8"  # of Unicode 15
RISKS = [SHAKING_FACE, "\u088f", "\U00011f50", "\u1c89's", "e\u0301", "\u0323\u0307"]
FILLERS = [
    *("the ", "tea", "pot", " kettle", "HTTP", "it's", "'ll", "é", "明月光", "，", "。", "▁", "\u0301"),
    *(" ", "  ", "\n", "\r\n", "\t", ".", ", ", "_", "-", "/", "://", "(", '"', "7", "000", "3.14"),
    *("<s>", "</s>", "<|im_end|>", "<|endoftext|>", "<think>", "|||IP_ADDRESS|||"),
]


def random_text(rng):
    """Returns a mix of a few fillers, with long runs of some and a few risks."""
    fillers = rng.sample(FILLERS, rng.randint(3, len(FILLERS)))
    parts = [rng.choice(fillers) * rng.choice([1] * 40 + [2, 3, 70]) for _ in range(500)]
    for _ in range(rng.randint(1, 5)):
        parts.insert(rng.choice([0, 500, rng.randrange(500), rng.randrange(500)]), rng.choice(RISKS))
    return "".join(parts)


@pytest.fixture(params=["byte-level", "NFC", "SentencePiece"])
def encoder(request, bpe, mistral):
    if request.param != "NFC":
        return copy.copy(text_encoder(OLMO if request.param == "byte-level" else mistral))
    tokenizer = Tokenizer.from_str(frozen(bpe).definition)
    tokenizer.normalizer = normalizers.NFC()
    return TextEncoder(replace(frozen(bpe), definition=tokenizer.to_str()))


def spy_on_reference(encoder, monkeypatch):
    lengths, encode = [], encoder.reference.encode
    monkeypatch.setattr(encoder.reference, "encode", lambda text: lengths.append(len(text)) or encode(text))
    return lengths


def test_the_ids_are_the_references_wherever_the_text_is_cut(encoder, monkeypatch):
    monkeypatch.setattr("sft_assets.tokenizer.seams.BLOCK_CHARACTERS", 300)
    monkeypatch.setattr("sft_assets.tokenizer.seams._BLOCKS_A_PIECE", 3)
    monkeypatch.setattr("sft_assets.tokenizer.text_encoder.BLOCK_CHARACTERS", 300)
    rng, lengths, were_cut = random.Random(15), spy_on_reference(encoder, monkeypatch), 0
    for _ in range(60):
        text = SHAKING_FACE * (rng.random() < 0.5) + random_text(rng)
        lengths.clear()
        ids = encoder.encode([text])[0].tolist()
        assert ids == encoder.reference.tokenizer.encode(text, add_special_tokens=False).ids
        were_cut += len(lengths) > 2 and max(lengths) < len(text)
    assert (were_cut > 40, encoder.engine_name != "tokenizers") == (True, True)


def test_one_emoji_sends_only_its_surroundings(encoder, monkeypatch):
    half = "The kettle's on, and 12 cups wait.\n" * 3000
    text, lengths = half + SHAKING_FACE + half, spy_on_reference(encoder, monkeypatch)
    ids = encoder.encode([text])[0].tolist()
    assert sum(lengths) < 7000
    assert ids == encoder.reference.tokenizer.encode(text, add_special_tokens=False).ids


def test_a_text_without_the_end_of_a_word_goes_whole(encoder):
    text = "ab" * 5000 + SHAKING_FACE + "ab" * 500
    assert encoder.encode([text])[0].tolist() == encoder.reference.tokenizer.encode(text, add_special_tokens=False).ids
