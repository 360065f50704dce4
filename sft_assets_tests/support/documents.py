"""Distinct documents for the toy tokenizer, which makes a token of each of the words a to e."""

import numpy as np


def document(number, length):
    """`number` in base 5, in five words, and then enough words to make `length`."""
    words = ["abcde"[int(digit)] for digit in np.base_repr(number, 5).zfill(5)]
    return {"text": " ".join(words + ["a"] * (length - 5))}


def documents(count, longest=20, first=0, seed=0):
    lengths = np.random.default_rng(seed).integers(5, longest + 1, count)
    return [document(first + number, length) for number, length in enumerate(lengths.tolist())]


def ids_of(row):
    """With the EOS."""
    return [10 + "abcde".index(word) for word in row["text"].split()] + [2]
