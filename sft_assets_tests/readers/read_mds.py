"""MosaicML's `streaming` reads `mds` and finds what the Parquet holds. For text, its writer makes the same bytes."""

import sys
from importlib import import_module
from itertools import accumulate, pairwise
from pathlib import Path
from tempfile import TemporaryDirectory
from types import ModuleType

import pyarrow.parquet as pq

sys.modules["streaming.vision"] = ModuleType("vision")  # it needs torchvision, which has no build for a CPU-only torch
streaming = import_module("streaming")

SPLITS = {"train": "train_dataset", "val": "validation_dataset"}


def splits(folder):
    """Yields each split's samples, with its rows in the Parquet."""
    for split, ours in SPLITS.items():
        samples = list(streaming.StreamingDataset(local=str(folder / "mds"), split=split, batch_size=1))
        print(f"{folder.name}, {split}: {len(samples)} samples")
        yield samples, pq.read_table(folder / "parquet" / ours).to_pylist()


def check_text(folder):
    for samples, rows in splits(folder):
        assert [sample["tokens"].tolist() for sample in samples] == [row["input_ids"] for row in rows]
        assert {str(sample["tokens"].dtype) for sample in samples} == {"int32"}


def check_bytes(split):
    ours = streaming.LocalDataset(str(split))
    for shard in ours.shards:
        with TemporaryDirectory() as out:
            with streaming.MDSWriter(out=out, columns={"tokens": "ndarray:int32"}, size_limit=None) as writer:
                for sample in shard:
                    writer.write(sample)
            assert Path(out, "shard.00000.mds").read_bytes() == (split / shard.raw_data.basename).read_bytes()


def conversations(row):
    """Yields the ids and labels of each conversation of a row, up to its last trained token."""
    for start, stop in pairwise([0, *accumulate(row.get("seq_lengths", [len(row["input_ids"])]))]):
        while row["labels"][stop - 1] == -100:
            stop -= 1
        yield row["input_ids"][start:stop], row["labels"][start:stop]


def joined(turns):
    ids = [id for turn in turns for id in turn["input_ids"] + turn["labels"]]
    return ids, [label for turn in turns for label in [-100] * len(turn["input_ids"]) + turn["labels"]]


def check_chat(folder):
    for samples, rows in splits(folder):
        assert [joined(sample["turns"]) for sample in samples] == [own for row in rows for own in conversations(row)]


if __name__ == "__main__":
    built = Path(sys.argv[1], "out/datasets")
    check_text(built / "texts")
    check_bytes(built / "texts/mds/train")
    check_chat(built / "chats")
    check_chat(built / "packs")
    print("streaming reads them all.")
