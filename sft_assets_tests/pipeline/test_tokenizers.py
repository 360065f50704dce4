"""`tokenizers`, and a dataset's `tokenizer`."""

# ruff: noqa: F811

import json
import shutil

import pytest
import yaml
from tokenizers import Tokenizer

from sft_assets import build, open_dataset
from sft_assets.cli.build import run_build, run_clean
from sft_assets.cli.preview import show_preview
from sft_assets.core.errors import UserError
from sft_assets.pipeline import pins
from sft_assets.recipe.load import load_recipe
from sft_assets_tests.support.chats import A, S, U, chat, numbered_chats
from sft_assets_tests.support.s3 import s3  # noqa: F401
from sft_assets_tests.support.tokenizers import CHATML
from sft_assets_tests.support.two_tokenizers import (  # noqa: F401
    FIRST,
    REVERSED,
    add_own_sources,
    ids_of,
    reversed_toy,
    two,
)
from sft_assets_tests.support.workspace import contents


@pytest.fixture
def chats(space):
    """Has a dataset `r` too, whose tokenizer gives other ids and other lengths."""
    template = space.write("wide.jinja", "<wide>Here is a chat.\n" + CHATML).name
    keys = {"chat_template": template, "add_special_tokens": ["<wide>"]}
    space.recipe["tokenizers"] = {"wide": space.recipe["tokenizer"] | keys}
    space.recipe["datasets"]["r"] = space.dataset | {"tokenizer": "wide"}
    return space


def manifest_of(space, dataset):
    return json.loads((space.root / "datasets" / dataset / "manifest.json").read_text())


def sides(space, dataset):
    splits = [open_dataset(space.root / "datasets" / dataset, split=split) for split in ("train", "val")]
    return [sorted((origin.source, origin.row) for one in split for origin in one.origins) for split in splits]


def dry_run(space, capsys, sources=(), datasets=()):
    capsys.readouterr()
    run_build(space.save(), list(sources), list(datasets), dry_run=True)
    return capsys.readouterr().out.splitlines()


def times(folder):
    return {path: path.stat().st_mtime_ns for path in folder.rglob("*") if path.is_file()}


def test_each_dataset_has_the_ids_and_the_files_of_its_own_tokenizer(two):
    two.build()
    assert (ids_of(two, "d"), ids_of(two, "r")) == (FIRST, REVERSED)
    folders = ["tokenizer", "datasets/d/tokenizer", "tokenizers/rev", "datasets/r/tokenizer"]
    assert [Tokenizer.from_file(str(two.root / own / "tokenizer.json")).token_to_id("a") for own in folders] == [
        10,
        10,
        24,
        24,
    ]
    assert "tokenizer" not in two.manifest["settings"]


def test_a_source_is_pinned_once_and_tokenized_only_where_it_is_needed(two, monkeypatch, caplog):
    add_own_sources(two)
    pinned, pin = [], pins.pin
    monkeypatch.setattr(pins, "pin", lambda own, *more, **keys: pinned.append(own.key) or pin(own, *more, **keys))
    with caplog.at_level("INFO", "sft_assets"):
        two.build()
    assert pinned == ["s", "of_d", "of_r", "spare"]
    tokenized = [message.partition(":")[0] for message in caplog.messages if ": tokenizing" in message]
    assert (tokenized, len(two.shards())) == (["s", "of_d", "spare", "rev/tokens[s]", "rev/tokens[of_r]"], 5)


def test_adding_a_tokenizer_rewrites_no_file_of_the_first(two):
    further, dataset = two.recipe.pop("tokenizers"), two.recipe["datasets"].pop("r")
    before = times(two.build().root)
    two.recipe["tokenizers"], two.recipe["datasets"]["r"] = further, dataset
    assert {path.name for path, _ in before.items() - times(two.build().root).items()} <= {"recipes.json", "lock"}


def test_a_tokenizers_name_is_in_no_plan_or_shard(two):
    plan, shards = manifest_of(two.build(), "r")["fingerprints"]["mix"], two.shards()
    two.recipe["tokenizers"] = {"other": two.recipe["tokenizers"]["rev"]}
    two.recipe["datasets"]["r"]["tokenizer"] = "other"
    assert (manifest_of(two.build(), "r")["fingerprints"]["mix"], two.shards()) == (plan, shards)


def test_a_dry_run_says_what_each_tokenizer_would_do(two, capsys):
    add_own_sources(two)
    assert dry_run(two, capsys, datasets=["r"]) == [
        "rev/tokenizer: it is new or has changed",
        "rev/tokens[s]: the tokenizer is new or has changed",
        "rev/tokens[of_r]: the tokenizer is new or has changed",
        "r: mix, megatron, published",
    ]
    assert dry_run(two.build(), capsys) == ["Nothing to do: everything is up to date."]
    two.dataset |= {"tokenizer": "rev", "sources": ["s"]}
    assert dry_run(two, capsys) == ["d: mix, megatron, published (its tokenizer changed)"]
    assert two.build().ids() == REVERSED
    two.source("of_r", [{"text": "a"}])
    assert dry_run(two, capsys, sources=["of_*"]) == ["rev/tokens[of_r]: edited: of_r.jsonl"]


@pytest.mark.parametrize(
    "settings",
    [
        {"validation": {"share": 0.3}, "repeat": {"a": 0.5}},
        {"validation": {"rows": 12, "by": "prompt"}, "sample": {"b": 9}, "dedup": "near", "pack": True},
    ],
    ids=["share", "rows"],
)
def test_datasets_that_differ_only_in_tokenizer_hold_the_same_rows_on_the_same_sides(chats, caplog, settings):
    chats.source("a", numbered_chats(40))
    chats.source("b", numbered_chats(20, "more") + numbered_chats(10))
    chats.recipe["datasets"]["r"] |= settings
    chats.build(**settings)
    assert sides(chats, "d") == sides(chats, "r")
    assert chats.manifest["splits"]["train"]["tokens"] != manifest_of(chats, "r")["splits"]["train"]["tokens"]
    assert not caplog.messages


def test_a_bare_share_splits_them_differently_and_is_warned_of(chats, caplog):
    chats.source("a", numbered_chats(40))
    chats.recipe["datasets"]["r"]["validation"] = 0.3
    chats.build(validation={"share": 0.3})
    assert sides(chats, "d") != sides(chats, "r")
    assert caplog.messages == [
        "datasets.r.validation: a bare number draws by tokens, so it holds out other rows than `d`, which has another "
        "tokenizer. Give both `validation: {share: 0.3}`."
    ]


def test_rows_are_curated_once_for_both_unless_those_drops_are_damaged(chats):
    chats.source("a", numbered_chats(3) * 2)
    chats.recipe["datasets"]["r"]["dedup"] = "near"
    assert len(list(chats.build(dedup="near").root.glob("store/*/shards/*/scan-*.arrow"))) == 1
    assert manifest_of(chats, "r")["sources"]["a"]["rejected"] == {"near_duplicate": 3}

    (drops,) = chats.root.glob("store/*/work/d/*/drops.arrow")
    drops.write_bytes(bytes(drops.stat().st_size))
    shutil.rmtree(chats.store.root.work("r"))
    del chats.recipe["datasets"]["d"]
    assert manifest_of(chats.build(), "r")["sources"]["a"]["rejected"] == {"near_duplicate": 3}


@pytest.mark.usefixtures("both_entry_points")
def test_a_source_that_fails_under_one_tokenizer_holds_up_only_the_datasets_with_both(chats):
    strict = "{% if messages[0].role == 'system' %}{{ raise_exception('no system') }}{% endif %}" + CHATML
    chats.recipe["tokenizers"]["wide"]["chat_template"] = chats.write("strict.jinja", strict).name
    chats.source("s", [chat(S("Be brief."), U("Hi"), A("Hello"))])
    chats.source("plain", numbered_chats(2))
    chats.recipe["datasets"]["plain"] = {"sources": "plain", "outputs": "jsonl", "tokenizer": "wide"}
    with pytest.raises(UserError, match=r"^wide/tokens\[s\]: reject_rate failed: 1 of 1"):
        chats.build()
    with pytest.raises(UserError, match=r"^wide/tokens\[s\]: reject_rate would fail: 1 of 1"):
        show_preview(chats.save(), ["s"], 0)
    assert sorted(path.name for path in chats.published.parent.iterdir()) == ["d", "plain"]


def test_a_tokenizer_that_does_not_load_stops_no_other(two):
    two.recipe["tokenizer"]["eos_token"] = "<none>"
    with pytest.raises(UserError, match=r"^tokenizer\.eos_token: "):
        two.build()
    assert (two.published.exists(), ids_of(two, "r")) == (False, REVERSED)


@pytest.mark.parametrize(
    ("keys", "complaint"),
    [
        ({"name": "./nowhere"}, r"^tokenizers\.rev\.name: there is no folder"),
        ({"chat_template": "lost.jinja"}, r"^tokenizers\.rev\.chat_template: "),
        ({"name": "./out/tokenizers/rev"}, r"^tokenizers\.rev\.name is inside .*, which a build replaces"),
        ({}, r"^rev/tokens\[c\]: .* has no chat template. Set `tokenizers\.rev\.chat_template` to"),
    ],
)
def test_an_error_names_the_keys_of_its_own_tokenizer(two, keys, complaint):
    two.source("c", numbered_chats(1))
    two.recipe["datasets"]["r"]["sources"] = ["c"]
    two.recipe["tokenizers"]["rev"] |= keys
    with pytest.raises(UserError, match=complaint):
        two.build()


def test_a_warning_names_the_key_that_settles_it(chats):
    chats.source("s", numbered_chats(2))
    (warning,) = manifest_of(chats.build(), "r")["warning_details"]
    assert warning["key"] == "tokenizers.wide.eos_token"
    assert 'Set `tokenizers.wide.eos_token: "<|im_end|>"`' in warning["message"]
    (previewed,) = show_preview(chats.save(), [], 0)["sources"]["wide/tokens[s]"]["warnings"]
    assert "Set `tokenizers.wide.eos_token: " in previewed
    chats.recipe["tokenizers"]["wide"]["eos_token"] = "<|im_end|>"
    assert (manifest_of(chats.build(), "r")["warnings"], len(chats.warnings)) == ([], 1)


@pytest.mark.parametrize(
    ("names", "complaint"),
    [
        (["revs"], "datasets.r.tokenizer: there is no `rev` under `tokenizers`. Did you mean `revs`?"),
        ([], "datasets.r.tokenizer: there is no `rev` under `tokenizers`. Add it there."),
        (["rev", "Rev"], "tokenizers: `Rev` and `rev` differ too little"),
        (["rev", "../x"], "`../x` can't be a name"),
    ],
)
def test_a_wrong_name_is_refused_when_the_recipe_loads(two, names, complaint):
    two.recipe["tokenizers"] = {name: {"name": "some/model"} for name in names}
    with pytest.raises(UserError) as error:
        load_recipe(two.save())
    assert complaint in str(error.value)


def test_a_tokenizer_that_no_dataset_has_is_told_and_not_loaded(two, caplog):
    two.recipe["tokenizer"] = two.recipe["tokenizers"]["idle"] = {"name": "./nowhere"}
    assert two.build(tokenizer="rev").ids() == REVERSED
    assert caplog.messages == [
        "tokenizer: no dataset has it, since each names one of `tokenizers`.",
        "tokenizers.idle: no dataset has it, so it is not loaded. Give a dataset `tokenizer: idle`.",
    ]


def test_token_ids_under_two_tokenizers_are_warned_of(two, caplog):
    two.source("s", [{"input_ids": [10, 11]}], column="input_ids")
    two.build()
    (message,) = caplog.messages
    assert message.startswith(
        "s: its rows are token ids, and are taken as they are by `tokenizer` and `tokenizers.rev`"
    )


def test_damage_to_a_further_tokenizer_is_never_published(two, caplog):
    path = two.build().root / "tokenizers/rev/tokenizer.json"
    sound = path.read_text()
    path.write_text(sound.replace('"a":24', '"a":19'))
    two.source("s", [{"text": "b a"}])
    assert (ids_of(two.build(), "r"), path.read_text()) == ([[23, 24, 2]], sound)
    assert caplog.messages == [f"{path} was damaged on disk, and is made again."]


def test_a_source_that_covers_the_root_skips_the_frozen_tokenizers(two):
    two.recipe["sources"]["s"]["path"] = "**/*.json*"
    assert ids_of(two.build().build(), "r") == REVERSED


def test_clean_keeps_each_tokenizers_files_until_no_recipe_has_it(two):
    other = two.write("other.yaml", yaml.safe_dump({**two.recipe, "datasets": {"e": two.dataset}, "tokenizers": {}}))
    two.build()
    build(other)
    before = contents(two.root)
    for recipe in (two.save(), other):
        run_clean(recipe, dry_run=False)
        assert contents(two.root) == before
    del two.recipe["tokenizers"], two.recipe["datasets"]["r"]
    two.save()
    run_clean(other, dry_run=False)
    left = [len(list(two.root.glob(pattern))) for pattern in ("tokenizers/*", "store/*/tokens/*", "store/*/shards/*")]
    assert (left, ids_of(two, "r")) == ([0, 1, 1], REVERSED)


def test_two_recipes_may_give_one_name_to_different_tokenizers(two):
    keys = {"tokenizers": {"rev": two.recipe["tokenizer"]}, "datasets": {"e": two.recipe["datasets"]["r"]}}
    other = two.write("other.yaml", yaml.safe_dump(two.recipe | keys))
    for recipe in (two.save(), other, two.save()):
        build(recipe)
    assert (ids_of(two, "r"), ids_of(two, "e"), len(two.shards())) == (REVERSED, FIRST, 2)


def test_a_remote_root_has_each_tokenizer_in_its_place_and_the_shards_of_both(two, s3):
    system, bucket = s3
    two.recipe["root"] = f"s3://{bucket}/run"
    run_clean(two.build().save(), dry_run=False)
    folders = ["tokenizer", "tokenizers/rev", "datasets/r/tokenizer"]
    frozen = [json.loads(system.cat_file(f"{bucket}/run/{folder}/tokenizer.json")) for folder in folders]
    assert [own["model"]["vocab"]["a"] for own in frozen] == [10, 24, 24]
    assert len(system.glob(f"{bucket}/run/store/*/shards/*/*.arrow")) == 2
