"""Builds the datasets that `make readers` hands to other projects' readers. Each has Parquet too, to compare with."""

import shutil
import sys
from pathlib import Path

from sft_assets_tests.support.chats import A, U, chat, numbered_chats
from sft_assets_tests.support.tokenizers import save_bpe
from sft_assets_tests.support.workspace import Workspace

BOTH = {"parquet": {}, "llama_factory": {"shards": 3}, "mds": {"shards": 3}}
NO_MDS = {"parquet": {}, "llama_factory": {"shards": 3}}


def build(folder):
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(parents=True)
    tokenizer = save_bpe(folder / "bpe")
    space = Workspace(folder, {"name": str(tokenizer), "chat_template": "chatml", "eos_token": "<|im_end|>"})
    longer = [chat(U(f"Count to {n}."), A("One."), U("Go on."), A("And so on. " * n)) for n in range(1, 12)]
    space.source("chats", numbered_chats(60) + longer)
    space.source("texts", [{"text": f"Page {n}. " + "It goes on. " * n**2} for n in (*range(30), 150)])
    space.source("pairs", [{"prompt": f"Is {n} odd?", "chosen": "Yes. " * n, "rejected": "No."} for n in range(1, 30)])
    votes = [{"prompt": f"Is {n} odd?", "completion": "Yes. " * n, "label": n % 2 == 1} for n in range(1, 30)]
    space.source("votes", votes, kind="unpaired")
    space.recipe["datasets"] = {
        "chats": {"sources": ["chats"], "validation": {"rows": 5}, "outputs": BOTH},
        "packs": {"sources": ["chats"], "validation": {"rows": 5}, "outputs": BOTH, "pack": True, "max_length": 203},
        "texts": {"sources": ["texts"], "validation": {"rows": 5}, "outputs": BOTH},
        "pairs": {"sources": ["pairs"], "validation": {"rows": 5}, "outputs": NO_MDS},
        "votes": {"sources": ["votes"], "validation": {"rows": 5}, "outputs": NO_MDS},
    }
    space.build()


if __name__ == "__main__":
    build(Path(sys.argv[1]).absolute())
