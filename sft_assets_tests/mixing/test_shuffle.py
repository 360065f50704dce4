"""The shuffled order, on input that is sorted by source, file and length."""

from collections import Counter
from itertools import pairwise

import numpy as np
import pytest

from sft_assets_tests.support.chats import A, U, chat, numbered_chats
from sft_assets_tests.support.documents import document, documents, ids_of

BIG, SMALL = 2400, 300


@pytest.fixture
def ordered(text_space, monkeypatch):
    """`big` has eight files, and rows that grow longer through them. `small` has short rows."""
    monkeypatch.setattr("sft_assets.mixing.job.BLOCK_ROWS", 700)
    for file, start in enumerate(range(0, BIG, 300)):
        text_space.write(f"big/{file}.jsonl", [document(row, 30 + row // 40) for row in range(start, start + 300)])
    text_space.recipe["sources"]["big"] = {"path": "big"}
    text_space.source("small", documents(SMALL, longest=6, first=BIG))
    text_space.dataset["shuffle"] = True
    return text_space


def places_in_input(examples):
    """Returns each piece's place, where `small` follows `big`."""
    return np.array(
        [
            origin.row - 1 + (BIG if origin.source == "small" else 300 * int(origin.file.split("/")[-1][0]))
            for example in examples
            for origin in example.origins
        ]
    )


@pytest.mark.parametrize("settings", [{}, {"pack": True, "max_length": 512}, {"chunk": 64}], ids=str)
def test_no_stretch_remembers_the_order_and_each_has_the_mix(ordered, settings):
    examples = list(ordered.build(**settings).open())
    tenths = [places_in_input(examples[len(examples) * n // 10 : len(examples) * (n + 1) // 10]) for n in range(10)]
    for places in tenths:
        big = places[places < BIG]
        assert len(places) - len(big) == pytest.approx(SMALL / 10, abs=16)
        assert big.mean() == pytest.approx(BIG / 2, rel=0.2)  # over 3 standard deviations, even for chunks
        assert len(set(big // 300)) == 8
    firsts = places_in_input(examples)[np.cumsum([0] + [len(example.origins) for example in examples[:-1]])]
    firsts = firsts[firsts < BIG]
    assert abs(np.corrcoef(firsts[:-1], firsts[1:])[0, 1]) < 3 / len(firsts) ** 0.5
    assert abs(np.corrcoef(firsts, np.arange(len(firsts)))[0, 1]) < 3 / len(firsts) ** 0.5


def test_a_small_source_of_short_rows_is_in_most_packs(ordered):
    packs = list(ordered.build(pack=True, max_length=1024).open())
    assert sum(any(origin.source == "small" for origin in pack.origins) for pack in packs) > 0.75 * len(packs)


def test_of_very_many_shards_a_stretch_draws_on_a_random_window(text_space, monkeypatch):
    monkeypatch.setattr("sft_assets.sources.units.UNIT_BYTES", 400)
    monkeypatch.setattr("sft_assets.mixing.ordering.shuffle.WINDOW_SHARDS", 25)
    monkeypatch.setattr("sft_assets.mixing.ordering.shuffle._FEWEST_IN_A_WINDOW", 10)
    text_space.source("big", documents(1800, longest=5))
    text_space.source("small", documents(40, first=1800))
    rows = text_space.build(shuffle=True).rows()
    assert len(set(rows)) == len(rows) == 1840
    shards = len(text_space.shards())
    for start in range(0, 1840, 184):
        big = [row for source, row in rows[start : start + 184] if source == "big"]
        assert 3 <= 184 - len(big) <= 5
        assert np.ptp(big) > 1200
        assert len({row * shards // 1800 for row in big}) < 0.75 * shards  # and 0.85 without windows


@pytest.mark.parametrize("shuffle", [True, False])
@pytest.mark.parametrize("settings", [{"repeat": {"s": 3}}, {"epochs": 3}], ids=str)
def test_no_pack_holds_a_row_twice(text_space, settings, shuffle):
    text_space.source("s", documents(300))
    packs = [
        [o.row for o in pack.origins]
        for pack in text_space.build(pack=True, max_length=512, shuffle=shuffle, **settings).open()
    ]
    assert all(len(set(pack)) == len(pack) for pack in packs)
    assert Counter(row for pack in packs for row in pack) == dict.fromkeys(range(1, 301), 3)


def test_a_tiny_source_that_repeats_often_is_never_twice_in_a_pack(space):
    space.source("big", numbered_chats(100))
    space.source("identity", [chat(U("Who?"), A("Me."))])
    packs = [
        pack.origins for pack in space.build(pack=True, max_length=200, shuffle=True, repeat={"identity": 30}).open()
    ]
    assert Counter(sum(origin.source == "identity" for origin in pack) for pack in packs)[1] == 30


@pytest.mark.parametrize("settings", [{"repeat": {"s": 2}}, {"epochs": 2}], ids=str)
@pytest.mark.parametrize("joining", [{"chunk": 100}, {"pack": True, "max_length": 100}], ids=str)
def test_each_pass_gives_a_document_new_neighbours(text_space, settings, joining):
    text_space.source("s", documents(400))
    examples = text_space.build(shuffle=True, **settings, **joining).open()
    neighbours = Counter(pair for example in examples for pair in pairwise(origin.row for origin in example.origins))
    assert sum(count > 1 for count in neighbours.values()) < 6
    assert sum(second == first + 1 for first, second in neighbours) < 10


def test_epochs_follow_one_another_and_validation_is_not_repeated(text_space):
    text_space.source("s", documents(110))
    rows = text_space.build(shuffle=True, epochs=3, validation={"rows": 10}).rows()
    first, second, third = rows[:100], rows[100:200], rows[200:]
    assert len(set(first)) == 100
    assert set(first) == set(second) == set(third)
    assert first != second != third
    assert len(text_space.rows(split="val")) == 10
    assert (text_space.manifest["mix"]["s"]["epochs"], text_space.manifest["warnings"]) == (3, [])


def test_the_parts_of_a_split_document_are_shuffled_apart(text_space):
    rows = [document(number, 99) for number in range(40)]
    text_space.source("s", rows)
    order = text_space.build(shuffle=True, max_length=10, overlong="split").rows()
    assert sum(first == second for first, second in pairwise(order)) < 25  # of 399; by chance, 9
    assert sorted(text_space.ids()) == sorted(ids_of(row)[at : at + 10] for row in rows for at in range(0, 100, 10))
