"""A recipe whose dataset `d` has the toy tokenizer, and whose dataset `r` has one with a to e as 24 to 20."""

import pytest
from tokenizers import Tokenizer, models, pre_tokenizers

from sft_assets import open_dataset
from sft_assets_tests.support.tokenizers import save

FIRST, REVERSED = [[10, 11, 2]], [[24, 23, 2]]


@pytest.fixture(scope="session")
def reversed_toy(tmp_path_factory):
    words = ["<pad>", "<s>", "</s>", "<unk>", *(f"w{id}" for id in range(4, 20)), *"edcba"]
    tokenizer = Tokenizer(models.WordLevel({word: id for id, word in enumerate(words)}, unk_token="<unk>"))
    tokenizer.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
    tokenizer.add_special_tokens(words[:4])
    return save(tmp_path_factory.mktemp("reversed"), tokenizer, pad_token="<pad>", bos_token="<s>", eos_token="</s>")


@pytest.fixture
def two(text_space, reversed_toy):
    text_space.source("s", [{"text": "a b"}])
    text_space.recipe["tokenizers"] = {"rev": {"name": str(reversed_toy)}}
    text_space.dataset["sources"] = ["s"]
    text_space.recipe["datasets"]["r"] = text_space.dataset | {"tokenizer": "rev"}
    return text_space


def add_own_sources(two):
    """Adds a source for each dataset alone, and one for neither."""
    for key, text in {"of_d": "c", "of_r": "d", "spare": "e"}.items():
        two.source(key, [{"text": text}])
    two.dataset["sources"] = ["s", "of_d"]
    two.recipe["datasets"]["r"]["sources"] = ["s", "of_r"]


def ids_of(space, dataset):
    return [example.input_ids.tolist() for example in open_dataset(space.root / "datasets" / dataset)]
