import random
import re

import pytest

from sft_assets.curation.words import word_spans, words_of


def hashes(text):
    return words_of([text])[0].tolist()


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("Janet’s ducks—16 a day!", ["Janet", "s", "ducks", "16", "a", "day"]),
        ("def f(a_b):\n\treturn a_b+1", ["def", "f", "a", "b", "return", "a", "b", "1"]),
        ("床前，GPT4光。です", ["床", "前", "GPT4", "光", "で", "す"]),
        ("Straße ﬁn cafe\u0301s 한국어 हिन्दी", ["Straße", "ﬁn", "cafe\u0301s", "한국어", "हिन्दी"]),
        ("ok🙂go \ud800 \x00 ₹5", ["ok", "go", "5"]),
        (" … ", []),
        ("\u0301", []),
        ("", []),
    ],
)
def test_words_are_runs_of_letters_or_single_characters_of_a_script_without_spaces(text, words):
    assert [text[start:stop] for start, stop in word_spans(text)] == words
    assert hashes(text) == [hashes(word)[0] for word in words]


@pytest.mark.parametrize(
    ("one", "other"),
    [
        ("ПРИВЕТ, ΟΔΌΣ!", "привет οδός"),
        ("STRASSE ﬁn", "straße fin"),
        ("Caf\u00e9 \ud55c \u304c", "cafe\u0301 \u1112\u1161\u11ab \u304b\u3099"),
        ("ＡＢ１２ soft\u00adly", "ab12 softly"),
    ],
)
def test_case_accents_and_width_make_no_difference(one, other):
    assert hashes(one) == hashes(other)


def test_unlike_words_have_unlike_hashes():
    words = ["ab", "ba", "a", "aa", "a" * 20 + "b" + "a" * 20, "a" * 41, "10", "01", "床", "前"]
    assert len(set(hashes(" ".join(words)))) == 10


def test_hashes_are_the_same_on_every_machine():
    assert hashes("Hello 床") == [2163324483675975834, 8839889428198118120]


def test_a_texts_words_do_not_depend_on_its_batch():
    rng = random.Random(0)
    vocabulary = ["a", "bc", "größe", "x" * 50, "½", "я" * 7]
    texts = [" ".join(rng.choices(vocabulary, k=rng.choice([0, 1, 9, 4000]))) for _ in range(40)]
    texts += [" " * 70_000, "end"]
    known = {word: hashes(word)[0] for word in [*vocabulary, "end"]}
    assert [row.tolist() for row in words_of(texts)] == [[known[word] for word in text.split()] for text in texts]
    whole = " ".join(texts)
    assert word_spans(whole).tolist() == [list(word.span()) for word in re.finditer(r"\S+", whole)]
    assert words_of(["some words", "y" * 100_000])[1].tolist() == hashes("y" * 100_000)
