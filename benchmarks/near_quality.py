"""How many planted near-duplicates a build finds, and how like their matches are, by exact Jaccard similarity."""

import random
import re
from collections.abc import Iterator
from itertools import chain, islice

import msgspec
import pyarrow.parquet as pq

from benchmarks.bench import Bench, Data
from sft_assets import build

PAIRS = 5000
_WORD = re.compile(r"[^\W_]+")
_BANDS = {"from 0.9": (0.9, 2), "0.8 to 0.9": (0.8, 0.9), "0.65 to 0.8": (0.65, 0.8), "under 0.65": (0, 0.65)}


def near_quality(bench: Bench) -> None:
    """Rows of 20, 60 and 600 words, and of 60 after a shared 100, each with an edited copy. Shuffled, at 0.8."""
    bench.conclude(f"| Words | {' | '.join(f'Found, {band}' for band in _BANDS)} | Least like match |")
    bench.conclude("|---" * (len(_BANDS) + 2) + "|")
    words = chain.from_iterable(map(str.split, bench.prose()))
    for length, shared in ((20, 0), (60, 0), (600, 0), (60, 100)):
        rng, instruction = random.Random(length), list(islice(words, shared))
        originals = [list(islice(words, length)) for _ in range(int(PAIRS * bench.scale))]
        pairs = [(own, edited(own, rng.uniform(0, 0.06), words, rng)) for own in originals]
        rows = [(number, " ".join(instruction + own)) for number, pair in enumerate(pairs) for own in pair]
        rng.shuffle(rows)
        matches = _matches(bench, [text for _, text in rows])
        bench.conclude(f"| {f'{shared} shared + ' * bool(shared)}{length} | {' | '.join(_figures(rows, matches))} |")


def edited(words: list[str], share: float, spare: Iterator[str], rng: random.Random) -> list[str]:
    """Returns the words with about a share of them replaced, removed or added. A third of the edits are at the end."""
    words = list(words)
    for _ in range(max(round(share * len(words)), 1)):
        position = len(words) - rng.randrange(2) if rng.random() < 1 / 3 else rng.randrange(len(words))
        removed, added = rng.choice([(1, 1), (1, 0), (0, 1)])
        words[position : position + removed] = islice(spare, added)
    return words


def jaccard(text: str, other: str) -> float:
    first, second = _shingles(text), _shingles(other)
    return len(first & second) / len(first | second)


def _shingles(text: str) -> set[tuple[str, ...]]:
    words = _WORD.findall(text.lower())
    return {tuple(words[start : start + 5]) for start in range(max(len(words) - 4, 1))}


def _matches(bench: Bench, texts: list[str]) -> dict[int, int]:
    """Builds the texts, and returns the match of each that is dropped, by their positions."""
    path = bench.folder / "pairs.jsonl"
    path.write_bytes(b"".join(msgspec.json.encode({"text": text}) + b"\n" for text in texts))
    folder = build(bench.recipe(Data(path, 0, 1), {"outputs": "megatron", "dedup": {"near": 0.8}}))["d"]
    ledger = pq.read_table(f"{folder}/rejected.parquet").to_pylist()
    return {drop["row"] - 1: int(drop["match"].rpartition(":")[2]) - 1 for drop in ledger}


def _figures(rows: list[tuple[int, str]], matches: dict[int, int]) -> Iterator[str]:
    """Yields the share found of the pairs in each band, and the least similarity of a dropped row to its match."""
    if not matches.keys().isdisjoint(matches.values()):
        raise SystemExit("A dropped row names a match that was dropped too.")
    firsts: dict[int, str] = {}
    outcomes = []
    for position, (pair, text) in enumerate(rows):
        if pair in firsts:
            outcomes.append((jaccard(text, firsts[pair]), position in matches))
        firsts[pair] = text
    for low, high in _BANDS.values():
        found = [is_found for similarity, is_found in outcomes if low <= similarity < high]
        yield f"{sum(found) / len(found):.1%} of {len(found):,}" if found else "none"
    yield f"{min(jaccard(rows[row][1], rows[match][1]) for row, match in matches.items()):.2f}"
