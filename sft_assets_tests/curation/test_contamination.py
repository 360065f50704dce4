import math
import random

import numpy as np
import pytest

from sft_assets.curation.decontamination.detector import Detector
from sft_assets.curation.decontamination.ngram_index import Item
from sft_assets.curation.excerpts import excerpt_around, excerpt_pair
from sft_assets.curation.words import words_of


def run(prefix, count, first=0):
    return " ".join(f"{prefix}{number}" for number in range(first, first + count))


ITEM = run("q", 20)
INSTRUCTION = run("rule", 60)
CODE = '''def longest_run(values: list[int], limit: int) -> int:
    """Return the length of the longest run of values that stay under the limit.
    >>> longest_run([1, 2, 9, 1], 5)
    2
    """
'''
CHINESE = "小明有十二个苹果，他把其中三分之一送给了妹妹，又买了五个。请问他现在有多少个苹果？"


def detector(*benchmarks):
    return Detector(
        [
            [Item(f"b{number}", "f", row, text) for row, text in enumerate(texts, 1)]
            for number, texts in enumerate(benchmarks)
        ]
    )


def find(detector, rows, coverage=0.6):
    rows = [[row] if isinstance(row, str) else row for row in rows]
    owners = np.repeat(np.arange(len(rows)), [len(row) for row in rows])
    return detector.find(words_of([text for row in rows for text in row]), owners, coverage)


def scores(items, rows, coverage=0.6):
    return {found.row: round(found.score, 2) for found in find(detector(items), rows, coverage)}


def test_a_row_names_the_item_that_it_holds_most_of():
    both = detector([run("a", 20), ITEM], [run("c", 30), run("q", 15) + " " + run("z", 5)])
    found = find(both, ["clean", ["hello", f"so {run('c', 30).upper()}!", "bye"], ITEM, run("q", 15) + " z0 z1"])
    assert [(one.row, one.benchmark, one.match, one.score) for one in found] == [
        (1, "b1", "b1:f:1", 1.0),
        (2, "b0", "b0:f:2", 1.0),
        (3, "b1", "b1:f:2", 0.85),
    ]
    assert found[2].detail == "holds 85% of an item of the benchmark `b1`: b1:f:2"


def test_coverage_is_the_least_share_that_counts():
    rows = [run("q", 11), run("q", 12), run("q", 19), ITEM]
    assert scores([ITEM], rows) == {1: 0.6, 2: 0.95, 3: 1.0}
    assert scores([ITEM], rows, coverage=1) == {3: 1.0}


def test_matches_add_up_only_within_a_window_of_one_row():
    first, second = run("q", 10), run("q", 10, first=10)
    rows = [f"{first} {run('x', 10)} {second}", f"{first} {run('x', 19)} {second}", first, second, [second, first]]
    assert scores([ITEM], rows) == {0: 1.0, 4: 1.0}


def test_a_phrase_counts_once_however_often_the_row_or_the_item_repeats_it():
    phrase = run("p", 6)
    assert scores([f"{phrase} {run('q', 14)}", f"{phrase} " * 5 + run("r", 5)], [f"{phrase} " * 5]) == {}


@pytest.mark.parametrize("items", [3, 11, 200])
def test_a_shared_instruction_neither_flags_a_row_nor_hides_a_question(items):
    benchmark = [f"{INSTRUCTION} {run(f'i{number}w', 12)}" for number in range(items)]
    rows = [f"{INSTRUCTION} {run('new', 12)}", INSTRUCTION, benchmark[1], run("i2w", 12)]
    assert scores(benchmark, rows) == {2: 1.0, 3: 1.0}


def test_an_item_that_the_benchmark_repeats_is_no_instruction():
    assert [found.match for found in find(detector([ITEM] * 30), [run("q", 15)])] == ["b0:f:1"]


def test_an_item_made_from_a_template_is_found_word_for_word():
    benchmark = [f"{number} {INSTRUCTION}" for number in range(20)]
    found = find(
        detector(benchmark), [f"so 7 {INSTRUCTION} then", f"77 {INSTRUCTION}", f"7 {run('rule', 59)}", "rule59"]
    )
    assert [(one.row, one.match, one.score) for one in found] == [(0, "b0:f:8", 1.0)]


def test_a_short_item_matches_only_a_whole_turn():
    rows = [["Be brief.", "what is 2 + 2", "4"], "What is 2+2, and why?", "What is 2+3?", ["What is", "2+2?"], "Why"]
    assert scores(["What is 2+2?", "Why?"], rows) == {0: 1.0, 4: 1.0}


def test_one_stock_phrase_is_not_most_of_an_item():
    item = "What is the name of the tallest tree?"
    assert scores([item], ["What is the name of the game?", f"Tell me: {item} Thanks."]) == {1: 1.0}


def test_code_is_found_however_it_is_laid_out():
    reformatted = CODE.replace("    ", "\t").replace(", ", ",").replace('"""', "'''")
    other = CODE.replace("length of the longest run of values that stay", "sum of all that are")
    assert scores(
        [CODE], [f"import os\n\nclass A:\n  {reformatted}\treturn 0", other.replace("longest_run", "total")]
    ) == {0: 1.0}


def test_chinese_is_found_inside_a_text_without_spaces():
    rows = [
        f"今天的作业如下{CHINESE}请写出过程",
        CHINESE.replace("十二", "九"),
        "小明有十二个苹果，都很甜。请问哪里可以买到？",
    ]
    assert scores([CHINESE], rows) == {0: 1.0, 1: 0.86}


def test_nothing_is_found_in_no_words():
    assert (scores([ITEM], []), scores([ITEM, "a"], ["", "?"]), scores(["a"], ["b c d e f g"])) == ({}, {}, {})


def slow_score(item, row):
    """The documented rule for a benchmark of one item, in plain Python."""
    firsts = {}
    for start in range(len(item) - 4):
        firsts.setdefault(tuple(item[start : start + 5]), start)
    own = {start + step for start in firsts.values() for step in range(5)}
    starts = [(position, firsts.get(tuple(row[position : position + 5]))) for position in range(len(row))]
    pairs = [(position + step, start + step) for position, start in starts if start is not None for step in range(5)]
    window = math.ceil(1.5 * len(item))
    counts = [len({word for at, word in pairs if first <= at < first + window}) for first in range(len(row))]
    best = max(counts, default=0)
    return best / len(own) if best >= 10 and best / len(own) >= 0.5 else None


@pytest.mark.parametrize("block", [37, 1 << 17])
def test_scores_are_those_of_the_rule_however_the_words_are_cut_into_blocks(monkeypatch, block):
    monkeypatch.setattr("sft_assets.curation.decontamination.detector._BLOCK", block)
    rng = random.Random(0)
    flagged = 0
    for _ in range(12):
        item = rng.choices("abc", k=rng.randint(20, 40))
        rows = [rng.choices("abcx", weights=[5, 5, 5, 1], k=rng.randint(0, 120)) for _ in range(15)]
        expected = {number: score for number, row in enumerate(rows) if (score := slow_score(item, row))}
        found = find(detector([" ".join(item)]), [" ".join(row) for row in rows], coverage=0.5)
        assert {one.row: one.score for one in found} == expected
        flagged += len(expected)
    assert 20 < flagged < 160


def test_the_excerpt_of_a_long_row_is_the_part_that_matches():
    one = detector([ITEM])
    texts = [run("x", 500), f"{ITEM}. {run('y', 500)}"]
    [found] = find(one, ["first row", texts])
    assert one.excerpts(texts, found) == (f"… {run('x', 8, first=492)}\n{ITEM}. {run('y', 8)} …", ITEM)


def test_a_long_pair_is_shown_from_before_its_first_difference():
    text = run("w", 1000)
    shown, other = excerpt_pair(text, text.replace("w600", "new"))
    assert (shown, other) == (f"… {run('w', 200, first=542)} …", shown.replace("w600", "new"))
    assert excerpt_pair("“Short,” he said.", "") == ("“Short,” he said.", "")


def test_an_excerpt_is_bounded_and_can_be_stored():
    assert excerpt_around("\ud800" + "-" * 10_000 + "a", 0, 1) == "?" + "-" * 2999 + " …"
