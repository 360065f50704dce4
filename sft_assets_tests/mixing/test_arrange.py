import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from sft_assets.mixing.ordering.best_fit_packing import best_fit
from sft_assets.mixing.ordering.chunking import cut, without_overflow
from sft_assets.mixing.ordering.scatter import USE
from sft_assets.mixing.ordering.shuffle import spread
from sft_assets.mixing.ordering.shuffled_packing import pack
from sft_assets.mixing.randomness import scramble


def packs_of(lengths, size, rows=None):
    rows = np.arange(len(lengths)) if rows is None else np.array(rows)
    return [own.tolist() for own in pack(np.array(lengths), rows, size)]


def test_the_hash_is_splitmix64():
    assert scramble(np.array([1, 2]), np.uint64(1234567)).tolist() == [6457827717110365317, 3203168211198807973]


def test_chunks_cut_across_documents():
    uses = np.zeros(3, USE)
    uses["entry"], uses["length"] = [7, 8, 9], [3, 6, 2]
    pieces = cut(uses, 4, before=0)[["position", "entry", "start", "length"]].tolist()
    assert pieces == [(0, 7, 0, 3), (0, 8, 0, 1), (1, 8, 1, 4), (2, 8, 5, 1), (2, 9, 0, 2)]


def test_without_wrapping_the_rest_of_a_document_is_left_out():
    assert without_overflow(np.array([3, 6, 2, 3]), 4, before=0).tolist() == [3, 1, 2, 2]
    assert without_overflow(np.array([3, 6, 2, 3]), 4, before=6).tolist() == [2, 4, 2, 2]


def test_unshuffled_packing_takes_the_best_fit_and_not_the_first():
    runs, packs = best_fit([7, 5, 4, 1], [1, 1, 1, 1], 10, opened=0)
    assert ([list(own) for own, _ in runs], packs) == ([[0], [1], [1], [1]], 2)


def test_a_pack_puts_a_row_back_if_one_from_behind_fills_it_better():
    assert packs_of([5, 4, 3, 5], 10) == [[0, 3], [1, 2]]


@given(st.lists(st.tuples(st.integers(1, 16), st.integers(0, 9)), max_size=50))
def test_packs_hold_every_use_once_and_no_row_twice_and_never_overflow(uses):
    packs = packs_of([length for length, _ in uses], 16, [row for _, row in uses])
    assert sorted(index for own in packs for index in own) == list(range(len(uses)))
    assert all(0 < sum(uses[index][0] for index in own) <= 16 for own in packs)
    assert all(len({uses[index][1] for index in own}) == len(own) for own in packs)


def test_ordinary_chat_lengths_fill_99_percent():
    lengths = np.random.default_rng(0).lognormal(6.2, 0.9, 20_000).clip(10, 4096).astype(int)
    assert lengths.sum() / (len(packs_of(lengths, 4096)) * 4096) >= 0.99


def test_the_shuffle_spreads_each_source_evenly():
    sources = np.repeat(np.array([0, 1], np.uint16), [900, 100])
    order = spread(sources, np.random.default_rng(1).random(1000), np.uint64(1))
    assert set((order.reshape(10, 100) >= 900).sum(axis=1)) <= {9, 10, 11}
    assert sorted(order) == list(range(1000)) != list(order)
