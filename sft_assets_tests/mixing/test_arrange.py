import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from sft_assets.mixing import arrange


def listed(examples):
    return [examples[index].tolist() for index in range(len(examples))]


def test_chunks_cut_across_documents():
    assert listed(arrange.chunk(np.array([7, 8, 9]), np.array([3, 6, 2]), 4)) == [[(7, 0, 3), (8, 0, 1)], [(8, 1, 4)]]


def test_without_wrapping_the_rest_of_a_document_is_left_out():
    chunks = arrange.chunk(np.arange(4), np.array([3, 6, 2, 3]), 4, wrap=False)
    assert listed(chunks) == [[(0, 0, 3), (1, 0, 1)], [(2, 0, 2), (3, 0, 2)]]


def test_packing_takes_the_best_fit_and_not_the_first():
    packs = arrange.pack(arrange.one_each(np.arange(4), np.array([7, 5, 4, 1])), 10)
    assert [[length for _, _, length in pack] for pack in listed(packs)] == [[7], [5, 4, 1]]


@given(st.lists(st.integers(1, 16), max_size=50))
def test_packs_hold_every_row_once_and_never_overflow(lengths):
    packs = listed(arrange.pack(arrange.one_each(np.arange(len(lengths)), np.array(lengths)), 16))
    assert sorted(row for pack in packs for row, _, _ in pack) == list(range(len(lengths)))
    assert all(0 < sum(length for _, _, length in pack) <= 16 for pack in packs)


def test_ordinary_chat_lengths_fill_99_percent():
    lengths = np.random.default_rng(0).lognormal(6.2, 0.9, 20_000).clip(10, 4096).astype(int)
    assert lengths.sum() / (len(arrange.pack(arrange.one_each(np.arange(len(lengths)), lengths), 4096)) * 4096) >= 0.99


def test_the_shuffle_spreads_each_source_evenly():
    sources = [arrange.one_each(np.arange(900), np.ones(900)), arrange.one_each(np.arange(900, 1000), np.ones(100))]
    order = arrange.interleave(sources, [np.random.default_rng(seed) for seed in (1, 2)]).values["candidate"]
    assert set((order.reshape(10, 100) >= 900).sum(axis=1)) <= {9, 10, 11}
    assert sorted(order) == list(range(1000)) != list(order)
