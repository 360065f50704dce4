import gzip
import json
import pickle

import numpy as np
import pytest
from pydantic import ValidationError

from sft_assets.core.errors import UserError
from sft_assets.curation.words import words_of
from sft_assets.recipe.benchmark import BenchmarkSpec
from sft_assets.stages.benchmarks import detector_for, items_of, pin_benchmark, save_benchmark
from sft_assets_tests.support.chats import A, U, chat
from sft_assets_tests.support.workspace import lines, parquet

FIRST = "How many legs have three cats and two hens between them?"
SECOND = "A kettle holds nine cups, and four are poured. How many are left?"
LATER = "Now say all of that again, as a pirate would to the youngest of his crew, and in rhyme if you can."
ROWS = [{"Question": FIRST, "answer": "16"}, {"Question": SECOND, "answer": "5"}]


def pinned(space, content, file="b.jsonl", **keys):
    return pin_benchmark("quiz", BenchmarkSpec(path=str(space.write(file, content)), **keys), space.store)


def matches(benchmark, *texts):
    detector = detector_for([pickle.loads(pickle.dumps(benchmark))])
    return [found.match for found in detector.find(words_of(texts), np.arange(len(texts)), 0.6)]


@pytest.mark.parametrize(
    ("file", "content", "keys"),
    [
        ("b.jsonl.gz", gzip.compress(lines(ROWS).encode(), mtime=0), {"column": "question"}),
        ("b.parquet", parquet(ROWS), {"column": "question"}),
        ("b.json", json.dumps({"data": ROWS}), {"column": "Question", "field": "data"}),
        ("b.csv", f'id,question\n1,{FIRST}\n2,"{SECOND}"\n', {"column": "question"}),
        ("b.txt", f"{FIRST}\n{SECOND}\n", {"documents": "line"}),
        ("b.json", json.dumps([FIRST, SECOND]), {}),
        ("b.jsonl", [{"id": 1, "text": FIRST}, {"id": 2, "text": SECOND.split(", ")}], {}),
        ("b.jsonl", [chat(U(FIRST), A("16")), chat(U(FIRST), A("16"), U(SECOND))], {}),
        ("b.jsonl", [{"turns": [U(FIRST)]}, {"turns": [U(SECOND)]}], {"column": "turns"}),
        ("b.jsonl", [{"turns": [FIRST, LATER]}, {"turns": [SECOND, LATER, "Why?"]}], {"column": "turns"}),
        ("b.jsonl", [{"q": {"stem": text, "choices": []}} for text in (FIRST, SECOND)], {"column": "q.stem"}),
        ("b.parquet", parquet([{"q": [{"text": text}]} for text in (FIRST, SECOND)]), {"column": "q.text"}),
        ("b.jsonl", [{"q": [[U(text)]]} for text in (FIRST, SECOND)], {"column": "q"}),
        ("b.jsonl", [{"prompt": [U(text)], "answer": "7"} for text in (FIRST, SECOND)], {"column": "prompt"}),
        ("b.jsonl", [chat(U("Hi"), A("?"), U(FIRST), A("?"), U("16"), A("?")), chat(U(SECOND), A("5"))], {}),
        ("b.tsv", f"Q. text\tn\n{json.dumps([U(FIRST)])}\t1\n{SECOND}\t2\n", {"column": "q_text"}),
    ],
    ids=range(16),
)
def test_a_benchmark_is_read_like_a_source(space, file, content, keys):
    benchmark = pinned(space, content, file, **keys)
    assert (matches(benchmark, SECOND, "16", FIRST), benchmark.warnings) == ([f"quiz:{file}:2", f"quiz:{file}:1"], [])


def test_rows_keep_their_numbers_across_blank_lines_and_units(space, small_units):
    content = "\n\n" + lines({"text": f"{FIRST} {number}"} for number in range(300)) + lines([{"text": SECOND}])
    assert matches(pinned(space, content), SECOND) == ["quiz:b.jsonl:303"]


@pytest.mark.parametrize(
    ("content", "keys", "message"),
    [
        ("", {}, "the benchmark is empty: there are no rows in .*b.jsonl"),
        ([{"text": "?"}, {"text": None}], {}, "the benchmark is empty: no row has a word"),
        (ROWS, {"column": "qestion"}, "b.jsonl has no column `qestion`.* Did you mean `question`"),
        (ROWS, {}, "set `column` to the one that holds the items, of question, answer"),
        (lines(ROWS) + '{"Question": "cut', {"column": "question"}, "b.jsonl, row 3, can't be read"),
        ([*ROWS, {"answer": "7"}], {"column": "question"}, "row 3, can't be read.* no `question` among answer"),
        ([{"text": {"stem": FIRST}}], {}, "row 1, can't be read.* `text` is an object.* `column: text.stem`"),
        ([{"text": {"stem": FIRST}}], {"column": "text.stme"}, "row 1, can't be read.* no `text.stme`"),
        ([{"text": {"0": FIRST, "1": SECOND}}], {}, "row 1, can't be read.* `text` should be text[^`]*$"),
        ([{"turns": [{"content": FIRST}]}], {}, "message 1 has no role. To take .* `column: turns.content`"),
    ],
)
def test_a_bad_benchmark_is_an_error_that_names_it(space, content, keys, message):
    with pytest.raises(UserError, match=f"^benchmarks.quiz: .*{message}"):
        pinned(space, content, **keys)


@pytest.mark.parametrize(
    ("file", "content", "keys", "message"),
    [
        ("b.txt", f"{FIRST}\n{SECOND}\n", {}, "has several lines. Set `documents`"),
        ("b.csv", f'"{SECOND}"\n{FIRST}\n', {}, "its first line is read as the header, but looks like an item"),
        ("b.json", json.dumps({"id": [1, 2], "q": [FIRST, "Why?"]}), {"column": "q"}, "set `field: q`"),
        ("b.json", json.dumps({"canary": "", "examples": ROWS}), {"column": "question"}, "set `field: examples`"),
    ],
    ids=["lines", "no header", "columns", "field"],
)
def test_a_file_whose_items_would_be_missed_is_refused(space, file, content, keys, message):
    with pytest.raises(UserError, match=message):
        pinned(space, content, file, **keys)


def test_a_text_that_looks_like_a_list_is_one_item(space):
    texts = ["[[1, 2], [3, 4]]", '[{"a": 1}]', "[true]"]
    assert [item.text for item in items_of(pinned(space, [{"text": text} for text in texts]))] == texts


def test_a_misspelt_column_of_parquet_is_named(space):
    with pytest.raises(UserError, match=r"no column `qestion`.* Did you mean `question`"):
        pinned(space, parquet(ROWS), "b.parquet", column="qestion")


@pytest.mark.parametrize("keys", [{}, {"path": "a", "hub": "o/a"}, {"path": "a", "revision": "v1"}])
def test_a_benchmark_is_in_one_place(keys):
    with pytest.raises(ValidationError, match="`hub`"):
        BenchmarkSpec(**keys)


def test_items_that_match_nothing_or_only_a_whole_turn_are_told_of(space):
    benchmark = pinned(space, [{"text": text} for text in (FIRST, "", "What is 2+2?", "…")])
    assert benchmark.items == 2
    assert [(one.topic, one.source, one.count, one.file, one.row) for one in benchmark.warnings] == [
        ("empty_item", "benchmarks.quiz", 2, "b.jsonl", 2),
        ("short_item", "benchmarks.quiz", 1, "b.jsonl", 3),
    ]


def test_the_fingerprint_goes_by_content_and_keys_and_not_by_folder(space):
    first = pinned(space, ROWS, column="question")
    save_benchmark(first, space.store)
    assert pinned(space, ROWS, "moved/b.jsonl", column="question").fingerprint == first.fingerprint
    assert pinned(space, ROWS, column="answer").fingerprint != first.fingerprint
    swapped = pinned(space, ROWS[::-1], column="question")
    assert swapped.fingerprint != first.fingerprint
    assert matches(swapped, FIRST) == ["quiz:b.jsonl:2"]


def test_a_file_that_changes_after_it_is_pinned_is_refused(space):
    benchmark = pinned(space, [{"text": f"{FIRST} And a dog?"}])
    space.write("b.jsonl", [{"text": SECOND}])
    with pytest.raises(UserError, match=r"benchmarks.quiz: .* changed while it was being read"):
        detector_for([benchmark])


def test_a_hub_benchmark_stays_at_its_commit_until_the_hub_is_asked(space, hub):
    hub.push("org/quiz", {"train.jsonl": lines([{"text": FIRST}]), "test.jsonl": lines([{"text": SECOND}])})
    spec = BenchmarkSpec(hub="org/quiz", split="test")
    first = pin_benchmark("quiz", spec, space.store)
    save_benchmark(first, space.store)
    assert (matches(first, FIRST, SECOND), first.warnings) == (["quiz:test.jsonl:1"], [])
    [warning] = pin_benchmark("quiz", BenchmarkSpec(hub="org/quiz"), space.store).warnings
    assert "no `split` is named, so the items are those of `train`" in warning.message
    hub.push("org/quiz", {"test.jsonl": lines([{"text": FIRST}])})
    assert pin_benchmark("quiz", spec, space.store, ask_hub=False) == first
    assert matches(pin_benchmark("quiz", spec, space.store), FIRST) == ["quiz:test.jsonl:1"]
