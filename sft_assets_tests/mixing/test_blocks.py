"""A plan of many slices and blocks is what one long list would give, on any workers, and after a kill."""

from collections import Counter

import pytest

from sft_assets.core.errors import UserError
from sft_assets.mixing.ordering import arrange
from sft_assets.mixing.selecting import bottom_k, dedup
from sft_assets.workers.executor import InProcess
from sft_assets.workers.workers import Workers
from sft_assets_tests.support.documents import documents, ids_of
from sft_assets_tests.support.workspace import contents

X, Y = documents(500), documents(200, longest=60, first=500)
EVERYTHING = {
    "shuffle": True,
    "dedup": True,
    "validation": {"rows": 40},
    "sample": {"x": 400},
    "shares": {"x": 1, "y": 3},
    "total_tokens": "12k",
    "epochs": 2,
}


@pytest.fixture
def blocks(text_space, small_blocks):
    text_space.source("x", X)
    text_space.source("y", Y)
    return text_space


def chunks(rows, size, wrap):
    done, tokens = [], []
    for row in rows:
        tokens += ids_of(row)
        while len(tokens) >= size:
            done.append(tokens[:size])
            tokens = tokens[size:] if wrap else []
    return done


def best_fit_longest_first(rows, size):
    """Of packs with equal room, the one that was filled last is taken."""
    packs, filled_at = [], []
    for turn, index in enumerate(sorted(range(len(rows)), key=lambda index: -len(rows[index]))):
        rooms = [size - sum(len(rows[own]) for own in pack) for pack in packs]
        fitting = [(room, -filled_at[number], number) for number, room in enumerate(rooms) if room >= len(rows[index])]
        if not fitting:
            packs.append([])
            filled_at.append(0)
        number = min(fitting)[2] if fitting else -1
        packs[number].append(index)
        filled_at[number] = turn
    return [[token for index in sorted(pack) for token in rows[index]] for pack in packs]


def test_unshuffled_rows_come_by_epoch_source_and_pass(blocks):
    assert blocks.build(repeat={"x": 2}, epochs=2).ids() == [ids_of(row) for row in (X + X + Y) * 2]


@pytest.mark.parametrize("wrap", [True, False])
@pytest.mark.parametrize("size", [7, 2000])  # the second spans whole blocks
def test_unshuffled_chunks_run_on_across_blocks(blocks, size, wrap):
    assert blocks.build(chunk=size, wrap=wrap, repeat={"y": 2}).ids() == chunks(X, size, wrap) + chunks(
        Y * 2, size, wrap
    )


@pytest.mark.parametrize("size", [61, 100])
def test_unshuffled_packs_are_the_best_fit_of_the_whole(blocks, size):
    assert blocks.build(pack=True, max_length=size).ids() == best_fit_longest_first([*map(ids_of, X + Y)], size)


def test_unshuffled_passes_share_packs_unless_one_would_hold_a_row_twice(blocks):
    long, short = documents(200, longest=30), documents(200, longest=5, first=200)
    long = [{"text": row["text"] + " a" * 45} for row in long]  # over half a pack each
    blocks.source("x", long)
    blocks.source("y", short)
    together = best_fit_longest_first([*map(ids_of, long * 2 + short)], 100)
    assert blocks.build(pack=True, max_length=100, repeat={"x": 2}).ids() == together
    apart = [pack for rows in (long + short, long) for pack in best_fit_longest_first([*map(ids_of, rows)], 2000)]
    assert blocks.build(max_length=2000).ids() == apart


@pytest.mark.parametrize("wrap", [True, False])
def test_shuffling_changes_only_the_order_of_the_validation_chunks(blocks, wrap):
    in_order = blocks.build(chunk=30, wrap=wrap, validation=0.6).ids(split="val")
    shuffled = blocks.build(shuffle=True).ids(split="val")
    assert sorted(shuffled) == sorted(in_order)
    first_fifth = [in_order.index(chunk) / len(in_order) for chunk in shuffled[: len(shuffled) // 5]]
    assert sum(first_fifth) / len(first_fifth) == pytest.approx(0.5, abs=0.13)


def test_rows_on_both_sides_are_counted_once_in_whichever_slices(blocks):
    sites = [row | {"site": "a"} for row in X], [row | {"site": "b"} for row in X[100:130] + Y]
    for key, rows in zip("xy", sites, strict=True):
        blocks.source(key, rows, keep_columns=["site"])
    blocks.dataset |= {"shuffle": True, "repeat": {"x": 2, "y": 30}, "chunk": 7}
    with pytest.raises(UserError, match=r"(?s)30 of 230 validation rows are also in.*y, y.jsonl, row 1\."):
        blocks.build(validation={"rows": 340, "by": "site"})


def test_the_driver_gets_one_ticket_from_a_slice_for_all_the_rows_of_one_value(blocks, monkeypatch):
    blocks.recipe["sources"].pop("y")
    blocks.source("x", [row | {"site": number % 2} for number, row in enumerate(X)], keep_columns=["site"])
    fetched = []

    def note_fetching(task, *arguments, real=bottom_k._fetch):
        fetched.append(len(tickets := real(task, *arguments)))
        return tickets

    monkeypatch.setattr(bottom_k, "_fetch", note_fetching)
    assert len(blocks.build(validation={"rows": 200, "by": "site"}).rows(split="val")) == 250
    assert set(fetched) == {1}


def test_shuffled_chunks_lose_only_one_tail_a_source(blocks):
    blocks.build(chunk=50, shuffle=True, bos=True)
    for key, rows in (("x", X), ("y", Y)):
        assert blocks.manifest["mix"][key]["tokens"] == sum(len(ids_of(row)) + 1 for row in rows) // 50 * 50
    whole = {("x", number): [1, *ids_of(row)] for number, row in enumerate(X, 1)}
    whole |= {("y", number): [1, *ids_of(row)] for number, row in enumerate(Y, 1)}
    for example in blocks.open():
        for origin in example.origins[1:]:
            assert (
                example.input_ids[origin.start : origin.stop].tolist()
                == whole[origin.source, origin.row][: origin.stop - origin.start]
            )


def test_a_duplicate_names_the_first_copy_in_whichever_slice(blocks):
    blocks.source("y", [*Y, X[499], X[0], Y[0], X[0]] + [X[3]] * 400)
    blocks.build(dedup=True)
    assert blocks.ids() == [ids_of(row) for row in X + Y]
    matches = ["x:x.jsonl:500", "x:x.jsonl:1", "y:y.jsonl:1", "x:x.jsonl:1"] + ["x:x.jsonl:4"] * 400
    assert [(drop["row"], drop["match"]) for drop in blocks.ledger] == list(enumerate(matches, 201))


def test_draws_are_exact_across_slices(blocks):
    blocks.build(sample={"x": 123}, repeat={"y": 1.25})
    assert Counter(source for source, _ in blocks.rows()) == {"x": 123, "y": 250}


def test_two_workers_give_the_bytes_of_one(blocks, tmp_path, monkeypatch):
    alone = contents(blocks.build(pack=True, max_length=64, **EVERYTHING).published)
    monkeypatch.setattr("sft_assets.workers.workers.SMALL_WORK", {"bytes": 1 << 30, "tokens": 1 << 30, "rows": 0})
    blocks.recipe |= {"workers": 2, "root": "other"}
    blocks.build()
    assert contents(tmp_path / "other/datasets/d") == alone


def test_a_few_rows_that_repeat_often_are_planned_on_the_workers(text_space, monkeypatch):
    sizes = []
    monkeypatch.setattr(Workers, "executor_for", lambda _, size, unit: sizes.append((size, unit)) or InProcess())
    text_space.source("s", documents(10))
    text_space.build(repeat={"s": 20}, epochs=3)
    assert (600, "rows") in sizes


@pytest.mark.parametrize("damage", [False, True], ids=["as it was left", "with every file damaged"])
def test_a_stopped_plan_goes_on_from_its_finished_tasks(blocks, tmp_path, monkeypatch, damage):
    clean = contents(blocks.build(**EVERYTHING).published)
    blocks.recipe["root"] = "stopped"
    collected, arranged, stop_at = [], [], [3]

    def note_collecting(job, shards, real=dedup.read_candidates):
        collected.append(shards)
        return real(job, shards)

    def note_arranging(task, *arguments, real=arrange.save_block):
        if task.number in stop_at:
            raise KeyboardInterrupt
        arranged.append(task.number)
        return real(task, *arguments)

    monkeypatch.setattr(dedup, "read_candidates", note_collecting)
    monkeypatch.setattr(arrange, "save_block", note_arranging)
    with pytest.raises(KeyboardInterrupt):
        blocks.build()
    slices = len(collected)
    for path in (tmp_path / "stopped").glob("store/*/work/d/*.steps/*/*/*") if damage else ():
        if data := path.read_bytes():
            path.write_bytes(data[:-1] + bytes([data[-1] ^ 1]))
    stop_at.clear()
    blocks.build()
    assert contents(tmp_path / "stopped/datasets/d") == clean
    assert (len(collected), arranged.count(0)) == ((2 * slices, 2) if damage else (slices, 1))
    assert slices > 3
    assert not list((tmp_path / "stopped").glob("store/*/work/d/*.steps"))


def test_what_the_disk_cannot_hold_is_refused_with_its_size(text_space):
    text_space.source("s", documents(1000))
    with pytest.raises(
        UserError, match=r"its 10,000,000 examples .* would take about 13,421,77\d\.\d GB, and the disk of"
    ):
        text_space.build(repeat={"s": 10_000}, max_length=2**28, outputs=["freqsft"])
