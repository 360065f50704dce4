"""TRL's own trainers take steps on our files, with a tiny random model."""

import re
import sys
from importlib import import_module

import datasets
import pytest
import torch
import trl
from transformers import AutoTokenizer, LlamaConfig, LlamaForCausalLM, LlamaForSequenceClassification

from sft_assets.core.errors import UserError
from sft_assets.trainers.trl import DPOTrainer, KTOTrainer, RewardTrainer
from sft_assets_tests.support.chats import A, U
from sft_assets_tests.support.workspace import Workspace

# Nothing follows the end of a turn. TRL would train on what did, and we don't.
TEMPLATE = (
    "{% for message in messages %}<|im_start|>{{ message.role }}:{{ message.content }}<|im_end|>{% endfor %}"
    "{% if add_generation_prompt %}<|im_start|>assistant:{% endif %}"
)
PAIRS = [
    {"prompt": [U(f"Is {n} odd?")], "chosen": [A("Yes" + ", it is" * n)], "rejected": [A(f"No, {n} is not")]}
    for n in range(1, 9)
]
VOTES = [{"prompt": pair["prompt"], "completion": pair["chosen"], "label": n % 3 > 0} for n, pair in enumerate(PAIRS)]
CHATS = [{"prompt": pair["prompt"], "completion": pair["chosen"]} for pair in PAIRS]
LONG_PAIR = {"prompt": [U("Well? " * 400)], "chosen": [A("Yes")], "rejected": [A("No")]}


def tiny(seed=0, kind=LlamaForCausalLM):
    torch.manual_seed(seed)
    sizes = {"hidden_size": 16, "intermediate_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2}
    return kind(LlamaConfig(vocab_size=1000, initializer_range=0.5, num_labels=1, pad_token_id=0, **sizes))


@pytest.fixture(scope="module", autouse=True)
def one_thread():
    """On so small a model, further threads only spin."""
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(threads)


@pytest.fixture(scope="module")
def built(tmp_path_factory, bpe):
    space = Workspace(tmp_path_factory.mktemp("trl"), {"name": str(bpe), "chat_template": "template.jinja"})
    space.write("template.jinja", TEMPLATE)
    space.recipe["tokenizer"]["eos_token"] = "<|im_end|>"
    space.source("pairs", PAIRS)
    space.source("long", [*PAIRS, LONG_PAIR])
    space.source("votes", VOTES, kind="unpaired")
    space.source("chats", [{"messages": row["prompt"] + row["completion"]} for row in CHATS])
    common = {"outputs": ["parquet"], "shuffle": False}
    space.recipe["datasets"] = {name: {"sources": [name], **common} for name in space.recipe["sources"]}
    space.recipe["datasets"]["packs"] = {"sources": ["chats"], "pack": True, "max_length": 128, **common}
    return space.build()


def ours(built, name, **options):
    folder = built.root / "datasets" / name / "parquet"
    return datasets.load_dataset(str(folder), split="train", cache_dir=built.folder / "cache", **options)


def trainer_of(kind, built, data, **options):
    """Returns a trainer whose reference model is not its model, or else every first loss would be the same."""
    settings = {"max_steps": 2, "logging_steps": 1, "per_device_train_batch_size": 4, "save_strategy": "no"}
    on_cpu = {"use_cpu": True, "bf16": False, "gradient_checkpointing": False, "report_to": [], "disable_tqdm": True}
    name = kind.__name__.removesuffix("Trainer")
    config = getattr(trl, f"{name}Config")(built.folder / "run", **settings | on_cpu | options)
    model = tiny(kind=LlamaForSequenceClassification) if name == "Reward" else tiny()
    reference = {"ref_model": tiny(seed=1)} if name in ("DPO", "KTO") else {}
    tokenizer = AutoTokenizer.from_pretrained(built.root / "tokenizer")
    return kind(model, args=config, train_dataset=data, processing_class=tokenizer, **reference)


def losses(trainer):
    before = trainer.model.model.embed_tokens.weight.clone()
    trainer.train()
    assert not torch.equal(trainer.model.model.embed_tokens.weight, before)
    return [entry["loss"] for entry in trainer.state.log_history if "loss" in entry]


@pytest.mark.parametrize(
    ("kind", "name", "rows"),
    [(DPOTrainer, "pairs", PAIRS), (KTOTrainer, "votes", VOTES), (RewardTrainer, "pairs", PAIRS)],
    ids=["dpo", "kto", "reward"],
)
def test_the_losses_are_those_of_trls_own_path(built, kind, name, rows):
    theirs = trainer_of(getattr(trl, kind.__name__), built, datasets.Dataset.from_list(rows))
    trainer = trainer_of(kind, built, ours(built, name))
    columns = trainer.train_dataset.column_names
    assert trainer.train_dataset.to_list() == theirs.train_dataset.select_columns(columns).to_list()
    assert set(columns) >= {name for name in theirs.train_dataset.column_names if name.endswith("_ids")}
    expected = losses(theirs)
    assert len(set(expected)) == 2
    assert losses(trainer) == pytest.approx(expected, rel=1e-5)


def test_the_sft_losses_are_those_of_trls_own_path_packed_or_not(built):
    whole = {"per_device_train_batch_size": 8, "max_length": None}
    expected = losses(trainer_of(trl.SFTTrainer, built, datasets.Dataset.from_list(CHATS), **whole))
    assert 1 < len(ours(built, "packs")) < 8
    for name in ("chats", "packs"):
        assert losses(trainer_of(trl.SFTTrainer, built, ours(built, name), **whole)) == pytest.approx(expected, 1e-4)


@pytest.mark.parametrize("kind", [DPOTrainer, RewardTrainer])
def test_trls_default_length_cuts_and_drops_nothing(built, kind):
    data = ours(built, "long")
    trainer = trainer_of(kind, built, data)
    batch = trainer.data_collator([trainer.train_dataset[8]])
    assert batch["input_ids"][0].tolist()[: len(data[8]["prompt_ids"])] == data[8]["prompt_ids"]
    assert batch["input_ids"].shape[1] > len(data[8]["prompt_ids"]) > 1024


@pytest.mark.parametrize("streaming", [False, True])
def test_a_length_that_would_cut_a_row_is_refused(built, streaming):
    data = ours(built, "long", streaming=streaming)
    with pytest.raises(UserError, match=r"Row 8 of the train dataset has [\d,]+ tokens, and with `max_length=512`"):
        list(trainer_of(DPOTrainer, built, data, max_length=512).train_dataset)
    longest = max(len(row["prompt_ids"]) + max(len(row["chosen_ids"]), len(row["rejected_ids"])) for row in data)
    assert len(list(trainer_of(DPOTrainer, built, data, max_length=longest).train_dataset)) == 9


def test_a_stream_of_votes_trains_and_a_held_out_set_is_prepared_too(built):
    assert len(losses(trainer_of(KTOTrainer, built, ours(built, "votes", streaming=True)))) == 2
    theirs = trainer_of(trl.RewardTrainer, built, datasets.Dataset.from_list(PAIRS))
    trainer = trainer_of(RewardTrainer, built, datasets.Dataset.from_list(PAIRS))  # text goes TRL's way
    expected = pytest.approx(theirs.evaluate(datasets.Dataset.from_list(PAIRS))["eval_loss"])
    assert trainer.evaluate(ours(built, "pairs"))["eval_loss"] == expected
    assert trainer.evaluate(trainer.train_dataset)["eval_loss"] == expected
    assert theirs.evaluate(ours(built, "pairs"))["eval_loss"] != expected, "TRL's own leaves the prompts out"


@pytest.mark.parametrize(
    ("kind", "name", "hint"),
    [(DPOTrainer, "votes", "preference"), (KTOTrainer, "pairs", "unpaired"), (RewardTrainer, "chats", "preference")],
)
def test_a_dataset_of_another_kind_is_refused(built, kind, name, hint):
    with pytest.raises(UserError, match=f"takes the `parquet` output of sources of `kind: {hint}`"):
        trainer_of(kind, built, ours(built, name))


def test_importing_without_trl_says_what_to_install(monkeypatch):
    monkeypatch.setitem(sys.modules, "trl", None)
    monkeypatch.delitem(sys.modules, "sft_assets.trainers.trl")
    with pytest.raises(ImportError, match=re.escape("pip install 'sft-assets[trl]'")):
        import_module("sft_assets.trainers.trl")
