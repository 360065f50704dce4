"""An engine that is wrong only of one word, so that the audit misses it in one file and catches it in another."""

import json
import random
import shutil

import pytest
from tokenizers import Tokenizer

from sft_assets import open_dataset
from sft_assets.cli.preview import show_preview
from sft_assets.core.ragged import Ragged
from sft_assets.core.utf8_texts import Utf8Texts
from sft_assets.pipeline.clean import clean
from sft_assets.stages.unit_task import _text_encoder
from sft_assets.tokenizer import engines
from sft_assets.tokenizer.text_encoder import TextEncoder
from sft_assets_tests.support.damage import DAMAGES, damage
from sft_assets_tests.support.s3 import s3  # noqa: F401
from sft_assets_tests.support.tokenizers import frozen

MISSED = [f"plain row {number}" for number in range(300)] + ["one teapot"]
CAUGHT = ["a teapot", "the teapot"]


@pytest.fixture
def sly(monkeypatch):
    """Makes the sly engine the only one, and yields the texts that it is given."""
    given = []

    def load(definition):
        honest = engines.fastokens(definition)

        def encode(texts):
            given.extend(texts)
            ids = honest(texts)
            return Ragged.from_rows([own + ("teapot" in text) for text, own in zip(texts, ids, strict=True)], "u4")

        return encode

    monkeypatch.setattr("sft_assets.tokenizer.text_encoder.ENGINES", {"sly": load})
    _text_encoder.cache_clear()
    yield given
    _text_encoder.cache_clear()


@pytest.fixture
def right(bpe):
    reference = Tokenizer.from_file(str(bpe / "tokenizer.json"))
    return lambda texts: [reference.encode(text).ids for text in texts]


def add(space, key, texts, file=None):
    space.source(key, [{"text": text} for text in texts], file)
    space.dataset["eos"] = False


def test_a_file_that_passed_in_the_same_build_is_redone(space, sly, right):
    add(space, "s", MISSED, "data/a.jsonl")
    add(space, "s", CAUGHT, "data/b.jsonl")
    space.recipe["sources"]["s"]["path"] = "data"
    assert space.build().ids() == right(MISSED + CAUGHT)
    assert sly.index("one teapot") < sly.index("a teapot")
    assert space.warnings == [("distrusted_engine", "sly")]


@pytest.mark.parametrize("wrong_file", [0, 17, 39])
def test_each_of_many_small_files_is_audited_though_they_are_encoded_as_one(space, sly, right, wrong_file):
    files = [[f"row {row} of {number}" for row in range(1 + number % 3 * 20)] for number in range(40)]
    files[wrong_file] = CAUGHT[:1]
    for number, texts in enumerate(files):
        add(space, "s", texts, f"data/{number:02d}.jsonl")
    space.recipe["sources"]["s"]["path"] = "data"
    assert space.build().ids() == right([text for texts in files for text in texts])
    assert space.warnings == [("distrusted_engine", "sly")]


def test_the_sample_of_a_full_batch_is_not_a_run_of_neighbours(bpe, monkeypatch):
    encoder, audited = TextEncoder(frozen(bpe)), []
    encode_all = encoder.reference.encode_all
    monkeypatch.setattr(encoder.reference, "encode_all", lambda texts: audited.extend(texts) or encode_all(texts))
    monkeypatch.setattr("sft_assets.tokenizer.text_encoder.AUDIT_SHARE", 0.004)
    encoder.encode([f"{number:04d}" for number in range(2048)])
    assert {int(text) // 512 for text in audited} == {0, 1, 2, 3}


def test_an_engine_that_is_wrong_only_of_utf8_fails_the_probe(bpe, monkeypatch):
    def load(definition):
        honest = engines.fastokens(definition)
        return lambda texts: honest([text.strip() for text in texts] if isinstance(texts, Utf8Texts) else texts)

    monkeypatch.setattr("sft_assets.tokenizer.text_encoder.ENGINES", {"two-faced": load, "honest": engines.fastokens})
    assert TextEncoder(frozen(bpe)).engine_name == "honest"


def test_what_earlier_builds_published_is_made_again(space, sly, right, both_entry_points):
    add(space, "a", MISSED)
    assert space.build().ids() != right(MISSED)
    assert space.warnings == []
    wrong_build = space.manifest["fingerprints"]["dataset"]

    add(space, "b", CAUGHT)
    space.dataset["sources"] = ["a"]
    space.recipe["datasets"]["both"] = space.dataset | {"sources": ["a", "b"]}
    assert space.build().ids() == right(MISSED)
    assert [one.input_ids.tolist() for one in open_dataset(space.root / "datasets/both")] == right(MISSED + CAUGHT)
    assert space.manifest["fingerprints"]["dataset"] != wrong_build
    assert space.warnings == [("distrusted_engine", "sly")]
    (warning,) = json.loads((space.root / "datasets/both/manifest.json").read_text())["warnings"]
    assert warning.startswith("a and 1 more source: the engine `sly` failed an audit")
    assert not space.pending()


def test_the_engine_is_never_used_again_and_clean_keeps_what_replaced_its_work(space, sly, right):
    add(space, "b", CAUGHT)
    space.build()
    clean(space.selection(), space.store)
    assert not space.pending()

    del space.recipe["sources"]["b"]
    add(space, "a", MISSED)
    _text_encoder.cache_clear()  # as in a new process
    sly.clear()
    assert (space.build().ids(), sly) == (right(MISSED), [])


@pytest.mark.parametrize("how", DAMAGES)
def test_damage_to_the_record_does_not_bring_back_what_the_engine_wrote(space, sly, right, how):
    add(space, "a", MISSED)
    space.build()
    add(space, "b", CAUGHT)
    del space.build().recipe["sources"]["b"]
    (record,) = space.root.glob("store/*/distrusted/*")
    damage(record, how, random.Random(0))
    assert (space.build().ids(), space.warnings) == (right(MISSED), [("distrusted_engine", "sly")])
    assert record.exists()


def test_preview_shows_the_reference_s_ids_when_it_catches_the_engine(space, sly, capsys):
    add(space, "b", CAUGHT)
    show_preview(space.save(), [], 2)
    assert "the teapot" in capsys.readouterr().out


def test_a_source_that_the_build_left_out_is_out_of_date(space, sly):
    add(space, "a", MISSED)
    first_recipe = dict(space.build().recipe["sources"])
    space.recipe["sources"] = {}
    add(space, "b", CAUGHT)
    space.build().recipe["sources"] = first_recipe
    assert space.pending().sources == {"a": "sly failed an audit with this tokenizer"}


def test_the_engine_is_still_used_for_another_tokenizer(space, sly):
    add(space, "b", CAUGHT)
    space.build().recipe["tokenizer"]["add_special_tokens"] = ["<new>"]
    add(space, "b", ["no kettle"])
    assert (space.build().warnings, "no kettle" in sly) == ([], True)


def test_a_catch_under_a_further_tokenizer_redoes_the_firsts_work_with_that_vocabulary(space, sly, right):
    add(space, "a", MISSED)
    add(space, "b", CAUGHT)
    space.recipe["tokenizers"] = {"same": {"name": space.recipe["tokenizer"]["name"]}}
    space.recipe["datasets"]["other"] = space.dataset | {"sources": "b", "tokenizer": "same"}
    assert space.build(sources="a").ids() == right(MISSED)
    assert "one teapot" in sly


def test_other_machines_learn_of_it_from_the_mirror(space, sly, right, s3, monkeypatch):  # noqa: F811
    system, bucket = s3
    space.recipe["root"] = f"s3://{bucket}/run"

    def build_on(machine):
        monkeypatch.setenv("SFT_ASSETS_WORK_DIR", str(space.folder / machine))
        space.build()
        shutil.rmtree(space.folder / "copy", ignore_errors=True)
        system.get(f"{bucket}/run/datasets/d", str(space.folder / "copy"), recursive=True)
        return [one.input_ids.tolist() for one in open_dataset(space.folder / "copy")]

    add(space, "a", MISSED)
    assert build_on("first") != right(MISSED)
    only_a, space.recipe["sources"] = space.recipe["sources"], {}
    add(space, "b", CAUGHT)
    assert build_on("second") == right(CAUGHT)
    space.recipe["sources"] = only_a
    assert build_on("third") == right(MISSED)  # the mirror had the wrong shards
    assert build_on("first") == right(MISSED)  # and so had its own disk


class Interrupted(BaseException):
    pass


def encoder_that_raises(error, bpe, monkeypatch):
    def load(definition):
        honest = engines.fastokens(definition)

        def encode(texts):
            if "teapot" in texts:
                raise error
            return honest(texts)

        return encode

    monkeypatch.setattr("sft_assets.tokenizer.text_encoder.ENGINES", {"brittle": load})
    return TextEncoder(frozen(bpe))


@pytest.mark.parametrize("error", [ValueError(), type("PanicException", (BaseException,), {})()], ids=repr)
def test_an_engine_that_raises_loses_only_that_batch(bpe, right, monkeypatch, error):
    encoder = encoder_that_raises(error, bpe, monkeypatch)
    assert [encoder.encode(["teapot"])[0].tolist()] == right(["teapot"])
    assert (encoder.engine_name, encoder.mismatch) == ("brittle", None)


def test_an_interruption_is_not_held_against_the_engine(bpe, monkeypatch):
    encoder = encoder_that_raises(Interrupted(), bpe, monkeypatch)
    with pytest.raises(Interrupted):
        encoder.encode(["teapot"])
    assert encoder.mismatch is None
