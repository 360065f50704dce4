"""A tiny random model, and a real trainer, on the files."""

import pickle

import datasets
import pytest
import torch
from transformers import AutoTokenizer, LlamaConfig, LlamaForCausalLM
from trl import SFTConfig, SFTTrainer

from sft_assets.loaders import PackedCollator, SFTDataset, get_sft_dataloaders
from sft_assets_tests.support.chats import numbered_chats


@pytest.fixture
def model():
    torch.manual_seed(0)
    sizes = {"hidden_size": 32, "intermediate_size": 64, "num_hidden_layers": 2, "num_attention_heads": 2}
    return LlamaForCausalLM(LlamaConfig(vocab_size=1000, initializer_range=0.5, use_cache=False, **sizes)).eval()


def test_triples_are_shifted_by_one(text_space):
    text_space.source("s", [{"prompt": "a ", "completion": "b c"}])
    prefix = text_space.build(max_length=4, outputs=["freqsft"]).published / "freqsft/train"
    assert [part.tolist() for part in SFTDataset(prefix)[0]] == [
        [10, 11, 12, 2],
        [11, 12, 2, 0],
        [True, True, True, False],
    ]
    assert [part.tolist() for part in SFTDataset(prefix, 2)[0]] == [[10, 11], [11, 12], [True, True]]
    assert [part.dtype for part in SFTDataset(prefix)[0]] == [torch.int64, torch.int64, torch.bool]


def test_the_collator_restarts_positions_and_trains_across_no_boundary(text_space):
    text_space.source("s", [{"text": "a b c d"}, {"text": "a b"}, {"text": "e e e e e"}])
    batch = PackedCollator()(list(text_space.build(max_length=8, pack=True).open()))
    assert batch["position_ids"].tolist() == [[0, 1, 2, 3, 4, 5, 0, 1], [0, 1, 2, 3, 4, 0, 1, 2]]
    assert batch["labels"].tolist() == [[-100, 14, 14, 14, 14, 2, -100, -100], [-100, 11, 12, 13, 2, -100, 11, 2]]


@torch.no_grad()
def test_the_loss_is_the_same_from_every_format_packed_or_not(space, model):
    space.source("s", numbered_chats(12))
    space.build(max_length=128, outputs=["freqsft", "megatron", "parquet"])
    inputs, targets, mask = next(iter(get_sft_dataloaders(space.published / "freqsft", 128, 12, num_workers=0)[0]))
    expected = pytest.approx(
        torch.nn.functional.cross_entropy(model(inputs).logits[mask], targets[mask]).item(), rel=1e-5
    )
    for pack in (False, True):
        for format in ("freqsft", "megatron", "parquet"):
            batch = PackedCollator()(list(space.build(pack=pack).open(format=format)))
            assert model(**batch).loss.item() == expected
    assert len(batch["labels"]) < 12
    assert model(batch["input_ids"], labels=batch["labels"]).loss.item() != expected, "attention would cross boundaries"


def test_spawned_workers_map_the_files_and_ranks_share_them(space, monkeypatch):
    space.source("s", numbered_chats(40))
    folder = space.build(max_length=512, validation=0.2, outputs=["freqsft"]).published / "freqsft"
    monkeypatch.setattr(torch.distributed, "get_world_size", lambda: 2)
    seen = []
    for rank, workers in ((0, 1), (1, 0)):
        monkeypatch.setattr(torch.distributed, "get_rank", lambda rank=rank: rank)
        train, val = get_sft_dataloaders(folder, 512, 1, num_workers=workers, distributed=True)
        if workers:
            train.multiprocessing_context = "spawn"
        seen.append({tuple(inputs[0].tolist()) for inputs, _, _ in train})
    assert len(seen[0] | seen[1]) == train.dataset.num_examples == 40 - len(val.dataset)
    assert len(seen[0] & seen[1]) <= 1
    assert len(pickle.dumps(train.dataset)) < 1000


@pytest.mark.parametrize("pack", [False, True])
def test_trl_trains_on_the_parquet_as_it_is(space, model, pack):
    space.source("s", numbered_chats(12))
    space.build(max_length=128, pack=pack, outputs=["parquet"])
    data = datasets.load_dataset(str(space.published / "parquet"), split="train", cache_dir=space.folder / "cache")
    options = {
        "max_length": None,
        "padding_free": pack,
        "packing": False,
        "use_cpu": True,
        "bf16": False,
        "report_to": [],
    }
    config = SFTConfig(space.folder / "run", max_steps=2, per_device_train_batch_size=2, save_strategy="no", **options)
    trainer = SFTTrainer(
        model, config, train_dataset=data, processing_class=AutoTokenizer.from_pretrained(space.published / "tokenizer")
    )
    batch, example = trainer.data_collator([trainer.train_dataset[0]]), space.open()[0]
    assert (batch["labels"][0] != -100).int().tolist() == example.loss_mask.tolist()
    if pack:
        assert (batch["position_ids"][0] == 0).nonzero().flatten().tolist() == [
            origin.start for origin in example.origins
        ]
    before = model.lm_head.weight.clone()
    assert trainer.train().global_step == 2
    assert not torch.equal(model.lm_head.weight, before)
