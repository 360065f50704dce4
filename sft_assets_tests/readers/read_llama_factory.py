"""LLaMA-Factory's loader and collators read `llama_factory`, and give what the Parquet holds."""

import sys
from importlib import import_module
from itertools import accumulate
from pathlib import Path
from types import ModuleType

import pyarrow.parquet as pq
import torch
from transformers import AutoTokenizer

SPLITS = {"train_dataset": "train_dataset", "eval_dataset": "validation_dataset"}


def import_without_audio():
    """LLaMA-Factory imports torchaudio, which has no build for a CPU-only torch, and uses it only for sound."""
    for name in ("peft", "transformers.models.mllama.processing_mllama"):  # these must find that it is missing
        import_module(name)
    sys.modules["torchaudio"] = ModuleType("torchaudio")
    modules = import_module("llamafactory.data"), import_module("llamafactory.hparams")
    del sys.modules["torchaudio"]
    return modules


data, hparams = import_without_audio()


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


if __name__ == "__main__":
    built = Path(sys.argv[1], "out/datasets")
    check_sft(built / "chats")
    check_sft(built / "texts")
    check_packs(built / "packs")
    check_pairs(built / "pairs")
    check_votes(built / "votes")
    print("LLaMA-Factory reads them all.")
