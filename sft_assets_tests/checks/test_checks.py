"""Each check can fail, fails again on a rerun, and leaves what was published as it was."""

import numpy as np
import pytest

from sft_assets.core.batch import Batch
from sft_assets.core.errors import UserError
from sft_assets.core.ragged import Ragged
from sft_assets.formats import FORMATS
from sft_assets.mixing.plan import Split
from sft_assets.mixing.selecting.choose import Choice
from sft_assets_tests.support.chats import A, U, chat, numbered_chats
from sft_assets_tests.support.workspace import contents


@pytest.fixture
def fails(space, both_entry_points):
    space.source("s", numbered_chats(20))
    before = contents(space.build().published)

    def expect(message, **settings):
        for _ in range(2):
            with pytest.raises(UserError, match=message):
                space.build(**settings)
            assert contents(space.published) == before

    return expect


def test_reject_rate(space, fails):
    space.source("s", [*numbered_chats(18), chat(U("a")), chat(U("b"))])
    fails(
        r"s: reject_rate failed: 2 of 20 rows rejected \(10.0%\); the limit is 5.0%"
        r"(.|\n)*2 no_answer, such as s.jsonl, row 19"
    )
    space.recipe["sources"]["s"]["checks"] = {"max_rejected": 0.1}
    assert len(space.build().ids()) == 18


def test_answers_marked_as_bad_do_not_count_as_unreadable(space):
    space.source("s", [{"prompt": "a", "completion": "b", "label": label} for label in (True, False)])
    assert space.build().rejected == [(2, "marked_bad")]


def test_mask_ratio_of_a_source(space, fails):
    space.source("s", [chat(U("a " * 900), A("b"))])
    fails(r"s: mask_ratio failed: 2 of \d+ tokens trained \(0.002\); the limits are 0.01 to 0.999")


def test_mask_ratio_of_an_output(space, fails):
    space.source("s", [chat(U("a"), A("b " * 900, reasoning="c"))])
    fails(r"d/megatron: mask_ratio failed", train_on=["reasoning"])


def test_no_leakage(space, fails, monkeypatch):
    monkeypatch.setattr(Choice, "holds_out", lambda choice, job, rows: np.arange(len(rows)) == 0)
    space.source("copy", numbered_chats(1))
    fails(
        r"no_leakage failed: 1 of 1 validation rows are also in training. The first is s, s.jsonl, row 1",
        validation=0.1,
    )


@pytest.mark.parametrize("validation", [0.1, {"share": 0.1}], ids=str)
def test_no_leakage_judges_by_rows_and_not_by_tokens(space, monkeypatch, validation):
    monkeypatch.setattr(Choice, "holds_out", lambda choice, job, rows: np.arange(len(rows)) == 2)
    space.source("s", [chat(U("a"), A("b")), chat(U("c"), A("d"), U("e"), A("f"))], split_turns=True)
    with pytest.raises(UserError, match=r"1 of 1 validation rows are also in training. The first is s, s.jsonl, row 2"):
        space.build(validation=validation)


@pytest.mark.parametrize("format", FORMATS)
@pytest.mark.parametrize("part", ["ids", "mask"])
def test_integrity(space, fails, monkeypatch, format, part):
    writer, honest = FORMATS[format].writer, Split.batch

    def wrong(split, start, stop):
        batch = honest(split, start, stop)
        ids, mask = batch.ids.values.copy(), batch.mask.copy()
        {"ids": ids, "mask": mask}[part][batch.ids.offsets[3] + 1] ^= 1
        return Batch(Ragged(ids, batch.ids.offsets), mask)

    def write(self, number, examples, real=writer.write):
        with monkeypatch.context() as patch:
            patch.setattr(Split, "batch", wrong)
            return real(self, number, examples)

    monkeypatch.setattr(writer, "write", write)
    fails(f"d/{format}: integrity failed: train example 3 has .*other {part}", outputs=[format], max_length=64)
