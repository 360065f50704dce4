"""Near-duplicates from signatures, judged by the Jaccard similarity of Python's sets."""

import random
from itertools import combinations

import numpy as np
import pytest

from sft_assets.curation.near_dedup import find, links
from sft_assets.curation.near_dedup.find import find_near_duplicates
from sft_assets.curation.near_dedup.lsh import Buckets, band_width
from sft_assets.curation.near_dedup.signatures import BATCH_ROWS, Signatures, similarities
from sft_assets.curation.scans import ScannedUnit, UnitSignatures, save_scan
from sft_assets.curation.unit_list import UnitList
from sft_assets.curation.words import words_of
from sft_assets.stages.curating.curate_keys import SCAN_VERSION
from sft_assets.workers.executor import InProcess


def shingles(text):
    words = text.split()
    return {tuple(words[start : start + 5]) for start in range(max(len(words) - 4, 1))}


def jaccard(text, other):
    return len(shingles(text) & shingles(other)) / len(shingles(text) | shingles(other))


def prose(rng, count):
    return " ".join(f"w{rng.randrange(10**6)}" for _ in range(count))


def edited(rng, text, count):
    words = text.split()
    for position in rng.sample(range(len(words)), count):
        words[position] = prose(rng, 1)
    return " ".join(words)


def scores(texts, others):
    return similarities(*(Signatures.of(words_of(own)).samples for own in (texts, others))).tolist()


@pytest.fixture
def dropped(tmp_path):
    """Returns a function from texts to each dropped one's match and score."""

    def drops_of(texts, unit_rows=BATCH_ROWS, threshold=0.8):
        units = []
        for start in range(0, len(texts), unit_rows):
            own, path = texts[start : start + unit_rows], tmp_path / f"{start}.arrow"
            save_scan(path, UnitSignatures(np.arange(len(own)), Signatures.of(words_of(own))).to_arrow(), len(own))
            units.append(ScannedUnit("s:f", start, len(own), str(path)))
        listed = UnitList.save(units, tmp_path)
        find_near_duplicates(listed, threshold, InProcess(), lambda rows: None)
        found = np.concatenate([listed.near_duplicates(number) for number in range(len(units))])
        return {row: (match, score) for row, match, score in found.tolist()}

    return drops_of


def test_the_score_of_rows_that_are_sampled_whole_is_their_jaccard_similarity():
    rng = random.Random(0)
    texts = [prose(rng, count) for count in [1, 2, 4, 5, 6, 20, 60, 259] * 8] + ["a b " * 500]
    others = [edited(rng, text, rng.randrange(2)) for text in texts]
    assert scores(texts, others) == [jaccard(*pair) for pair in zip(texts, others, strict=True)]


def test_the_score_of_long_rows_is_close_to_it_whatever_their_lengths():
    rng = random.Random(0)
    texts = [prose(rng, 1500) for _ in range(30)]
    others = [" ".join(edited(rng, text, 20).split()[: rng.choice([200, 1200, 1500])]) for text in texts]
    errors = np.subtract(scores(texts, others), [jaccard(*pair) for pair in zip(texts, others, strict=True)])
    assert abs(errors).max() < 0.08
    assert abs(errors.mean()) < 0.015


def test_signatures_are_those_that_this_version_has_stored():
    signatures = Signatures.of(words_of(["The quick brown fox jumps over", "茶"]))
    assert (SCAN_VERSION, signatures.digests.tolist(), signatures.minhashes[:, 0].tolist()) == (
        2,
        [9070829036706784499, 1589897870420417387],
        [40158, 37671],
    )


def test_very_short_rows_match_only_the_same_words_in_the_same_order(dropped):
    texts = ["yes", "no", "yes no", "no yes", "Yes!", "yes yes", "a b c d", "a b c d e", "NO, yes"]
    assert dropped(texts, unit_rows=3) == {4: (0, 1.0), 8: (3, 1.0)}


@pytest.mark.parametrize("unit_rows", [BATCH_ROWS, 70])
@pytest.mark.parametrize("threshold", [0.5, 0.8, 0.9])
def test_like_rows_are_dropped_for_an_earlier_one_that_is_kept(dropped, unit_rows, threshold, monkeypatch):
    monkeypatch.setattr(find, "PARTITION_MEMBERS", 2000)
    rng = random.Random(1)
    originals = [prose(rng, 150) for _ in range(100)]
    family = rng.choices(range(100), k=500)
    texts = [edited(rng, originals[number], rng.randrange(6)) for number in family]
    found = dropped(texts, unit_rows, threshold)
    for row, (match, score) in found.items():
        assert match < row
        assert match not in found
        assert score == jaccard(texts[row], texts[match]) >= threshold
    kept = [row for row in range(len(texts)) if row not in found]
    left = [jaccard(texts[one], texts[other]) for one, other in combinations(kept, 2) if family[one] == family[other]]
    assert max(left, default=0) < threshold + 0.06


@pytest.mark.parametrize("unit_rows", [BATCH_ROWS, 7])
def test_a_chain_of_small_edits_does_not_merge_its_ends(dropped, unit_rows, monkeypatch):
    monkeypatch.setattr(links, "_LINKS_A_ROUND", 16)
    words = prose(random.Random(0), 1000).split()
    # Each has 100 shingles, and shares 93 with the next and 86 with the one after.
    texts = [" ".join(words[start : start + 104]) for start in range(0, 700, 7)]
    found = dropped(texts, unit_rows)
    assert len(found) >= 48
    assert found == {row: (row - 1, 93 / 107) for row in found if row - 1 not in found}


def test_every_copy_of_a_dropped_row_names_that_rows_match(dropped):
    words = prose(random.Random(0), 111).split()
    texts = [" ".join(words[:104])] + [" ".join(words[7:])] * 50
    assert dropped(texts, unit_rows=8) == dict.fromkeys(range(1, 51), (0, 93 / 107))


@pytest.mark.parametrize(("own_words", "kept"), [(0, 1), (1, 1), (12, 2000)], ids=["copies", "like", "unlike"])
def test_rows_of_one_boilerplate_cost_a_few_comparisons_each(dropped, own_words, kept, monkeypatch):
    rng = random.Random(0)
    boilerplate = prose(rng, 60)
    counts = []
    monkeypatch.setattr(
        find, "find_links", lambda pairs, *more: counts.append(len(pairs)) or links.find_links(pairs, *more)
    )
    found = dropped([f"{boilerplate} {prose(rng, own_words)}" for _ in range(2000)], unit_rows=500)
    assert 2000 - len(found) == kept
    assert sum(counts) < 2000 * 30


def test_a_bucket_pairs_each_member_with_its_first_two_and_the_three_before():
    later, earlier = Buckets.of(np.array([7, 9, 7, 7, 7, 7, 7, 7, 5], np.uint64)).pairs()
    assert sorted(earlier[later == 7].tolist()) == [0, 2, 4, 5, 6]
    assert sorted(earlier[later == 3].tolist()) == [0, 2]
    assert {*later.tolist(), *earlier.tolist()} == {0, 2, 3, 4, 5, 6, 7}


def test_a_lower_threshold_has_narrower_bands():
    assert [band_width(threshold) for threshold in (0.5, 0.8, 0.9, 1)] == [2, 6, 9, 64]
