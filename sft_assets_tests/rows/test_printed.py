"""Lists in a CSV's cells, as pandas and `datasets` write them."""

import datasets
import numpy as np
import pandas as pd
import pytest

from sft_assets.rows.printed import parse_printed
from sft_assets_tests.support.chats import A, T, U, call, chat, tool

pytestmark = pytest.mark.usefixtures("chatml_eos")

AWKWARD = ["it's", 'say "a" "b"', "] [", "} {'", "array(1, dtype=object)", "a\\", "", "two\nlines " * 9]
PAIR = {"prompt": "Tea?", "chosen": [U("Tea?"), A("It's here.")], "rejected": [U("Tea?"), A("No.")]}
CALLING = chat(U("Tea?"), A("", tool_calls=[call("brew", '{"cups": 1}')]), T("ok"), A("Here."), tools=[tool("brew")])


def test_what_numpy_prints_is_read_back():
    texts = np.array(AWKWARD, object)
    assert parse_printed(str(texts)) == parse_printed(str(AWKWARD)) == AWKWARD
    assert parse_printed(str(np.array([{"a": texts}, {"a": texts[:0]}]))) == [{"a": AWKWARD}, {"a": []}]
    assert parse_printed(str(np.array([texts, texts[:1]], object))) == [AWKWARD, ["it's"]]


@pytest.mark.parametrize("row", [PAIR, CALLING], ids=["pair", "chat with tools"])
def test_a_csv_from_pandas_or_datasets_gives_the_tokens_of_its_json(space, row):
    space.source("json", [row])
    space.source("pandas", pd.DataFrame([row]).to_csv(index=False), "pandas.csv")
    datasets.Dataset.from_list([row]).to_csv(space.source("datasets", "", "datasets.csv"))
    first, *others = space.build(outputs=["parquet"]).texts()
    assert (others, space.warnings) == ([first, first], [])


CUT = '[{"role": "user", "content": "Tea?"}, {"role": "assis'


@pytest.mark.parametrize("row", [PAIR | {"chosen": CUT, "rejected": "No."}, {"prompt": CUT, "completion": "No."}])
def test_messages_that_were_cut_short_do_not_pass_for_text(space, row):
    space.source("s", [row], as_chat=True)
    assert space.build(outputs=["parquet"]).warnings == [("broken_messages", "broken_messages")]
