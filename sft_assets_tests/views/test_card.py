import datasets
import pytest
from huggingface_hub import DatasetCard
from markdown_it import MarkdownIt

from sft_assets_tests.support.chats import A, U, call, chat, numbered_chats, tool
from sft_assets_tests.views.test_report import Page

PAIRS = [{"prompt": f"Question {number}?", "chosen": "Yes.", "rejected": "No."} for number in range(6)]
VOTES = [{"prompt": f"Question {number}?", "completion": "Yes.", "label": bool(number % 2)} for number in range(6)]
TEXTS = [{"text": f"Document {number}."} for number in range(6)]


@pytest.fixture
def load(space, tmp_path_factory):
    cache = str(tmp_path_factory.mktemp("cache"))
    return lambda: datasets.load_dataset(str(space.published), cache_dir=cache)


@pytest.mark.parametrize(
    ("rows", "keys", "outputs", "column"),
    [
        (numbered_chats(6), {}, ["megatron", "jsonl", "messages", "megatron_bridge", "parquet"], "labels"),
        (TEXTS, {}, ["olmo", "jsonl"], "token_ids"),
        (PAIRS, {}, ["llama_factory", "parquet"], "chosen_ids"),
        (VOTES, {"kind": "unpaired"}, ["llama_factory", "messages"], "completion"),
        (TEXTS, {"kind": "prompts", "prompt": "text"}, ["parquet"], "prompt_ids"),
    ],
)
def test_load_dataset_reads_the_folder_of_every_kind(space, load, rows, keys, outputs, column):
    space.source("s", rows, **keys)
    space.build(outputs=outputs, validation={"rows": 2})
    assert DatasetCard.load(space.published / "README.md").data.pretty_name == "d"
    splits = load()
    assert (splits.num_rows, column in splits["train"].column_names) == ({"train": 4, "validation": 2}, True)


def test_load_dataset_is_not_handed_an_earlier_build_from_its_cache(space, load):
    space.source("s", numbered_chats(3))
    space.build(outputs=["messages"])
    assert load().num_rows == {"train": 3}
    calling = chat(U("Time?"), A("", tool_calls=[call("now", {"zone": "UTC"})]), tools=[tool("now")])
    space.source("s", [*numbered_chats(3), calling])
    space.build()
    assert load()["train"][3]["tools"][0]["function"]["name"] == "now"
    space.source("s", [*numbered_chats(4), calling])
    space.build()
    assert load().num_rows == {"train": 5}


def test_with_no_output_for_it_load_dataset_fails_and_does_not_return_the_rejected_rows(space, load):
    space.allow_rejects()
    space.source("s", [*numbered_chats(2), chat(U("Anyone?"))])
    space.build(outputs=["megatron"])
    with pytest.raises(FileNotFoundError):
        load()


def test_the_card_says_what_was_left_out_and_users_text_stays_text(space):
    name = "a|b ``<img src=x> [c](d)\n# e.jsonl"
    space.allow_rejects()
    space.source("s", [*numbered_chats(2), chat(U("Anyone?"))], file=name)
    card = DatasetCard.load(space.build().published / "README.md").text
    page = Page(MarkdownIt("commonmark").enable("table").render(card))
    assert not page.tags & {"img", "a"}
    assert f"s\n{name.replace(chr(10), chr(92) + 'n')}\nhash " in page.text
    assert "no_answer\n1\n" in page.text
