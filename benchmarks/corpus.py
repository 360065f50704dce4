"""Corpora of any size: made from a seed, or a file of your own repeated."""

import json
import random
import sysconfig
from collections.abc import Callable, Iterator
from itertools import cycle
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import xxhash
from tokenizers import Tokenizer

Rows = Iterator[dict[str, Any]]
_WORDS_A_BLOCK = 1 << 20


def made_prose(tokenizer: Tokenizer) -> Iterator[str]:
    """Endless documents of Zipf-distributed words: the vocabulary's own, and a long tail of compounds."""
    by_id = sorted(tokenizer.get_vocab().items(), key=lambda entry: entry[1])
    common = [token[1:] for token, _ in by_id if token[0] == "Ġ" and token[1:].isascii() and token[1:].isalpha()]
    pick = random.Random(0).choice
    words = pa.array(common + [pick(common[:5000]) + pick(common[:5000]).lower() for _ in range(300_000)])
    gaps = pa.array([" "] * 85 + [", "] * 7 + [". "] * 4 + [".\n\n", " 1887 ", "’s ", " “"])
    rng = np.random.default_rng(0)
    while True:
        ranks = np.exp(rng.random(_WORDS_A_BLOCK) ** 1.4 * np.log(len(words))).astype(np.int64) - 1
        pieces = pc.binary_join_element_wise(words.take(ranks), gaps.take(rng.integers(len(gaps), size=len(ranks))), "")
        ends = np.cumsum(rng.lognormal(6.3, 0.8, _WORDS_A_BLOCK // 500).astype(np.int32) + 20, dtype=np.int32)
        yield from pc.binary_join(pa.ListArray.from_arrays(ends[ends <= len(ranks)], pieces), "").to_pylist()


def python_sources() -> Iterator[str]:
    """This Python's standard library, over and over."""
    library = Path(sysconfig.get_path("stdlib"))
    files = [path for path in sorted(library.rglob("*.py")) if "site-packages" not in path.parts]
    return cycle(filter(None, (path.read_text("utf-8", "ignore") for path in files)))


def made_chinese() -> Iterator[str]:
    """Zipf-distributed characters of GB 2312's common level, in clauses."""
    codes = [bytes([high, low]) for high in range(0xB0, 0xD7) for low in range(0xA1, 0xFF)]
    rng = np.random.default_rng(0)
    characters = rng.permutation([ord(code.decode("gb2312")) for code in codes]).astype(np.uint32)
    while True:
        points = characters[np.exp(rng.random(1500) * np.log(len(characters))).astype(int) - 1]
        points[rng.random(len(points)) < 0.1] = ord("，")
        yield points.tobytes().decode("utf-32-le")


def texts_of(path: Path) -> Iterator[str]:
    with pa.input_stream(str(path)) as stream:  # unpacks by the suffix
        return cycle([json.loads(line)["text"] for line in stream.read().splitlines() if line.strip()])


def documents(texts: Iterator[str]) -> Rows:
    return ({"text": text} for text in texts)


def phrases(texts: Iterator[str]) -> Iterator[str]:
    """The texts, cut into runs of six words."""
    for words in map(str.split, texts):
        for start in range(0, len(words), 6):
            yield " ".join(words[start : start + 6])


def chats(texts: Iterator[str], agentic: bool) -> Rows:
    """Conversations of about 3 kB, cut from the texts. Agentic ones reason, and half of them call a tool."""
    rng, buffer = random.Random(0), ""

    def take(low: int, high: int) -> str:
        nonlocal buffer
        size = rng.randint(low, high)
        while len(buffer) < size:
            buffer += next(texts)
        piece, buffer = buffer[:size], buffer[size:]
        return piece.strip() or "Yes."

    def tool(name: str) -> dict[str, Any]:
        parameters = {"type": "object", "properties": {"query": {"type": "string"}}, "required": ["query"]}
        return {"type": "function", "function": {"name": name, "description": take(60, 160), "parameters": parameters}}

    while True:
        messages: list[dict[str, Any]] = []
        for _ in range(rng.randint(1, 3 if agentic else 5)):
            messages += [{"role": "user", "content": take(50, 400)}, {"role": "assistant", "content": take(200, 1200)}]
        if not agentic:
            yield {"messages": messages}
            continue
        messages[-1]["reasoning_content"] = take(300, 1200)
        tools = [tool(f"find_{rng.randrange(1000)}") for _ in range(2)] if rng.random() < 0.5 else []
        if tools:
            call = {
                "type": "function",
                "function": {"name": tools[0]["function"]["name"], "arguments": {"query": take(20, 80)}},
            }
            messages[-1:-1] = [
                {"role": "assistant", "content": "", "tool_calls": [call]},
                {"role": "tool", "content": take(100, 600)},
            ]
        yield {"messages": messages, "tools": tools}


def write(path: Path, rows: Callable[[], Rows], megabytes: float) -> float:
    """Writes JSON Lines unless it is there already. Returns the share of its bytes that are in distinct rows."""
    note = path.with_suffix(".distinct")
    if not note.exists():
        seen, size, distinct = set(), 0, 0
        with path.open("wb") as file:
            for row in rows():
                size += file.write(line := msgspec.json.encode(row) + b"\n")
                if (key := xxhash.xxh3_64_intdigest(line)) not in seen:
                    seen.add(key)
                    distinct += len(line)
                if size >= megabytes * 1e6:
                    break
        note.write_text(str(distinct / size))
    return float(note.read_text())
