"""The Hub allows 5,000 requests in five minutes, so they are counted."""

import io
import pickle
import random

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from fsspec.implementations.memory import MemoryFileSystem
from huggingface_hub import constants, scan_cache_dir

from sft_assets.pipeline.pending import pending
from sft_assets.pipeline.pins import Pins
from sft_assets.pipeline.snapshot import take_snapshot
from sft_assets.recipe.source import SourceSpec
from sft_assets.sources.files import DataFile, HubPlace
from sft_assets.sources.readers import read_first, read_units
from sft_assets.sources.splits import FileNames, splits_of
from sft_assets_tests.support.workspace import parquet

SPEC = SourceSpec(hub="org/data")
RANDOM = random.Random(0)
TEXTS = [RANDOM.randbytes(300).hex() for _ in range(2000)]


def on_hub(hub, columns, **options):
    pq.write_table(pa.table(columns), sink := io.BytesIO(), **options)
    commit = hub.push("org/data", {"a.parquet": sink.getvalue()})
    return DataFile("a.parquet", "a.parquet", len(sink.getvalue()), commit, hub=HubPlace("org/data", commit))


def read_elsewhere(units, monkeypatch):
    """Reads units as a worker on another machine does, whose cache is empty."""
    units = pickle.loads(pickle.dumps(list(units)))
    with monkeypatch.context() as patch:
        patch.setattr(constants, "HF_HUB_CACHE", constants.HF_HUB_CACHE + "-elsewhere")
        return [row for unit in units for row in unit.rows()]


@pytest.mark.parametrize(("column", "requests"), [("text", 4), (None, 2)])  # two for the footer, two to download
def test_a_parquet_file_takes_a_few_requests_and_is_kept(hub, monkeypatch, column, requests):
    monkeypatch.setattr("sft_assets.sources.units.UNIT_BYTES", 50_000)
    file = on_hub(hub, {"text": TEXTS, "n": range(2000)}, row_group_size=40)
    for _ in range(2):
        units = list(read_units(file, SPEC, column))
        assert [row["text"] for row in read_elsewhere(units, monkeypatch)] == TEXTS
        assert (len(units), len(hub.requests)) == (50, requests)


@pytest.mark.parametrize("unit_bytes", [1 << 24, 1000], ids=["whole groups", "groups that are cut"])
def test_a_small_column_is_fetched_alone_and_is_kept(hub, monkeypatch, unit_bytes):
    monkeypatch.setattr("sft_assets.sources.units.UNIT_BYTES", unit_bytes)
    chats = [[{"role": "user", "content": str(number)}] for number in range(2000)]
    file = on_hub(hub, {"chat_log": TEXTS, "chat": chats, "other": TEXTS[::-1]}, row_group_size=1000)
    for _ in range(2):
        assert read_elsewhere(read_units(file, SPEC, "chat"), monkeypatch) == [{"chat": chat} for chat in chats]
        assert len(hub.requests) == 3
    assert hub.bytes_sent["a.parquet"] < file.size / 5
    assert scan_cache_dir().warnings == []
    assert [row["other"] for row in read_elsewhere(read_units(file, SPEC, "other"), monkeypatch)] == TEXTS[::-1]


def test_a_small_column_in_many_pieces_is_not_worth_a_request_each(hub):
    file = on_hub(hub, {"noise": TEXTS, "text": ["a"] * 2000}, row_group_size=200)
    assert sum(len(list(unit.rows())) for unit in read_units(file, SPEC, "text")) == 2000
    assert len(hub.requests) == 3


def test_a_limit_reads_further_ahead_with_each_request(hub):
    file = on_hub(hub, {"text": TEXTS * 8}, row_group_size=200)
    assert [row["text"] for unit in read_first(file, SPEC, "text", 8000) for row in unit.items] == TEXTS * 4
    assert len(hub.requests) == 7  # for 40 row groups
    assert hub.bytes_sent["a.parquet"] < file.size


def test_the_subsets_of_a_repository_share_one_listing(hub, text_space):
    subsets = [f"language{number}" for number in range(12)]
    hub.page = 1000
    hub.push("org/many", {f"{name}/train-0.parquet": parquet([{"content": "a"}]) for name in subsets})
    text_space.recipe["sources"] = {"s": {"hub": "org/many", "subsets": subsets}}

    def tick():
        hub.requests.clear()
        selection, store = text_space.selection(), text_space.store
        work = pending(selection, take_snapshot(selection, store, Pins(store, read=False)))
        return len(work.sources), len(hub.requests)

    assert tick() == (12, 2)  # the commit, and its files
    assert len(text_space.build().ids()) == 12
    assert tick() == (0, 1)
    hub.push("org/many", {f"{name}/train-0.parquet": parquet([{"content": "b"}]) for name in subsets})
    assert tick() == (12, 2)


def test_a_hub_that_is_down_is_waited_for_once(hub, text_space):
    text_space.recipe["sources"] = {"s": {"hub": "org/data", "subsets": ["a", "b", "c"]}}
    hub.failures = [("/api/", 503)] * 99
    assert (len(text_space.pending().sources), len(hub.requests)) == (3, 4)


@pytest.mark.parametrize(("data_files", "folder"), [(None, "l7"), ("l7/train-*", ""), ("*.jsonl", "l7")])
def test_finding_a_subset_touches_only_its_own_files_once(monkeypatch, data_files, folder):
    names = FileNames(f"l{subset}/train-{number}.jsonl" for subset in range(92) for number in range(2))
    made, make = [], MemoryFileSystem.pipe_file
    monkeypatch.setattr(MemoryFileSystem, "pipe_file", lambda *given: made.append(1) or make(*given))
    monkeypatch.setattr(MemoryFileSystem, "rm", None)  # it is quadratic
    before = set(MemoryFileSystem.store)
    assert splits_of("x", names, data_files, folder) == {"train": ["l7/train-0.jsonl", "l7/train-1.jsonl"]}
    assert (len(made), set(MemoryFileSystem.store)) == (2, before)
