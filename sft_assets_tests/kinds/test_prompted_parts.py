"""Cutting pairs, votes and prompts to `max_length`."""

from types import SimpleNamespace

import pytest

from sft_assets.kinds import KINDS
from sft_assets.kinds.base import Fate
from sft_assets_tests.support.prompted import Encoded

# As bare strings a word is a token: the prompt has 3, and an answer one more for its EOS.
PROMPT = "w4 w5 w6"


def pair(chosen, rejected):
    return {"prompt": PROMPT, "chosen": f" {chosen}", "rejected": f" {rejected}"}


def fitted(toy, kind, rows, max_length, overlong="truncate"):
    shard = Encoded(kind, rows, toy, as_chat=False).shard
    rules = SimpleNamespace(max_length=max_length, overlong=overlong)
    fit = KINDS[kind].fit(shard, rules)
    return fit, KINDS[kind].published_segments(shard.segments, shard.columns, fit.lengths, rules)


@pytest.mark.parametrize(
    ("max_length", "overlong", "fate"),
    [
        (7, "turns", Fate.whole),
        (6, "turns", Fate.too_long),
        (6, "drop", Fate.too_long),
        (5, "truncate", Fate.cut),
        (4, "truncate", Fate.identical_pair),
        (3, "truncate", Fate.too_long),
    ],
)
def test_the_limit_is_on_the_prompt_with_the_longer_answer(toy, max_length, overlong, fate):
    fit, _ = fitted(toy, "preference", [pair("a b c", "a d"), pair("a d", "a b c")], max_length, overlong)
    assert fit.fates.tolist() == [fate, fate]


def test_each_answer_is_cut_by_itself(toy):
    fit, segments = fitted(toy, "preference", [pair("a b c d", "e"), pair("e", "a b c d")], 6)
    assert [ids.tolist() for ids in fit.kept_ids.values()] == [
        [4, 5, 6, 10, 11, 12, 14, 2],
        [4, 5, 6, 14, 2, 10, 11, 12],
    ]
    assert (fit.lengths.tolist(), fit.trained.tolist()) == ([8, 8], [5, 5])
    assert [own["length"].tolist() for own in segments] == [[3, 3, 1, 1], [3, 1, 1, 3]]


def test_votes_that_a_cut_leaves_alike_still_differ_by_their_label(toy):
    rows = [
        {"prompt": PROMPT, "completion": f" a {last}", "label": label}
        for last, label in zip("bcd", (1, 1, 0), strict=True)
    ]
    fit, _ = fitted(toy, "unpaired", rows, 4)
    assert [ids.tolist() for ids in fit.kept_ids.values()] == [[4, 5, 6, 10]] * 3
    first, second, bad = fit.mask_checksums
    assert first == second != bad


def test_a_prompt_is_never_cut(toy):
    fit, _ = fitted(toy, "prompts", [{"prompt": PROMPT}, {"prompt": "a b"}], 2)
    assert fit.fates.tolist() == [Fate.too_long, Fate.whole]
