"""Each format, read by its trainer's own reader or as raw bytes."""

import gzip
import json
import pickle
import shutil
import struct
import subprocess
import sys

import datasets
import numpy as np
import pyarrow.parquet as pq
import pytest
from megatron.core.datasets.indexed_dataset import IndexedDataset
from transformers import AutoTokenizer

from sft_assets import open_dataset
from sft_assets.compat.tntidx import write_legacy_index
from sft_assets.core.errors import UserError
from sft_assets.formats import FORMATS
from sft_assets.formats.mmididx import write_index
from sft_assets_tests.support import tokenizers
from sft_assets_tests.support.chats import numbered_chats

PAIR = {"prompt": "a ", "completion": "b"}


def first_sequence(prefix):
    dataset = IndexedDataset(str(prefix))
    return dataset[0].copy()  # it unmaps its file when it goes


def test_every_format_holds_the_reference_tokenizers_ids(space, small_units):
    rows = numbered_chats(120)
    space.source("s", rows)
    folder = space.build(max_length=64, outputs={name: {} for name in FORMATS} | {"parquet": {"shards": 7}}).published
    judge = AutoTokenizer.from_pretrained(space.root / "tokenizer")
    ids = [judge.apply_chat_template(row["messages"], return_dict=False) for row in rows]
    prompts = [
        len(judge.apply_chat_template(row["messages"][:1], add_generation_prompt=True, return_dict=False))
        for row in rows
    ]
    masks = [[0] * prompt + [1] * (len(own) - prompt - 1) + [0] for own, prompt in zip(ids, prompts, strict=True)]

    for prefix, expected, dtype in (("train", ids, np.int32), ("train.mask", masks, np.uint8)):
        megatron = IndexedDataset(str(folder / "megatron" / prefix))
        assert [megatron[index].tolist() for index in range(len(megatron))] == expected
        assert (megatron[0].dtype, megatron.document_indices.tolist()) == (dtype, list(range(121)))
    table = datasets.load_dataset(str(folder / "parquet"), split="train", cache_dir=space.folder / "cache").to_dict()
    assert table == {
        "input_ids": ids,
        "attention_mask": [[1] * len(own) for own in ids],
        "labels": [np.where(mask, own, -100).tolist() for own, mask in zip(ids, masks, strict=True)],
    }
    assert [pq.read_metadata(path).num_rows for path in sorted(folder.glob("parquet/*/*"))] == [18] + [17] * 6
    assert (folder / "jsonl/train.jsonl").read_text().splitlines() == [
        json.dumps({"token_ids": own, "loss_mask": mask, "source": "s"}) for own, mask in zip(ids, masks, strict=True)
    ]
    assert np.fromfile(folder / "freqsft/train.bin", "<i4", offset=48).reshape(120, 64).tolist() == [
        own + [0] * (64 - len(own)) for own in ids
    ]
    assert np.fromfile(folder / "olmo/train/token_ids_part_0000.npy", "<u2").tolist() == [
        id for own in ids for id in own
    ]
    for format in FORMATS:
        examples = list(open_dataset(folder, format=format))
        assert ([one.input_ids.tolist() for one in examples], [one.loss_mask.tolist() for one in examples]) == (
            ids,
            masks,
        )


def test_freqsft_bytes_where_pad_is_eos(text_space, tmp_path):
    text_space.recipe["tokenizer"]["name"] = str(
        tokenizers.save(tmp_path / "t", tokenizers.toy_tokenizer(), eos_token="</s>")
    )
    text_space.source("s", [PAIR])
    folder = text_space.build(max_length=5, outputs=["freqsft"]).published / "freqsft"
    assert (folder / "train.bin").read_bytes() == b"FREQSFT1" + struct.pack(
        "<IQIII16x5i", 1, 1, 5, 15, 2, 10, 11, 2, 2, 2
    )
    assert (folder / "train.mask.bin").read_bytes() == b"FREQSFT1" + struct.pack(
        "<IQIII16x5B", 1, 1, 5, 0, 0, 0, 1, 1, 0, 0
    )
    assert text_space.ids() == [[10, 11, 2]]


def test_padding_and_truncation_saved_in_the_tokenizer_are_ignored(text_space, tmp_path):
    tokenizer = tokenizers.toy_tokenizer()
    tokenizer.enable_padding(direction="left", length=9, pad_token="<pad>")
    tokenizer.enable_truncation(2)
    text_space.recipe["tokenizer"]["name"] = str(
        tokenizers.save(tmp_path / "t", tokenizer, eos_token="</s>", pad_token="<pad>")
    )
    text_space.source("s", [{"text": "a b c"}])
    text_space.build(max_length=6, outputs=["freqsft"])
    assert np.fromfile(text_space.published / "freqsft/train.bin", "<i4", offset=48).tolist() == [10, 11, 12, 2, 0, 0]


@pytest.mark.parametrize(
    ("added", "word", "id", "dtype"), [(0, "w64999", 64999, np.uint16), (1000, "<x900>", 65900, np.int32)]
)
def test_text_is_uint16_only_while_the_vocabulary_fits(text_space, tmp_path, added, word, id, dtype):
    folder = tokenizers.save(tmp_path / "t", tokenizers.toy_tokenizer(65_000), eos_token="</s>")
    text_space.recipe["tokenizer"] = {"name": str(folder), "add_special_tokens": [f"<x{n}>" for n in range(added)]}
    text_space.source("s", [{"text": word}], special_tokens_in_text="parse")
    sequence = first_sequence(text_space.build().published / "megatron/train")
    assert (sequence.tolist(), sequence.dtype) == ([id, 2], dtype)


def test_offsets_past_two_gibibytes(tmp_path):
    write_index(tmp_path / "x.idx", np.array([0, 400_000_000, 800_000_000, 800_000_007]), np.int32)
    assert np.fromfile(tmp_path / "x.idx", "<i8", 3, offset=34 + 12).tolist() == [0, 1_600_000_000, 3_200_000_000]


def test_the_legacy_index(tmp_path):
    write_legacy_index(tmp_path / "x.idx", np.array([0, 3, 5, 6]), np.array([0, 2, 3]))
    numbers = [1, 4, 4, 3, 3, 3, 0, 1, 2, 3, 0, 3, 5, 6, 3, 2, 1, 0, 2, 3]
    assert (tmp_path / "x.idx").read_bytes() == b"TNTIDX\0\0" + struct.pack("<20q", *numbers)


def test_pack_boundaries_are_in_every_format(text_space):
    text_space.source("x", [{"prompt": "a a ", "completion": "b c"}])
    text_space.source("y", [PAIR])
    folder = text_space.build(max_length=8, pack=True, outputs=list(FORMATS)).published
    ids = [10, 10, 11, 12, 2, 10, 11, 2]
    assert pq.read_table(folder / "parquet/train_dataset")["seq_lengths"].to_pylist() == [[5, 3]]
    assert first_sequence(folder / "megatron/train.seq_lengths").tolist() == [5, 3]
    assert json.loads((folder / "jsonl/train.jsonl").read_text())["seq_lengths"] == [5, 3]
    assert gzip.decompress((folder / "olmo/train/token_ids_part_0000.csv.gz").read_bytes()) == b"0,5\n5,8\n"
    assert (folder / "olmo/train/token_ids_part_0000.npy").read_bytes() == bytes(ids)
    assert (folder / "olmo/train/labels_mask_part_0000.npy").read_bytes() == bytes([0, 0, 1, 1, 1, 0, 1, 1])
    bridge = pq.read_table(folder / "megatron_bridge/train_dataset")
    assert bridge.to_pylist() == [{"input_ids": ids, "loss_mask": [0, 1, 1, 1, 0, 1, 1, 0], "seq_start_id": [0, 5]}]
    assert [str(field.type.value_type) for field in bridge.schema] == ["int32", "int8", "int32"]
    assert [origin.stop for origin in text_space.open(format="freqsft")[0].origins] == [5, 8]
    assert [warning.split(":")[0] for warning in text_space.manifest["warnings"]] == ["d/llama_factory"]


def test_olmo_warns_where_examples_do_not_end_in_one_eos(space):
    space.source("s", numbered_chats(3))
    assert "3 examples don't have exactly one EOS" in space.build(outputs=["olmo"]).manifest["warnings"][-1]


def test_fewer_shards_leave_none_of_the_old_ones(space):
    space.source("s", numbered_chats(9))
    space.build(outputs={"parquet": {"shards": 4}}).build(outputs={"parquet": {"shards": 2}})
    assert sorted(path.name for path in space.published.glob("parquet/*/*")) == ["ds_00000.parquet", "ds_00001.parquet"]


def test_a_published_folder_stands_alone(space):
    space.source("s", numbered_chats(40))
    expected = space.build(validation=0.3, outputs=["freqsft", "parquet"]).ids(split="val")
    copy = shutil.copytree(space.published, space.folder / "copy")
    shutil.rmtree(space.root)
    for dataset in (
        open_dataset(copy, split="val"),
        open_dataset(copy / "freqsft/val.bin"),
        open_dataset(copy / "parquet/validation_dataset"),
    ):
        assert [example.input_ids.tolist() for example in pickle.loads(pickle.dumps(dataset))] == expected
        assert [segment.kind for segment in dataset[-1].segments][-3:] == ["assistant", "end_of_turn", "markup"]
    with pytest.raises(UserError, match="no output `megatron`"):
        open_dataset(copy, format="megatron")


def test_reading_a_dataset_imports_nothing_that_builds_one(space):
    space.source("s", numbered_chats(2))
    code = "import sys, sft_assets; sft_assets.open_dataset(sys.argv[1])[0]; print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", code, space.build().published], text=True).split()
    assert {name.split(".")[1] for name in modules if name.startswith("sft_assets.")} == {
        "core",
        "formats",
        "published",
    }
    assert not {"dagster", "jinja2", "pydantic", "tokenizers", "transformers"} & set(modules)
