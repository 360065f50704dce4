"""What a tick asks for and says, and what the history then shows. `test_ui.py` has the real daemon."""

import re
import sys
import threading
import time
from types import SimpleNamespace

import dagster as dg
import pyarrow.parquet as pq
import pytest
from dagster._core.remote_origin import RegisteredCodeLocationOrigin, RemoteJobOrigin, RemoteRepositoryOrigin
from dagster._core.storage.event_log import SqliteEventLogStorage

from sft_assets import build_definitions
from sft_assets.core.errors import UserError
from sft_assets.defs.history import dagster_home, open_history
from sft_assets.defs.runs import JOB, keys_of, range_tags
from sft_assets_tests.support.chats import U, chat, numbered_chats
from sft_assets_tests.support.workspace import build_command, wait_for

BAD = chat(U("No answer."))


class Location:
    """A code location, which keeps the definitions that it loaded, with a history."""

    def __init__(self, space, instance):
        self.space, self.instance = space, instance
        self.definitions = build_definitions(space.save())

    def tick(self):
        self.space.save()
        with dg.build_schedule_context(self.instance) as context:
            return self.definitions.resolve_schedule_def("sft_assets_backfill").evaluate_tick(context)

    def asked(self):
        """Returns each run's range, if it has sources, and its datasets."""
        return [
            (
                "".join(keys_of(request.tags, list(self.space.recipe["sources"])))
                * (dg.AssetKey("raw") in request.asset_selection),
                [key.path[0] for key in request.asset_selection if key.path[-1] == "published"],
            )
            for request in self.tick().run_requests
        ]

    def run(self, assets, tags):
        job = build_definitions(self.space.save()).resolve_job_def(JOB)
        return job.execute_in_process(instance=self.instance, asset_selection=assets, tags=tags, raise_on_error=False)

    def run_tick(self):
        return [self.run(request.asset_selection, request.tags).success for request in self.tick().run_requests]

    def shown(self):
        """Returns whether `reject_rate` is green, and the partitions that are red."""
        keys = list(self.space.recipe["sources"])
        statuses = self.instance.get_status_by_partition(
            dg.AssetKey("tokens"), keys, dg.StaticPartitionsDefinition(keys)
        )
        check = dg.AssetCheckKey(dg.AssetKey("tokens"), "reject_rate")
        passed = self.instance.get_latest_asset_check_evaluation_record(check).evaluation.passed
        return passed, [key for key, status in statuses.items() if status and status.value == "FAILED"]


@pytest.fixture
def load(space):
    def load(keys, **datasets):
        for key in keys:
            space.source(key, numbered_chats(2, key))
        space.recipe["datasets"] = {name: {"sources": [*own], "outputs": "jsonl"} for name, own in datasets.items()}
        space.build()
        return Location(space, instance)

    with open_history(dagster_home(space.store)) as instance:
        yield load


def test_a_tick_asks_for_just_what_changed_and_says_what(space, load):
    location = load("abcdef", x="abcde", y="f")
    space.source("c", numbered_chats(2, "c"))  # the same bytes
    assert location.tick().skip_message == "Nothing has changed."
    for key in "ae":
        space.source(key, numbered_chats(3, key))
    space.recipe["datasets"]["y"]["seed"] = 1
    assert location.asked() == [("a", []), ("e", ["x"]), ("", ["y"])]
    requests = location.tick().run_requests
    assert [request.tags["sft_assets/why"] for request in requests] == [
        "a: edited: a.jsonl",
        "e: edited: e.jsonl",
        "y: `seed` changed",
    ]
    assert {key.to_user_string() for key in requests[2].asset_check_keys} == {
        "y/mix:no_leakage",
        "y/jsonl:integrity",
        "y/jsonl:mask_ratio",
    }


def test_a_tick_says_what_it_cannot_do_of_an_edited_recipe(space, load):
    location = load("ab", x="a", y="b")
    space.source("c", numbered_chats(1))
    space.recipe["datasets"]["x"]["sources"].append("c")
    assert location.tick().skip_message.startswith("The graph has changed for c, x. Reload the code location")
    space.source("b", numbered_chats(3))
    assert location.asked() == [("b", ["y"])]
    space.recipe["datasets"]["y"]["sed"] = 1
    assert "datasets.y: unknown key `sed`" in location.tick().skip_message


def test_a_dataset_that_cant_hold_detected_pairs_stops_a_run_at_raw_unless_that_is_a_ticks(space):
    space.source("a", [{"prompt": "2+2?", "chosen": "4", "rejected": "5"}])
    space.recipe["datasets"]["unfit"] = space.dataset | {"outputs": ["jsonl"]}
    space.dataset["outputs"] = ["parquet"]
    with dg.instance_for_test() as instance:
        location = Location(space, instance)
        [failure] = location.run(None, range_tags(["a"])).get_step_failure_events()
        assert (failure.step_key, space.shards()) == ("raw", {})
        assert "`jsonl` can't hold `a`" in failure.step_failure_data.user_failure_data.description
        assert location.run([dg.AssetKey("raw")], range_tags(["a"])).success

        assert location.run_tick() == [False]
        assert space.rows() == [("a", 1)]


def test_a_failing_source_stays_red_and_holds_up_only_its_own_dataset(space, load):
    location = load("ab", x="a", y="b")
    space.source("a", [BAD, *numbered_chats(1), BAD])
    space.source("b", numbered_chats(3))
    assert location.run_tick() == [False, True]
    assert location.shown() == (False, ["a"])
    (observed,) = location.instance.fetch_observations(dg.AssetKey("tokens"), 5).records
    shown = observed.asset_observation.metadata
    assert (observed.partition_key, "| reject\\_rate | FAILED | 2 of 3 rows" in shown["checks"].value) == ("a", True)
    assert "| a.jsonl | 3 | no\\_answer |" in shown["rejected_rows"].value
    assert pq.read_table(shown["all_rejected_rows"].value)["row"].to_pylist() == [1, 3]
    message = location.tick().skip_message
    assert message.startswith("a still fails reject_rate: 2 of 3 rows rejected")
    assert message.endswith("It holds up x.")

    space.source("a", numbered_chats(2, "a"))
    space.build()  # which the history doesn't hear of
    assert location.run_tick() == [True]
    assert location.shown() == (True, [])
    assert location.tick().skip_message == "Nothing has changed."
    assert not list(space.root.glob("store/*/rejected/*"))


def test_a_source_that_fails_as_it_once_did_is_tried_so_that_it_turns_red(space, load):
    location = load("a", x="a")
    file = space.folder / "a.jsonl"
    away = file.rename(space.folder / "away")
    assert location.run_tick() == [False]
    (observed,) = location.instance.fetch_observations(dg.AssetKey("tokens"), 5).records
    assert "doesn't" in observed.asset_observation.metadata["error"].value
    assert location.tick().skip_message.startswith("a still fails: ")
    away.rename(file)
    assert location.run_tick() == [True]
    file.unlink()
    assert location.asked() == [("a", ["x"])]


def test_what_a_tick_cannot_see_for_itself_is_tried_again_later_or_once_it_changes(space, load, monkeypatch):
    location = load("a", x="a")
    space.recipe["datasets"]["x"]["max_length"] = 2
    assert location.run_tick() == [False]
    assert location.tick().skip_message.startswith("x failed in run ")
    monkeypatch.setattr("sft_assets.defs.attempts.RETRY_HOURS", 0)
    (request,) = location.tick().run_requests
    assert re.match(r"x: tried again, having failed in run \w{8}: .*no training ex", request.tags["sft_assets/why"])
    monkeypatch.undo()
    space.recipe["datasets"]["x"]["max_length"] = 3
    assert location.asked() == [("", ["x"])]


def test_a_tick_waits_for_a_run_of_another_job_but_not_for_one_that_was_killed(space, load):
    location = load("a", x="a")
    instance, busy = location.instance, "A build is already running."
    with space.store.root.locked():
        assert location.tick().skip_message == busy
    of_ui = location.definitions.resolve_implicit_global_asset_job_def()
    run = instance.create_run_for_job(of_ui, tags=range_tags(["a"]), status=dg.DagsterRunStatus.STARTED)
    assert location.tick().skip_message == busy
    space.write(f"out/store/v1/running/{run.run_id}", "")  # as its death would leave it
    assert location.asked() == [("a", ["x"])]
    assert instance.get_run_by_id(run.run_id).is_failure


def test_the_runs_of_a_tick_take_turns(space, load):
    location = load("abc", x="abc")
    for key in "ac":
        space.source(key, numbered_chats(3, key))
    first, second = location.tick().run_requests
    job = location.definitions.resolve_job_def(JOB)
    earlier = location.instance.create_run_for_job(job, tags=first.tags, asset_selection=set(first.asset_selection))
    later = threading.Thread(target=location.run, args=(second.asset_selection, second.tags))
    later.start()
    wait_for(lambda: list(space.root.glob("store/*/running/*")))
    wait_for(lambda: "Waiting" in location.instance.all_logs(location.instance.get_run_ids()[0])[-1].user_message)
    assert list(space.pending().sources) == ["a", "c"]
    location.instance.report_run_canceled(earlier)
    later.join()
    assert list(space.pending().sources) == ["a"]


def test_a_run_gives_up_on_an_earlier_one_that_stays_in_the_queue(space, load, monkeypatch):
    location = load("abc", x="abc")
    for key in "ac":
        space.source(key, numbered_chats(3, key))
    first, second = location.tick().run_requests
    origin = RemoteJobOrigin(RemoteRepositoryOrigin(RegisteredCodeLocationOrigin("ours"), "repository"), JOB)
    queued = dg.DagsterRun(JOB, tags=first.tags, status=dg.DagsterRunStatus.QUEUED, remote_job_origin=origin)
    location.instance.add_run(queued)
    monkeypatch.setattr("sft_assets.defs.turns._START_UP_SECONDS", 0)
    monkeypatch.setattr("sft_assets.defs.turns.time", SimpleNamespace(time=time.time))  # so that it fails if it waits
    location.run(second.asset_selection, second.tags)
    assert list(space.pending().sources) == ["a"]
    assert location.tick().skip_message == "A build is already running."


def test_a_run_keeps_the_root_from_other_recipes_between_its_steps(space, load, monkeypatch):
    location, was_locked = load("a", x="a"), []

    def of_plan(record):  # which runs after the stage, and before its value is stored
        was_locked.append(space.store.root.is_locked())
        return {}

    monkeypatch.setattr("sft_assets.defs.metadata.of_plan", of_plan)
    space.recipe["datasets"]["x"]["seed"] = 1
    assert (location.run_tick(), was_locked, space.store.root.is_locked()) == ([True], [True], False)


@pytest.mark.parametrize("change", ["none", "a new parameter", "a new place"])
def test_the_history_works_whatever_dagster_does_to_the_class_that_ours_extends(text_space, monkeypatch, change):
    store_event = SqliteEventLogStorage.store_event
    if change == "a new parameter":
        monkeypatch.setattr(SqliteEventLogStorage, "store_event", lambda self, event, new=0: store_event(self, event))
    if change == "a new place":
        monkeypatch.setitem(sys.modules, "sft_assets.defs.quick_event_log", None)  # importing it fails
    with open_history(dagster_home(text_space.store)) as instance:
        instance.report_runless_asset_event(dg.AssetMaterialization("x"))
        used = type(instance.event_log_storage).__name__
        assert instance.all_asset_keys() == [dg.AssetKey("x")]
    assert used == ("QuickEventLog" if change == "none" else "SqliteEventLogStorage")


def test_a_build_of_many_subsets_prints_a_few_lines_and_records_only_what_changed(text_space, capsys):
    for number in range(60):
        text_space.write(f"data/{number:02d}/part.jsonl", [{"text": "a b"}])
    text_space.recipe["sources"]["s"] = {"path": "data", "subsets": "*"}
    build_command(text_space.save())
    lines = capsys.readouterr().out.splitlines()
    assert (len(lines), lines[3].split()) == (9, ["s/*", "(60)", "60", "60", "0", "0", "180", "-"])
    for number in (0, 59):
        text_space.write(f"data/{number:02d}/part.jsonl", [{"text": "c"}])
    build_command(text_space.save())
    with dg.DagsterInstance.from_config(str(text_space.root / "dagster")) as instance:
        assert len(instance.fetch_materializations(dg.AssetKey("tokens"), 200).records) == 62


def test_build_names_the_ledger_of_a_source_that_fails(space, small_units):
    space.source("s", [BAD, *numbered_chats(40), BAD, BAD])
    with pytest.raises(UserError, match="Every rejected row is in ") as error:
        space.build()
    ledger = pq.read_table(str(error.value).rpartition(" ")[2]).to_pylist()
    assert [(row["source"], row["file"], row["row"]) for row in ledger] == [
        ("s", "s.jsonl", row) for row in (1, 42, 43)
    ]
