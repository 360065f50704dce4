"""LLaMA-Factory's loader and collators read `llama_factory`, and give what the Parquet holds. Then it trains."""

import json
import math
import sys
from importlib import import_module
from itertools import accumulate
from pathlib import Path
from tempfile import TemporaryDirectory
from types import ModuleType

import pyarrow.parquet as pq
import torch
from transformers import AutoTokenizer, LlamaConfig, LlamaForCausalLM

SPLITS = {"train_dataset": "train_dataset", "eval_dataset": "validation_dataset"}


def import_without_audio():
    """LLaMA-Factory imports torchaudio, which has no build for a CPU-only torch, and uses it only for sound."""
    # These must find that it is missing.
    for name in ("peft", "transformers.models.mllama.processing_mllama", "trl.trainer.dpo_trainer"):
        import_module(name)
    sys.modules["torchaudio"] = ModuleType("torchaudio")
    modules = [import_module(f"llamafactory.{name}") for name in ("data", "hparams", "train.tuner")]
    del sys.modules["torchaudio"]
    return modules


data, hparams, tuner = import_without_audio()


def batches(folder, stage, collator, **options):
    """Yields each split as one batch, with its rows in the Parquet."""
    tokenizer = AutoTokenizer.from_pretrained(folder / "tokenizer")
    arguments = hparams.DataArguments(template="empty", tokenized_path=str(folder / "llama_factory"))
    template = data.get_template_and_fix_tokenizer(tokenizer, arguments)
    splits = data.get_dataset(template, None, arguments, None, stage, tokenizer)
    collate = collator(template=template, tokenizer=tokenizer, pad_to_multiple_of=8, **options)
    for theirs, ours in SPLITS.items():
        rows = pq.read_table(folder / "parquet" / ours).to_pylist()
        print(f"{folder.name}, {theirs}: {len(rows)} rows")
        yield collate(list(splits[theirs])), rows


def unpadded(batch, prefix=""):
    columns = (batch[prefix + name] for name in ("input_ids", "labels", "attention_mask"))
    return [(ids[mask > 0].tolist(), labels[mask > 0].tolist()) for ids, labels, mask in zip(*columns, strict=True)]


def answered(prompt, answer):
    return prompt + answer, [-100] * len(prompt) + answer


def check_sft(folder):
    for batch, rows in batches(folder, "sft", data.SFTDataCollatorWith4DAttentionMask):
        assert unpadded(batch) == [(row["input_ids"], row["labels"]) for row in rows]


def check_packs(folder):
    neat = {"neat_packing": True, "block_diag_attn": True, "attn_implementation": "sdpa"}
    for batch, rows in batches(folder, "sft", data.SFTDataCollatorWith4DAttentionMask, **neat):
        assert batch["position_ids"].shape == batch["input_ids"].shape
        for number, row in enumerate(rows):
            lengths, tokens = row["seq_lengths"], len(row["input_ids"])
            assert batch["input_ids"][number, :tokens].tolist() == row["input_ids"]
            assert batch["labels"][number].tolist() == row["labels"] + [-100] * (208 - tokens)
            assert batch["position_ids"][number, :tokens].tolist() == [at for length in lengths for at in range(length)]
            sees = torch.zeros(208, 208, dtype=torch.bool)
            for length, stop in zip(lengths, accumulate(lengths), strict=True):
                sees[stop - length : stop, stop - length : stop] = True
            assert torch.equal(batch["attention_mask"][number, 0] == 0, sees.tril())


def check_pairs(folder):
    for batch, rows in batches(folder, "rm", data.PairwiseDataCollatorWithPadding):
        sides = ("chosen_ids", "rejected_ids")
        assert unpadded(batch) == [answered(row["prompt_ids"], row[side]) for side in sides for row in rows]


def check_votes(folder):
    for batch, rows in batches(folder, "kto", data.KTODataCollatorWithPadding):
        assert unpadded(batch) == [answered(row["prompt_ids"], row["completion_ids"]) for row in rows]
        mismatched = [answered(row["prompt_ids"], rows[at - 1]["completion_ids"]) for at, row in enumerate(rows)]
        assert unpadded(batch, "kl_") == mismatched
        assert batch["kto_tags"].tolist() == [row["label"] for row in rows]


def losses(folder, stage, **options):
    """Returns the losses of a tiny random model: in one step on the whole training split, and then in validation."""
    with TemporaryDirectory() as model, TemporaryDirectory() as run:
        tokenizer = AutoTokenizer.from_pretrained(folder / "tokenizer")
        tokenizer.save_pretrained(model)
        torch.manual_seed(0)
        sizes = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
        LlamaForCausalLM(LlamaConfig(vocab_size=len(tokenizer), initializer_range=0.5, **sizes)).save_pretrained(model)
        ours = {"tokenized_path": str(folder / "llama_factory"), "dataset": "any", "eval_dataset": "any"}
        tuned = {"model_name_or_path": model, "stage": stage, "finetuning_type": "full", "template": "empty"}
        step = {"do_train": True, "do_eval": True, "max_steps": 1, "per_device_train_batch_size": 100, "use_cpu": True}
        quiet = {"output_dir": run, "report_to": "none", "save_strategy": "no", "log_level": "error"}
        tuner.run_exp(ours | tuned | step | quiet | options)
        results = json.loads(Path(run, "all_results.json").read_text())
    return torch.tensor([results["train_loss"], results["eval_loss"]])


def check_training(built):
    unpacked = losses(built / "chats", "sft")
    assert torch.allclose(losses(built / "packs", "sft", neat_packing=True), unpacked)
    assert not torch.allclose(losses(built / "packs", "sft"), unpacked)
    # At the first step the model is its own reference, which fixes the losses of DPO and KTO.
    assert math.isclose(losses(built / "pairs", "dpo")[0], math.log(2), rel_tol=1e-5)
    assert math.isclose(losses(built / "votes", "kto")[0], 0.5, rel_tol=1e-5)
    assert losses(built / "pairs", "rm").isfinite().all()


if __name__ == "__main__":
    built = Path(sys.argv[1], "out/datasets")
    check_sft(built / "chats")
    check_sft(built / "texts")
    check_packs(built / "packs")
    check_pairs(built / "pairs")
    check_votes(built / "votes")
    check_training(built)
    print("LLaMA-Factory reads them all, and trains.")
