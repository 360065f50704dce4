"""`pad_seq_to_mult`, judged as Megatron-Bridge reads a pack: each sequence without its last token."""

from itertools import pairwise

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from sft_assets.core.errors import Damaged, UserError
from sft_assets_tests.support.workspace import contents

PADDED = {"megatron_bridge": {"pad_seq_to_mult": 4}, "parquet": {}}


def packs(space):
    return pq.read_table(space.published / "megatron_bridge/train_dataset").to_pylist()


@pytest.fixture
def padded(text_space):
    text_space.source("s", [{"prompt": "a a ", "completion": "b c"}, {"prompt": "a ", "completion": "b"}])
    return text_space.build(outputs=PADDED, pack=True, max_length=12)


def test_each_sequence_is_one_more_than_a_multiple(padded):
    assert packs(padded) == [
        {
            "input_ids": [10, 10, 11, 12, 2, 10, 11, 2, 2, 2],
            "loss_mask": [0, 1, 1, 1, 0, 1, 1, 0, 0, 0],
            "seq_start_id": [0, 5],
        }
    ]
    assert padded.ids(format="megatron_bridge") == padded.ids(format="parquet") == [[10, 10, 11, 12, 2, 10, 11, 2]]


@pytest.mark.parametrize("shuffle", [False, True])
def test_a_padded_pack_fits_its_length_and_so_does_the_same_pack_unpadded(text_space, small_blocks, shuffle):
    text_space.source("s", [{"text": "a " * (1 + n * 7 % 15)} for n in range(200)])
    plain = contents(text_space.build(outputs=["megatron_bridge"], pack=True, max_length=16, shuffle=shuffle).published)
    text_space.build(outputs=PADDED)
    for pack in packs(text_space):
        fed = [stop - start - 1 for start, stop in pairwise([*pack["seq_start_id"], len(pack["input_ids"])])]
        assert sum(fed) <= 16
        assert {length % 4 for length in fed} == {0}
    assert max(map(len, text_space.ids(format="parquet"))) == 16
    assert sorted(row for _, row in text_space.rows()) == list(range(1, 201))
    shard = "megatron_bridge/train_dataset/ds_00000.parquet"
    assert (
        contents(text_space.build(outputs={"megatron_bridge": {"pad_seq_to_mult": 1}}).published)[shard] == plain[shard]
    )


@pytest.mark.parametrize("settings", [{"max_length": 12}, {"max_length": 10, "pack": True}])
def test_it_needs_packs_whose_length_is_a_multiple(text_space, settings):
    text_space.source("s", [{"text": "a"}])
    with pytest.raises(
        UserError, match="`pad_seq_to_mult` needs `pack: true`, and a `max_length` that is a multiple of 4"
    ):
        text_space.build(outputs=PADDED, **settings)


@pytest.mark.parametrize(
    ("change", "problem"),
    [
        ({"input_ids": [10, 10, 11, 12, 2, 10, 11, 2, 2, 0]}, "is not the token 2"),
        ({"loss_mask": [0, 1, 1, 1, 0, 1, 1, 1, 0, 0]}, "padding is trained"),
        ({"seq_start_id": [0, 6]}, "not padded to a multiple of 4"),
    ],
)
def test_the_reader_checks_the_padding(padded, change, problem):
    path = padded.published / "megatron_bridge/train_dataset/ds_00000.parquet"
    pq.write_table(pa.Table.from_pylist([packs(padded)[0] | change], pq.read_schema(path)), path)
    with pytest.raises(Damaged, match=problem):
        padded.ids(format="megatron_bridge")
