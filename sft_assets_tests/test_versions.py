"""What each released version stored still opens. The fixtures were built with the toy tokenizer."""

from pathlib import Path

import pytest

from sft_assets import open_dataset
from sft_assets.checks.verify import verify
from sft_assets.core.errors import UserError
from sft_assets.shards.shard import TokenShard
from sft_assets.shards.source_index import SourceIndex
from sft_assets.store.atomic import load_record

V1 = Path(__file__).with_name("fixtures") / "v1"


@pytest.mark.parametrize("format", ["freqsft", "megatron", "parquet", "jsonl", "olmo", "megatron_bridge"])
def test_a_version_1_dataset_opens_whole(format):
    (example,) = open_dataset(V1 / "dataset", format=format)
    assert example.input_ids.tolist() == [10, 10, 11, 12, 2, 13, 14, 2]
    assert example.loss_mask.tolist() == [0, 0, 1, 1, 1, 0, 1, 1]
    assert [(segment.stop, segment.kind) for segment in example.segments[:3]] == [
        (2, "user"),
        (4, "assistant"),
        (5, "end_of_turn"),
    ]
    assert [(origin.stop, origin.file, origin.row) for origin in example.origins] == [
        (5, "s.jsonl", 1),
        (8, "s.jsonl", 3),
    ]


def test_a_version_1_dataset_verifies():
    assert verify(V1 / "dataset").problems == []


def test_a_version_1_store_opens_whole():
    ((_, reference),) = load_record(next(V1.glob("store/tokens/*.json")), SourceIndex).shards()
    shard = TokenShard.open(V1 / "store/shards" / reference.name)
    assert ([shard.ids[row].tolist() for row in (0, 1)], shard.rows.tolist()) == (
        [[10, 10, 11, 12, 2], [13, 14, 2]],
        [1, 3],
    )
    assert [(row["row"], row["reason"]) for row in shard.rejected.to_pylist()] == [(2, "empty_answer")]


def test_a_later_version_asks_for_an_upgrade(tmp_path):
    (tmp_path / "manifest.json").write_text('{"format_version": 3}')
    with pytest.raises(UserError, match="format_version 3"):
        open_dataset(tmp_path)
