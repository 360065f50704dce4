"""The tools that we are measured against, each with all the cores: `python -m benchmarks.peers NAME ARGS`."""

import json
import multiprocessing
import os
import re
import sys
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

CORES = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
ROW_LENGTH = 2048


def datatrove(tokenizer: str, folder: str, out: str) -> None:
    """`folder` has a file for each core."""
    from datatrove.executor import LocalPipelineExecutor
    from datatrove.pipeline.readers import JsonlReader
    from datatrove.pipeline.tokens import MegatronDocumentTokenizer

    writer = MegatronDocumentTokenizer(
        out, tokenizer_name_or_path=f"{tokenizer}/tokenizer.json", eos_token="<|endoftext|>"
    )
    LocalPipelineExecutor([JsonlReader(folder), writer], tasks=CORES, logging_dir=f"{out}/logs").run()


def gigatoken(tokenizer: str, file: str, out: str) -> None:
    """The limit: the whole file in memory, one write, no separators and no checks."""
    import gigatoken

    engine = gigatoken.Tokenizer.from_json(Path(tokenizer, "tokenizer.json").read_text())
    np.asarray(engine.encode_files(gigatoken.JsonlFileSource([file], field="text")).layout.content.data).tofile(out)


@cache
def _auto_tokenizer(name: str) -> Any:
    from transformers import AutoTokenizer

    return AutoTokenizer.from_pretrained(name)


def _freqformer_row(task: tuple[str, str]) -> tuple[bytes, bytes]:
    tokenizer, messages = _auto_tokenizer(task[0]), json.loads(task[1])["messages"]
    ids: list[int] = []
    mask: list[bool] = []
    for message in messages:
        header = tokenizer.encode(f"<|im_start|>{message['role']}\n", add_special_tokens=False)
        rest = tokenizer.encode(message["content"], add_special_tokens=False)
        rest += (
            [tokenizer.eos_token_id]
            if message is messages[-1]
            else tokenizer.encode("<|im_end|>\n", add_special_tokens=False)
        )
        ids += header + rest
        mask += [False] * len(header) + [message["role"] == "assistant"] * len(rest)
    return _padded(ids, mask, tokenizer.pad_token_id)


def _olmo_row(task: tuple[str, str]) -> tuple[bytes, bytes]:
    """One rendering and one encoding, where many scripts take one of each for every turn."""
    tokenizer, messages = _auto_tokenizer(task[0]), json.loads(task[1])["messages"]
    text = tokenizer.apply_chat_template(messages, tokenize=False)
    encoded = tokenizer(text, add_special_tokens=False)
    mask = [False] * len(encoded.input_ids)
    for answer in re.finditer(r"<\|assistant\|>\n(.*?<\|endoftext\|>)", text, re.DOTALL):
        first, last = encoded.char_to_token(answer.start(1)), encoded.char_to_token(answer.end(1) - 1)
        mask[first : last + 1] = [True] * (last + 1 - first)
    return _padded(encoded.input_ids, mask, tokenizer.pad_token_id)


def _padded(ids: list[int], mask: list[bool], pad_id: int) -> tuple[bytes, bytes]:
    padding = max(ROW_LENGTH - len(ids), 0)
    row_ids = np.array(ids[:ROW_LENGTH] + [pad_id] * padding, "<i4")
    return row_ids.tobytes(), bytes(mask[:ROW_LENGTH] + [False] * padding)


def transformers_loop(tokenizer: str, file: str, out: str) -> None:
    _loop(_freqformer_row, tokenizer, file, out)


def template_loop(tokenizer: str, file: str, out: str) -> None:
    _loop(_olmo_row, tokenizer, file, out)


def _loop(make_row: Callable[[tuple[str, str]], tuple[bytes, bytes]], tokenizer: str, file: str, out: str) -> None:
    """FREQSFT1's rows, by a plain loop over a pool."""
    _auto_tokenizer(tokenizer)  # before the fork
    with (
        Path(file).open() as lines,
        Path(out).open("wb") as ids,
        Path(f"{out}.mask").open("wb") as mask,
        multiprocessing.get_context("fork").Pool(CORES) as pool,
    ):
        for row_ids, row_mask in pool.imap(make_row, ((tokenizer, line) for line in lines), chunksize=64):
            ids.write(row_ids)
            mask.write(row_mask)


def trl(tokenizer: str, file: str, out: str) -> None:
    """`SFTTrainer`'s own preparation, with assistant masks. It swaps in its patched twin of the template."""
    from datasets import Dataset, Features, Json, List, Value
    from transformers import LlamaConfig, LlamaForCausalLM
    from trl import SFTConfig, SFTTrainer

    rows = [json.loads(line) for line in Path(file).read_text().splitlines()]
    columns = {"messages": [row["messages"] for row in rows], "tools": [json.dumps(row["tools"]) for row in rows]}
    data = Dataset.from_dict(columns, Features(messages=List(Json()), tools=Value("string")))
    own = _auto_tokenizer(tokenizer)
    model = LlamaForCausalLM(
        LlamaConfig(vocab_size=len(own), hidden_size=8, intermediate_size=8, num_hidden_layers=1, num_attention_heads=1)
    )
    config = SFTConfig(
        f"{out}.run",
        assistant_only_loss=True,
        max_length=None,
        dataset_num_proc=CORES,
        use_cpu=True,
        bf16=False,
        report_to=[],
    )
    prepared = SFTTrainer(model, config, train_dataset=data, processing_class=own).train_dataset
    prepared.remove_columns([name for name in columns if name in prepared.column_names]).to_parquet(out)


def dagster_start(tokenizer: str, file: str, out: str) -> None:
    """A run of one empty asset, on a new instance on disk."""
    import dagster as dg

    Path(out).mkdir()
    Path(out, "dagster.yaml").write_text("telemetry: {enabled: false}")
    dg.materialize([dg.asset(name="empty")(lambda: None)], instance=dg.DagsterInstance.from_config(out))


if __name__ == "__main__":
    peers = (datatrove, gigatoken, transformers_loop, template_loop, trl, dagster_start)
    {peer.__name__: peer for peer in peers}[sys.argv[1]](*sys.argv[2:])
