"""Many small files, whose shards share bundles."""

import gzip
import json
import random
import shutil

import pytest

from sft_assets.cli.build import run_build
from sft_assets.core.errors import UserError
from sft_assets.pipeline.clean import clean
from sft_assets.shards.unit_encoder import UnitEncoder
from sft_assets.stages import unit_task
from sft_assets_tests.support.chats import A, U, chat, numbered_chats
from sft_assets_tests.support.damage import damage
from sft_assets_tests.support.s3 import s3  # noqa: F401
from sft_assets_tests.support.workspace import contents, lines, parquet

FILES = 20
ROWS_OF_KIND = {
    "text": lambda name: [{"text": f"{name} one", "n": 1}, {"text": ""}, {"text": f"{name} <|im_end|>", "n": 2}],
    "chat": lambda name: [*numbered_chats(3, name), chat(U("No answer?")), chat(U(name, mood="odd"), A("Yes."))],
    "preference": lambda name: [
        {"prompt": name, "chosen": "Yes.", "rejected": rejected, "n": 3} for rejected in ("No.", "Yes.", "Never.")
    ],
}


def write(space, numbers, word="file"):
    for number in numbers:
        space.write(f"data/{number:03d}.jsonl", [{"text": f"{word} {number}, row {row}"} for row in (1, 2)])


def texts_of(numbers, word="file"):
    return [f"{word} {number}, row {row}" for number in numbers for row in (1, 2)]


def bundles(space):
    return sorted(space.root.glob("store/*/shards/bundle-*"))


@pytest.fixture
def many(space):
    write(space, range(FILES))
    space.recipe["sources"]["s"] = {"path": "data"}
    space.dataset["eos"] = False
    return space


@pytest.fixture
def tokenized(monkeypatch):
    """Yields how many units were encoded in each go."""
    counts, encode = [], UnitEncoder.encode_together

    def counting(self, inputs, checks):
        counts.append(len(inputs))
        return encode(self, inputs, checks)

    monkeypatch.setattr(UnitEncoder, "encode_together", counting)
    return counts


@pytest.mark.parametrize("kind", ROWS_OF_KIND)
def test_the_published_bytes_are_those_of_files_stored_one_by_one(space, monkeypatch, kind):
    monkeypatch.setattr("sft_assets.sources.units.BATCH_ROWS", 4)
    for number in range(FILES):
        rows = ROWS_OF_KIND[kind](f"file {number % 17}")[: number + 1]
        space.write(f"data/{number:03d}.jsonl", lines(rows) + "\n{not JSON\n" * (number % 3 == 1))
    space.write("data/005b.jsonl", "junk\n".join(["", "{}\n"]))
    space.write("data/006b.jsonl.gz", gzip.compress(lines(ROWS_OF_KIND[kind]("packed")).encode()))
    space.write("data/007b.json", json.dumps(ROWS_OF_KIND[kind]("array")))
    space.write("data/008b.parquet", parquet(ROWS_OF_KIND[kind]("columns")[:1]))
    space.recipe["sources"]["s"] = {"path": "data", **({} if kind == "chat" else {"keep_columns": ["n"]})}
    space.allow_rejects()
    space.build(outputs=["parquet", "messages"], shuffle=True, dedup="near", validation={"share": 0.2})
    bundled = contents(space.published)
    assert len(bundles(space)) == 1

    shutil.rmtree(space.root)
    monkeypatch.setattr(unit_task, "_FEWEST_IN_A_BUNDLE", 1000)
    assert contents(space.build().published) == bundled
    assert not bundles(space)


def test_a_changed_file_costs_only_itself_and_a_moved_one_nothing(many, tokenized):
    assert (many.build().texts(), len(many.shards())) == (texts_of(range(FILES)), 1)
    write(many, [7], "new")
    (many.folder / "data/000.jsonl").rename(many.folder / "data/999.jsonl")
    expected = texts_of(range(1, 7)) + texts_of([7], "new") + texts_of([*range(8, FILES), 0])
    assert (many.build().texts(), tokenized) == (expected, [FILES, 1])
    assert many.open()[-1].origins[0].file == "999.jsonl"


def test_files_that_were_stored_one_by_one_are_reused(many, tokenized, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(unit_task, "_FEWEST_IN_A_BUNDLE", 1000)
        many.build()
    write(many, range(FILES, FILES + 9))
    assert (many.build().texts(), tokenized[FILES:]) == (texts_of(range(FILES + 9)), [9])


def test_a_packed_file_is_small_only_if_what_it_holds_is(many, tokenized):
    text = " ".join(map(str, range(100))) * 1000
    many.write("data/005b.jsonl.gz", gzip.compress(lines([{"text": text}]).encode()))
    assert (many.build().texts()[12], tokenized) == (text, [FILES, 1])


def test_an_error_names_its_own_file_and_row_and_the_other_files_are_kept(many, tokenized):
    many.write("hooks.py", "def check(row):\n    assert 'bad' not in row['text']\n    return row\n")
    many.recipe["sources"]["s"]["transform"] = "hooks.py:check"
    many.write("data/0.jsonl", [{"text": "first"}] * 200)  # more than pinning looks at
    many.write("data/013.jsonl", [{"text": "good"}, {"text": "bad"}])
    with pytest.raises(UserError, match=r"013\.jsonl, row 2"):
        many.build()
    write(many, [13])
    tokenized.clear()
    assert (many.build().texts(), tokenized) == (["first"] * 200 + texts_of(range(FILES)), [1])


@pytest.mark.parametrize(("name", "how"), [("000000.arrow", "flip"), ("units.json", "delete")])
def test_a_damaged_bundle_comes_back_in_another_shape_and_the_plan_follows(many, name, how):
    many.build()
    (many.folder / "data/003.jsonl").unlink()
    (old,) = bundles(many.build())
    damage(old / name, how, random.Random(0))
    run_build(many.save(), [], [], dry_run=False, repair=True)
    clean(many.selection(), many.store)
    assert len(bundles(many)) == 1
    assert bundles(many) != [old]
    assert many.build(outputs=["jsonl"]).texts() == texts_of(number for number in range(FILES) if number != 3)


def test_clean_keeps_a_bundle_while_one_of_its_files_is_used(many, tokenized):
    (old,) = bundles(many.build())
    write(many, range(1, FILES), "new")
    clean(many.build().selection(), many.store)
    assert (old in bundles(many), len(bundles(many))) == (True, 2)
    write(many, [0], "new")
    clean(many.build().selection(), many.store)
    assert (old in bundles(many), len(bundles(many))) == (False, 1)
    assert (many.build(shuffle=False, max_length=99).texts(), tokenized) == (texts_of(range(FILES), "new"), [20, 19, 1])


def test_a_new_machine_takes_bundles_from_the_mirror_and_clean_removes_them_there(many, tokenized, s3):  # noqa: F811
    system, bucket = s3
    many.recipe["root"] = f"s3://{bucket}/run"
    many.build()
    shutil.rmtree(many.folder / "work")
    write(many, [0], "new")
    many.build()
    assert tokenized == [FILES, 1]

    def cleaned():
        clean(many.selection(), type(many.store).at(many.recipe["root"]))
        return system.glob(f"{bucket}/run/store/*/shards/bundle-*/*.arrow")

    (old,) = cleaned()
    write(many, range(FILES), "newer")
    many.build()
    (new,) = cleaned()
    assert new != old
