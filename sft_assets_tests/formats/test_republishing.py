"""A reader gets the dataset that it opened, or an error: never another's examples."""

import pickle
import shutil
from types import SimpleNamespace

import numpy as np
import pytest
from megatron.core.datasets.gpt_dataset import GPTDataset, GPTDatasetConfig
from megatron.core.datasets.indexed_dataset import IndexedDataset
from megatron.core.datasets.utils import Split
from torch.utils.data import DataLoader

from sft_assets.core.errors import UserError
from sft_assets.formats import FORMATS
from sft_assets.loaders import SFTDataset
from sft_assets.pipeline.clean import clean
from sft_assets_tests.support.chats import numbered_chats

REPLACED = "was built again or removed since it was opened"


@pytest.fixture
def built(space):
    space.source("s", numbered_chats(20))
    return space.build(outputs=list(FORMATS))


def read(dataset):
    return [(example.input_ids.tolist(), example.origins) for example in dataset]


def build_twice_and_clean(space):
    for seed in (1, 2):
        space.build(seed=seed)
    clean(space.selection(), space.store)


def test_an_open_dataset_keeps_its_examples_or_says_that_they_are_gone(built):
    expected = read(built.open())
    opened = {format: built.open(format=format) for format in FORMATS}
    read_early = {format: built.open(format=format) for format in FORMATS}
    built.recipe["sources"] = {"renamed": built.recipe["sources"]["s"]}
    built.build(shuffle=True, outputs=["jsonl"])
    assert {format: read(dataset) for format, dataset in read_early.items()} == dict.fromkeys(FORMATS, expected)
    build_twice_and_clean(built)
    for format in ("parquet", "megatron_bridge"):
        with pytest.raises(UserError, match=REPLACED):
            read(opened.pop(format))
    assert {format: read(dataset) for format, dataset in opened.items()} == dict.fromkeys(opened, expected)


def test_a_pickle_lasts_as_long_as_its_build(built):
    expected = read(built.open())
    pickles = [pickle.dumps(built.open(format=format)) for format in FORMATS]
    assert read(built.build(shuffle=True, outputs=["jsonl"]).open()) != expected
    assert [read(pickle.loads(own)) for own in pickles] == [expected] * len(FORMATS)
    for change in (lambda: build_twice_and_clean(built), lambda: shutil.rmtree(built.root)):
        change()
        for own in pickles:
            with pytest.raises(UserError, match=REPLACED):
                pickle.loads(own)


def test_a_pickle_outlasts_a_new_format_though_its_build_is_removed(built):
    built.build(outputs=["freqsft", "parquet"])
    expected = read(built.open())
    pickles = [pickle.dumps(built.open(format=format)) for format in ("freqsft", "parquet")]
    shutil.rmtree(built.root / "builds")
    built.build(outputs=["freqsft", "parquet", "jsonl"])
    assert [read(pickle.loads(own)) for own in pickles] == [expected, expected]


def test_a_loader_in_a_new_worker_keeps_its_build_or_says_that_it_is_gone(built):
    for_worker = pickle.dumps(SFTDataset(built.published / "freqsft" / "train"))
    expected = [row[0].tolist() for row in map(pickle.loads(for_worker).__getitem__, range(20))]
    assert pickle.loads(for_worker)[0][2].any()
    built.build(shuffle=True, outputs=["freqsft"])
    assert [row[0].tolist() for row in map(pickle.loads(for_worker).__getitem__, range(20))] == expected
    build_twice_and_clean(built)
    with pytest.raises(UserError, match=REPLACED):
        pickle.loads(for_worker)[0]


def test_a_data_loaders_workers_read_the_build_that_was_opened(built):
    expected = built.ids()
    dataset = built.open(format="parquet")
    loader = DataLoader(dataset, None, num_workers=1, collate_fn=lambda example: example.input_ids.tolist())
    assert built.build(shuffle=True, outputs=["parquet"]).ids() != expected
    assert list(loader) == expected


def megatrons_documents(prefix, cache):
    """Returns the documents that Megatron's `GPTDataset` serves in one epoch, cut at each EOS."""
    tokenizer = SimpleNamespace(vocab_size=15, eod=2, pad=-1, unique_identifiers={"class": "toy"})
    flags = dict.fromkeys(("reset_position_ids", "reset_attention_mask", "eod_mask_loss"), False)
    config = GPTDatasetConfig(7, 8, ([str(prefix)], None), split="1", path_to_cache=cache, tokenizer=tokenizer, **flags)
    indexed = IndexedDataset(str(prefix))
    dataset = GPTDataset(indexed, str(prefix), np.arange(len(indexed), dtype=np.int32), None, Split.train, config)
    ids = np.concatenate([dataset[sample]["tokens"].numpy() for sample in np.argsort(dataset.shuffle_index)])
    return {tuple(document) for document in np.split(ids, np.flatnonzero(ids == 2) + 1)[:-1]}


def test_megatron_with_its_cache_reads_a_new_build_whole_from_the_builds_path(text_space):
    text_space.source("s", [{"text": "a " * count + "b"} for count in range(40)])
    cache = str(text_space.folder / "cache")
    documents = {(*[10] * count, 11, 2) for count in range(40)}
    for seed in (1, 2):
        text_space.build(shuffle=True, seed=seed)
        folder = text_space.root / "builds/d" / text_space.manifest["fingerprints"]["build"]
        served = megatrons_documents(folder / "megatron/train", cache)
        assert served <= documents
        assert len(served) == 39  # the last lacks the tokens that fill no sample
        if seed == 1:
            assert megatrons_documents(text_space.published / "megatron/train", cache) == served
    with pytest.raises((IndexError, ValueError)):  # the released path meets its stale cache
        megatrons_documents(text_space.published / "megatron/train", cache)
