"""How many planted test questions decontamination finds, and how many clean rows it flags. Prints a Markdown table."""

import argparse
import json
import random
import re
import string
import sysconfig
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from sft_assets.curation.decontamination.detector import Contamination, Detector
from sft_assets.curation.decontamination.ngram_index import Item
from sft_assets.curation.words import words_of
from sft_assets.recipe.curation import Decontamination

INSTRUCTION = (
    "Solve the following math problem efficiently and clearly. Think step by step before you answer, and show all of "
    "your working. The last line of your response should hold the final answer as a number, with no units.\n\n"
)
_ROWS_A_BATCH = 200

Row = list[str]  # its turns
Edit = Callable[[str, random.Random], str]


@dataclass(frozen=True)
class Judge:
    detector: Detector
    coverage: float

    @classmethod
    def of(cls, texts: list[str], coverage: float) -> "Judge":
        return cls(Detector([[Item("test", "file", row, text) for row, text in enumerate(texts)]]), coverage)

    def flagged(self, rows: list[Row]) -> list[Contamination]:
        found = []
        for first in range(0, len(rows), _ROWS_A_BATCH):
            batch = rows[first : first + _ROWS_A_BATCH]
            owners = first + np.repeat(np.arange(len(batch)), [len(row) for row in batch])
            found += self.detector.find(words_of([text for row in batch for text in row]), owners, self.coverage)
        return found

    def recall(self, rows: list[Row]) -> str:
        """Returns the share of rows that are matched with the item of their own number."""
        return f"{sum(found.match == f'test:file:{found.row}' for found in self.flagged(rows)) / len(rows):.1%}"

    def count(self, rows: list[Row]) -> str:
        return f"{len(self.flagged(rows)):,} of {len(rows):,}"


def unchanged(text: str, rng: random.Random) -> str:
    return text


def change_numbers(text: str, rng: random.Random) -> str:
    return re.sub(r"\d+", lambda number: str(int(number[0]) + rng.randint(1, 9)), text)


def change_a_tenth(text: str, rng: random.Random) -> str:
    words = text.split()
    for position in rng.sample(range(len(words)), max(round(len(words) / 10), 1)):
        words[position] = _made_word(rng)
    return " ".join(words)


def change_each_by_chance(text: str, rng: random.Random) -> str:
    return " ".join(_made_word(rng) if rng.random() < 0.1 else word for word in text.split())


def add_or_remove_a_tenth(text: str, rng: random.Random) -> str:
    words = text.split()
    for position in rng.sample(range(len(words)), max(round(len(words) / 10), 1)):
        words[position] = rng.choice(["", f"{words[position]} {_made_word(rng)}"])
    return " ".join(words)


def _made_word(rng: random.Random) -> str:
    return "".join(rng.choices(string.ascii_lowercase, k=7))


EDITS: dict[str, Edit] = {
    "Exact": unchanged,
    "Every number changed": change_numbers,
    "A tenth of the words changed": change_a_tenth,
    "Each word changed with a chance of a tenth": change_each_by_chance,
    "A tenth of the words added or removed": add_or_remove_a_tenth,
}


def in_chat(text: str, documents: list[str], rng: random.Random) -> Row:
    """Returns six turns of prose, with the text at the end of any one."""
    turns = [rng.choice(documents)[: rng.randint(50, 500)] for _ in range(6)]
    turns[rng.randrange(6)] += f"\n{text}"
    return turns


def in_document(text: str, documents: list[str], rng: random.Random) -> Row:
    words = rng.choice(documents).split(" ")
    words.insert(rng.randint(0, len(words)), text)
    return [" ".join(words)]


def _rows_of(path: Path) -> list[dict[str, Any]]:
    with pa.input_stream(str(path)) as stream:  # unpacks by the suffix
        data = stream.read()
    return json.loads(data) if path.suffix == ".json" else [json.loads(line) for line in data.splitlines()]


def _maths(flags: argparse.Namespace, novels: list[str], rng: random.Random) -> Iterator[tuple[str, str]]:
    questions = [row["question"] for row in _rows_of(flags.gsm8k_test)]
    train = [[row["question"], row["answer"]] for row in _rows_of(flags.gsm8k_train)]
    judge = Judge.of(questions, flags.coverage)
    for title, edit in EDITS.items():
        planted = [[plant(edit(text, rng), novels, rng) for text in questions] for plant in (in_chat, in_document)]
        yield f"GSM8K, found in chat; in novels. {title}", "; ".join(map(judge.recall, planted))
    start = time.process_time()
    yield "GSM8K, flagged: the novels", judge.count([[novel] for novel in novels])
    megabytes = sum(len(novel.encode()) for novel in novels) / 1e6
    yield "MB of novels a CPU second, with hashing the words", f"{megabytes / (time.process_time() - start):.0f}"
    yield "GSM8K, flagged: its training rows", judge.count(train)
    instructed = Judge.of([INSTRUCTION + question for question in questions], flags.coverage)
    sharing = [[INSTRUCTION + question, answer] for question, answer in train]
    yield "With one instruction before every question, flagged: the training rows", instructed.count(sharing)
    yield "The same, found: test questions without the instruction", instructed.recall([[text] for text in questions])
    if flags.show:
        for found in judge.flagged(train):
            print(f"Line {found.row + 1}, {found.score:.2f}", train[found.row][0], sep="\n")
            print(judge.detector.excerpts(train[found.row], found)[1], end="\n\n")


def _code(flags: argparse.Namespace, rng: random.Random) -> Iterator[tuple[str, str]]:
    prompts = [row["prompt"] for row in _rows_of(flags.humaneval)]
    library = sorted(Path(sysconfig.get_path("stdlib")).rglob("*.py"))
    files = [path.read_text("utf-8", "ignore") for path in library if "site-packages" not in path.parts]
    judge = Judge.of(prompts, flags.coverage)
    reindented = [prompt.replace("    ", "\t").replace(", ", ",").replace('"""', "'''") for prompt in prompts]
    for title, texts in (("exact", prompts), ("reformatted", reindented)):
        yield f"HumanEval, found in code, {title}", judge.recall([in_document(text, files, rng) for text in texts])
    yield "HumanEval, flagged: Python's standard library", judge.count([[file] for file in files])


def _chinese(flags: argparse.Namespace, rng: random.Random) -> Iterator[tuple[str, str]]:
    poems = list(dict.fromkeys("".join(row["paragraphs"]) for row in _rows_of(flags.poems)))
    rng.shuffle(poems)
    items, others = poems[:300], poems[300:]
    judge = Judge.of(items, flags.coverage)

    def among_others(poem: str) -> Row:
        return ["".join([*rng.sample(others, 5), poem, *rng.sample(others, 5)])]

    def changed(poem: str) -> str:
        positions = set(rng.sample(range(len(poem)), round(len(poem) / 20)))
        return "".join("某" if position in positions else character for position, character in enumerate(poem))

    for title, edit in (("exact", str), ("a twentieth of the characters changed", changed)):
        rows = [among_others(edit(poem)) for poem in items]
        yield f"Tang poems, flagged among others, {title}", judge.count(rows)
    yield "Tang poems, flagged: the other poems", judge.count([[poem] for poem in others])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--gsm8k-test", type=Path, required=True, help="test.jsonl of openai/grade-school-math")
    parser.add_argument("--gsm8k-train", type=Path, required=True, help="its train.jsonl")
    parser.add_argument("--novels", type=Path, required=True, help="JSON Lines of prose, with a `text` column")
    parser.add_argument("--humaneval", type=Path, help="HumanEval.jsonl.gz of openai/human-eval")
    parser.add_argument("--poems", type=Path, help="a .json of chinese-poetry/chinese-poetry")
    parser.add_argument("--coverage", type=float, default=Decontamination.model_fields["coverage"].default)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--show", action="store_true", help="print the training rows that are flagged")
    flags = parser.parse_args()
    rng = random.Random(flags.seed)
    results = list(_maths(flags, [row["text"] for row in _rows_of(flags.novels)], rng))
    results += _code(flags, rng) if flags.humaneval else ()
    results += _chinese(flags, rng) if flags.poems else ()
    print("| Work | Result |\n|---|--:|", *(f"| {title} | {result} |" for title, result in results), sep="\n")


if __name__ == "__main__":
    main()
