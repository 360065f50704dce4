"""`llama_factory`, read by `load_from_disk`. `make readers` has LLaMA-Factory's own collators judge it."""

import datasets
import pyarrow as pa
import pytest

from sft_assets.core.errors import Damaged, UserError
from sft_assets.formats.llama_factory import Reader
from sft_assets_tests.support.chats import numbered_chats
from sft_assets_tests.support.workspace import contents

NO_MEDIA = {"images": None, "videos": None, "audios": None}
VOTES = [
    {"prompt": "a a a ", "completion": "b", "label": True},
    {"prompt": "c ", "completion": "d", "label": False},
    {"prompt": "a ", "completion": "e e e", "label": True},
]


def rows(space, split="train"):
    return datasets.load_from_disk(space.published / "llama_factory")[split].to_list()


def sequence(prefix, prompt, answer):
    columns = {"input_ids": prompt + answer, "labels": [-100] * len(prompt) + answer}
    return {prefix + name: own for name, own in (columns | {"attention_mask": [1] * len(prompt + answer)}).items()}


@pytest.fixture
def votes(text_space):
    text_space.source("s", VOTES, kind="unpaired", as_chat=False)
    return text_space.build(outputs={"llama_factory": {"shards": 2}}, max_length=5)


def test_both_splits_hold_what_the_parquet_does(space):
    space.source("s", numbered_chats(20))
    space.build(outputs={"parquet": {}, "llama_factory": {"shards": 3}}, validation={"rows": 4})
    for split in ("train", "validation"):
        parquet = datasets.load_dataset(str(space.published / "parquet"), split=split, cache_dir=space.folder / "cache")
        assert rows(space, split) == [row | NO_MEDIA for row in parquet]


def test_a_pack_is_as_neat_packing_makes_it(text_space):
    text_space.source("s", [{"text": "a b c"}, {"text": "d"}])
    assert rows(text_space.build(outputs=["llama_factory"], pack=True, max_length=7)) == [
        {
            "input_ids": [10, 11, 12, 2, 13, 2, 0, 0],
            "attention_mask": [1, 1, 1, 1, 2, 2, 0, 0],
            "labels": [-100, 11, 12, 2, -100, 2, -100, -100],
            "position_ids": [0, 1, 2, 3, 0, 1, 0, 0],
            **NO_MEDIA,
        }
    ]
    assert text_space.ids() == [[10, 11, 12, 2, 13, 2]]
    assert "`neat_packing: true`" in text_space.manifest["warnings"][0]


def test_each_side_of_a_pair_has_the_prompt(text_space):
    text_space.source("s", [{"prompt": "a b ", "chosen": "c", "rejected": "d e"}], as_chat=False)
    assert rows(text_space.build(outputs=["llama_factory"])) == [
        sequence("chosen_", [10, 11], [12, 2]) | sequence("rejected_", [10, 11], [13, 14, 2]) | NO_MEDIA
    ]


def test_pairs_and_votes_read_back_with_their_parts(text_space):
    text_space.source("pairs", [{"prompt": "a b ", "chosen": "c", "rejected": "d e"}], as_chat=False)
    (pair,) = text_space.build(sources=["pairs"], outputs=["llama_factory"]).open()
    assert [ids.tolist() for ids in (pair.prompt_ids, pair.chosen_ids, pair.rejected_ids)] == [
        [10, 11],
        [12, 2],
        [13, 14, 2],
    ]
    text_space.source("votes", VOTES, kind="unpaired", as_chat=False)
    read = [(vote.completion_ids.tolist(), vote.label) for vote in text_space.build(sources=["votes"]).open()]
    assert read == [([11, 2], True), ([13, 2], False), ([14, 14, 14, 2], True)]


def test_a_votes_kl_answer_is_the_one_before_it_across_shards_and_fits_the_length(votes):
    assert rows(votes) == [
        sequence("", [10, 10, 10], [11, 2]) | sequence("kl_", [10, 10, 10], [14, 14]) | {"kto_tags": True} | NO_MEDIA,
        sequence("", [12], [13, 2]) | sequence("kl_", [12], [11, 2]) | {"kto_tags": False} | NO_MEDIA,
        sequence("", [10], [14, 14, 14, 2]) | sequence("kl_", [10], [13, 2]) | {"kto_tags": True} | NO_MEDIA,
    ]


def test_votes_have_the_same_bytes_in_any_batches(votes, monkeypatch):
    before = rows(votes)
    monkeypatch.setattr("sft_assets.mixing.plan.BATCH_TOKENS", 1)
    assert rows(votes.build(outputs={"llama_factory": {"shards": 1}})) == before
    assert len(contents(votes.published / "llama_factory/train")) == 3


def test_prompts_are_refused(space):
    space.source("s", [{"prompt": "Why?"}], kind="prompts")
    with pytest.raises(UserError, match="llama_factory"):
        space.build(outputs=["llama_factory"])


@pytest.mark.parametrize(
    "change",
    [
        {"attention_mask": [1, 1, 0, 1, 1]},
        {"labels": [-100, -100, -100, 12, 2]},
        {"labels": [-100, 10, -100, 11, 2]},
        sequence("kl_", [10], [11, 2]),
        sequence("kl_", [10], [13]),
        {"kto_tags": None},
    ],
)
def test_the_reader_checks_every_column(votes, change):
    path = votes.published / "llama_factory/train/data-00001.arrow"
    table = pa.ipc.open_stream(path.read_bytes()).read_all()
    with pa.ipc.new_stream(path, table.schema) as stream:
        stream.write(pa.Table.from_pylist([table.to_pylist()[0] | change], table.schema))
    with pytest.raises(Damaged, match="from example 2 to 2"):
        votes.open()[2]


def test_a_changed_byte_is_never_a_crash(votes):
    folder = votes.published / "llama_factory"
    path = folder / "train/data-00001.arrow"
    sound, noticed = path.read_bytes(), 0
    for at in range(0, len(sound), 3):
        path.write_bytes(sound[:at] + bytes([sound[at] ^ 0xC1]) + sound[at + 1 :])
        try:
            Reader(folder, "train", None).read(2, 3)
        except Damaged:
            noticed += 1
    assert noticed > len(sound) // 6
