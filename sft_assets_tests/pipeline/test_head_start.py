"""The command has its workers tokenize while Dagster starts. Here a thread stands in for their processes."""

import shutil
from concurrent.futures import ThreadPoolExecutor

import pytest
from tokenizers import Tokenizer

from sft_assets.core.errors import UserError
from sft_assets.core.ragged import Ragged
from sft_assets.defs import launch
from sft_assets.stages.unit_task import _text_encoder
from sft_assets.tokenizer import engines
from sft_assets_tests.support.s3 import s3  # noqa: F401
from sft_assets_tests.support.workspace import build_command, wait_for

TEXTS = [f"row {number} is about a teapot" for number in range(2000)]


class OneThread(ThreadPoolExecutor):
    def __init__(self, *_, **__):
        super().__init__(1)

    def shutdown(self, kill_workers):
        super().shutdown(cancel_futures=True)


class Engine:
    """Remembers the rows that it is given. It gets the first `wrong_batches` batches of them wrong."""

    def __init__(self):
        self.given, self.given_before_dagster, self.wrong_batches = [], [], 0

    def load(self, definition):
        honest = engines.fastokens(definition)

        def encode(texts):
            ids = honest(texts)
            if "teapot" not in texts[0]:
                return ids
            self.given += texts
            self.wrong_batches -= 1
            return Ragged(ids.values + (self.wrong_batches >= 0), ids.offsets)

        return encode


@pytest.fixture
def engine(space, small_units, monkeypatch):
    engine, materialize = Engine(), launch.materialize

    def once_workers_have_begun(*arguments):
        engine.given_before_dagster = wait_for(engine.given.copy, seconds=20)
        return materialize(*arguments)

    monkeypatch.setattr(launch, "materialize", once_workers_have_begun)
    monkeypatch.setattr("sft_assets.stages.tokenize._CUTTING_AHEAD_SECONDS", 60)  # or a busy machine gets no head start
    monkeypatch.setattr("loky.ProcessPoolExecutor", OneThread)
    monkeypatch.setattr("sft_assets.tokenizer.text_encoder.ENGINES", {"watched": engine.load})
    space.source("s", [{"text": text} for text in TEXTS])
    space.recipe["workers"], space.dataset["eos"], space.entry_point = 2, False, build_command
    _text_encoder.cache_clear()
    yield engine
    _text_encoder.cache_clear()


@pytest.fixture
def right(bpe):
    return [encoding.ids for encoding in Tokenizer.from_file(str(bpe / "tokenizer.json")).encode_batch(TEXTS)]


def test_tokenizing_begins_before_dagster_and_no_row_is_tokenized_twice(space, engine, right):
    assert space.build().ids() == right
    assert engine.given_before_dagster[0] == TEXTS[0]
    assert engine.given == TEXTS


def test_an_engine_that_is_wrong_only_during_the_head_start_is_distrusted(space, engine, right):
    engine.wrong_batches = 1
    assert space.build().ids() == right
    assert space.warnings == [("distrusted_engine", "watched")]


def test_a_failure_during_the_head_start_is_reported_by_the_run(space, engine):
    space.write("hooks.py", "def check(row):\n    assert 'row 150 ' not in row['text'], 'unlucky'\n    return row\n")
    space.recipe["sources"]["s"]["transform"] = "hooks.py:check"
    with pytest.raises(UserError, match=r"(?s)s\.jsonl.* 151.*unlucky"):
        space.build()


def test_a_shard_that_the_head_start_makes_again_is_mended_on_the_mirror(space, engine, s3):  # noqa: F811
    system, bucket = s3
    space.recipe["root"] = f"s3://{bucket}/run"
    space.source("s", [{"text": text} for text in TEXTS[:100]])
    space.build()
    (shard,) = system.glob(f"{bucket}/run/store/*/shards/*/000000.arrow")
    sound = system.cat_file(shard)
    system.pipe_file(shard, b"damaged")
    shutil.rmtree(space.folder / "work")
    engine.given.clear()
    space.build()
    assert system.cat_file(shard) == sound
