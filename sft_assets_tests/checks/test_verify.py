import shutil
import struct
import tempfile
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from megatron.core.datasets.indexed_dataset import IndexedDatasetBuilder

from sft_assets import open_dataset
from sft_assets.checks.verify import verify
from sft_assets.core.errors import UserError
from sft_assets.formats import FORMATS
from sft_assets_tests.support.chats import numbered_chats
from sft_assets_tests.support.workspace import call_cli


def megatron_pair(prefix, rows, dtype=np.int32):
    builder = IndexedDatasetBuilder(f"{prefix}.bin", dtype)
    for row in rows:
        builder.add_document(np.array(row, dtype), [len(row)])
    builder.finalize(f"{prefix}.idx")
    return prefix


def problems(path, tokenizer=None):
    try:
        return "\n".join(verify(path, tokenizer and str(tokenizer)).problems)
    except UserError as error:
        return str(error)


def test_a_dataset_is_checked_against_its_manifest(space):
    space.source("s", numbered_chats(30))
    folder = space.build(outputs=list(FORMATS), max_length=128, pack=True, validation=0.2).published
    findings = verify(folder)
    assert (findings.problems, len(findings.passed)) == ([], 2 + 2 * len(FORMATS))
    with (folder / "megatron/train.bin").open("r+b") as file:
        file.write(b"\xff")
    (folder / "jsonl/val.jsonl").unlink()
    space.write("out/datasets/d/parquet/train_dataset/old.parquet", "")
    result = call_cli("verify", folder)
    assert result.returncode == 1
    assert [line.partition(f"{folder}/")[2] for line in result.stderr.splitlines()[:-1]] == [
        "jsonl/val.jsonl is missing.",
        "megatron/train.bin has changed: its checksum is not the manifest's.",
        "parquet/train_dataset/old.parquet is not in the manifest, and a trainer may read it.",
    ]


@pytest.mark.parametrize("dtype", [np.uint8, np.int8, np.int16, np.uint16, np.int32, np.int64])
def test_megatrons_own_files_of_any_dtype(tmp_path, dtype):
    prefix = megatron_pair(tmp_path / "x", [[10, 11], [12]], dtype)
    assert problems(prefix) == ""
    assert [example.input_ids.tolist() for example in open_dataset(f"{prefix}.idx")] == [[10, 11], [12]]


@pytest.mark.parametrize(
    ("ids", "mask", "message"),
    [
        ([1, 10, 11, 2], [0, 0, 1, 1], ""),
        ([1, 10, 15, 2], [0, 0, 1, 1], "have an id outside the vocabulary of 15"),
        ([1, 10, 11, 2], [0, 0, 0, 0], "have nothing trained"),
        ([1, 10, 11, 2], [0, 0, 1, 0], "don't train the stop token after an answer"),
        ([1, 1, 11, 2], [0, 0, 1, 1], "start with BOS twice"),
    ],
)
def test_faults_of_masks_and_ids(tmp_path, toy, ids, mask, message):
    megatron_pair(tmp_path / "x.mask", [[0, 1, 1], mask], np.uint8)
    found = problems(megatron_pair(tmp_path / "x", [[10, 11, 2], ids]), toy)
    assert found.partition("/x: ")[2] == (message and f"1 of 2 examples {message}; the first is 1.")


@pytest.mark.parametrize(
    ("offset", "data", "message"),
    [
        (18, struct.pack("<Q", 2**60), "sequences need"),
        (34, struct.pack("<i", -5), "doesn't follow from the lengths"),
        (46 + 8, struct.pack("<q", 4), "doesn't follow from the lengths"),
        (70 + 8, struct.pack("<q", 9), "document index"),
        (17, b"\x06", "dtype code 6"),
    ],
)
def test_a_damaged_index_gets_a_sentence(tmp_path, offset, data, message):
    prefix = megatron_pair(tmp_path / "x", [[10, 11], [12], [13]])
    with Path(f"{prefix}.idx").open("r+b") as file:
        file.seek(offset)
        file.write(data)
    assert message in problems(prefix)


def test_no_damage_crashes_it_and_no_truncation_passes(space):
    space.source("s", numbered_chats(3))
    folder = space.build(outputs=["freqsft", "megatron"], max_length=32).published
    names = sorted(
        path.relative_to(folder) for format in ("freqsft", "megatron") for path in (folder / format).iterdir()
    )

    @settings(max_examples=300)
    @given(st.sampled_from(names), st.integers(0, 110), st.binary(max_size=8))
    def check(name, position, data):
        with tempfile.TemporaryDirectory() as scratch:
            path = shutil.copytree(folder / name.parent, Path(scratch, "x")) / name.name
            content = path.read_bytes()
            position %= len(content)
            path.write_bytes(content[:position] + data + (content[position + len(data) :] if data else b""))
            assert problems(path.parent) or data

    check()
