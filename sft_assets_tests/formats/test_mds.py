"""`mds`, as raw bytes. `make readers` has MosaicML's own reader judge it."""

import json
import struct
from itertools import pairwise

import pytest
from tokenizers import Tokenizer

from sft_assets.core.errors import Damaged, UserError
from sft_assets.formats.mds import Reader
from sft_assets_tests.support.chats import A, U, chat, numbered_chats

CONFIG = (
    b'{"column_encodings": ["ndarray:int32"], "column_names": ["tokens"], "column_sizes": [null], '
    b'"compression": null, "format": "mds", "hashes": [], "size_limit": null, "version": 2}'
)


def values(split):
    """Yields the value of each sample that the index lists."""
    for shard in json.loads((split / "index.json").read_text())["shards"]:
        data = (split / shard["raw_data"]["basename"]).read_bytes()
        for start, stop in pairwise(struct.unpack_from(f"<{shard['samples'] + 1}I", data, 4)):
            yield data[start + 4 : stop]


def test_the_bytes_of_text(text_space):
    text_space.source("s", [{"text": "a b"}, {"text": "c"}])
    folder = text_space.build(outputs=["mds"]).published / "mds/train"
    first = 16 + len(CONFIG)
    samples = struct.pack("<I2B3i", 14, 4, 3, 10, 11, 2) + struct.pack("<I2B2i", 10, 4, 2, 12, 2)
    expected = struct.pack("<4I", 2, first, first + 18, first + 32) + CONFIG + samples
    assert (folder / "shard.00000.mds").read_bytes() == expected
    raw_data = {"basename": "shard.00000.mds", "bytes": len(expected), "hashes": {}}
    shard = json.loads(CONFIG) | {"raw_data": raw_data, "samples": 2, "zip_data": None}
    assert json.loads((folder / "index.json").read_text()) == {"version": 2, "shards": [shard]}
    assert text_space.manifest["warnings"] == []


def test_a_length_takes_as_few_bytes_as_it_can(text_space):
    lengths = [255, 256, 65535, 65536]
    text_space.source("s", [{"text": "a " * (length - 1)} for length in lengths])
    folder = text_space.build(outputs={"mds": {"shards": 3}}).published / "mds/train"
    headers = [value[: -4 * length] for value, length in zip(values(folder), lengths, strict=True)]
    assert headers == [b"\4\xff", b"\5\0\1", b"\5\xff\xff", b"\6\0\0\1\0"]
    assert list(map(len, text_space.ids())) == lengths


def test_each_conversation_or_document_of_a_masked_pack_is_a_sample(text_space):
    text_space.source("x", [{"prompt": "a a ", "completion": "b c"}])
    text_space.source("y", [{"text": "d e"}])
    folder = text_space.build(outputs=["mds"], pack=True, max_length=8).published / "mds/train"
    assert list(map(json.loads, values(folder))) == [
        [{"input_ids": [10, 10], "labels": [11, 12, 2]}],
        [{"input_ids": [], "labels": [13, 14, 2]}],
    ]
    assert text_space.ids() == [[10, 10, 11, 12, 2, 13, 14, 2]]


def test_turns_end_with_the_last_trained_token_and_we_read_the_rest_back(space, chatml_eos):
    space.source("s", [chat(U("a"), A("b"), U("c"), A("d", weight=0), U("e"), A("f")), chat(U("g"), A("h"))])
    folder = space.build(outputs=["mds"]).published
    decode = Tokenizer.from_file(str(folder / "tokenizer/tokenizer.json")).decode
    turns = json.loads(next(values(folder / "mds/train")))
    assert [decode(turn[key], False) for turn in turns for key in ("input_ids", "labels")] == [
        "<|im_start|>user\na<|im_end|>\n<|im_start|>assistant\n",
        "b<|im_end|>",
        "\n<|im_start|>user\nc<|im_end|>\n<|im_start|>assistant\nd<|im_end|>\n"
        "<|im_start|>user\ne<|im_end|>\n<|im_start|>assistant\n",
        "f<|im_end|>",
    ]
    assert space.texts()[0].endswith("f<|im_end|>\n")
    (warning,) = space.manifest["warnings"]
    assert warning.startswith("d/mds: 1 example is trained in more than one place")


def test_it_warns_that_llm_foundry_will_add_an_eos(space):
    space.source("s", numbered_chats(3))
    assert "3 examples don't end their last answer with" in space.build(outputs=["mds"]).manifest["warnings"][-1]


def test_a_shard_too_large_for_its_offsets_is_refused(space, monkeypatch):
    monkeypatch.setattr("sft_assets.formats.mds_shards.MAX_SHARD_BYTES", 1000)
    space.source("s", numbered_chats(10))
    with pytest.raises(UserError, match=r"at most 4 GiB\. Raise `shards`"):
        space.build(outputs={"mds": {"shards": 1}})
    assert len(space.build(outputs={"mds": {"shards": 5}}).open()) == 10


@pytest.mark.parametrize("row", [{"text": "a b"}, {"prompt": "a ", "completion": "b"}])
def test_any_changed_byte_is_noticed_or_changes_the_example(text_space, row):
    text_space.source("s", [row])
    folder = text_space.build(outputs=["mds"]).published / "mds"
    for path in folder.glob("train/*"):
        sound = path.read_bytes()
        for at in range(0, len(sound), 1 if len(sound) < 300 else 9):
            for damaged in (sound[:at], sound[:at] + bytes([sound[at] ^ 0x81]) + sound[at + 1 :]):
                path.write_bytes(damaged)
                try:
                    assert Reader(folder, "train", None).read(0, 1).ids.values.tolist() != [10, 11, 2], (path, at)
                except Damaged as error:
                    assert str(folder) in str(error)
        path.write_bytes(sound)
