"""The real `sft-assets ui`: its daemon, its GraphQL API, and its pages in a browser.

It is one test, since most of the time goes to starting processes.
"""

import json
import os
import shutil
import subprocess
import sys
import time
import urllib.request
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil
import pytest

from sft_assets import build
from sft_assets_tests.support.chats import U, chat, numbered_chats
from sft_assets_tests.support.workspace import contents, free_port, wait_for

BROWSER = shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")
CLOCK = Path(__file__).parents[1] / "support" / "daemon_clock"
SETTINGS = "telemetry: {enabled: false}\nnux: {enabled: false}\nrun_queue: {dequeue_interval_seconds: 1}\n"
# A tick reads only a file's first rows, so this kills a run, once.
FUSE = """
import os, pathlib, signal

def blow(row):
    fuse = pathlib.Path(__file__).with_name("fuse")
    if row.pop("last", False) and fuse.exists():
        fuse.unlink()
        os.kill(os.getpid(), signal.SIGKILL)
    return row
"""


class UI:
    def __init__(self, url, days_ahead):
        self.url, self.days_ahead, self.runs_seen = url, days_ahead, 0

    def ask(self, query):
        body, headers = json.dumps({"query": query}).encode(), {"Content-Type": "application/json"}
        with (
            suppress(OSError),
            urllib.request.urlopen(urllib.request.Request(f"{self.url}/graphql", body, headers)) as answer,
        ):
            return json.load(answer)["data"]
        return {}

    def poll(self, query, pick):
        """Asks a few times a second, since each answer costs the server as much as a step costs a run."""
        return wait_for(lambda: time.sleep(0.4) or pick(self.ask(query)), 300)

    def tick(self):
        """Lets a day pass. Returns why the tick skipped, or what came of each of its runs and why it was asked for."""
        self.days_ahead.write_text(days := self.days_ahead.read_text() + ".")
        location = 'repositoryName: "__repository__", repositoryLocationName: "sft_assets.definitions"'
        selector = f'scheduleSelector: {{{location}, scheduleName: "sft_assets_backfill"}}'
        fields = "{... on Schedule {scheduleState {ticks {status skipReason runIds error {message}}}}}"

        def newest(answer):
            ticks = answer["scheduleOrError"]["scheduleState"]["ticks"]
            return len(ticks) == len(days) and ticks[0]["status"] != "STARTED" and ticks[0]

        tick = self.poll(f"{{scheduleOrError({selector}) {fields}}}", newest)
        assert tick["error"] is None
        return tick["skipReason"] or self.new_runs(len(tick["runIds"]))

    def new_runs(self, count):
        def finished(answer):
            runs = answer["runsOrError"]["results"][::-1][self.runs_seen :]
            return len(runs) >= count and all(run["status"] in ("SUCCESS", "FAILURE") for run in runs) and runs

        runs = self.poll("{runsOrError {... on Runs {results {status tags {key value}}}}}", finished)
        self.runs_seen += len(runs)
        return [(run["status"], *(tag["value"] for tag in run["tags"] if tag["key"].endswith("/why"))) for run in runs]

    def shown(self):
        """Returns the status of `reject_rate`, and the partitions of `tokens` that are red."""
        checks = "assetChecksOrError {... on AssetChecks {checks {name executionForLatestMaterialization {status}}}}"
        partitions = "assetPartitionStatuses {... on DefaultPartitionStatuses {failedPartitions}}"
        (node,) = self.ask(f'{{assetNodes(assetKeys: [{{path: ["tokens"]}}]) {{{checks} {partitions}}}}}')["assetNodes"]
        (check,) = (own for own in node["assetChecksOrError"]["checks"] if own["name"] == "reject_rate")
        return check["executionForLatestMaterialization"]["status"], node["assetPartitionStatuses"]["failedPartitions"]


@contextmanager
def started_ui(space):
    ui = UI(f"http://127.0.0.1:{(port := free_port())}", space.write("days", ""))
    space.write("out/dagster/dagster.yaml", SETTINGS)
    paths = os.pathsep.join(filter(None, [str(CLOCK), os.environ.get("PYTHONPATH")]))
    environment = os.environ | {"PYTHONPATH": paths, "DAYS_AHEAD": str(ui.days_ahead)}
    with (space.folder / "ui.log").open("w") as log:
        command = [sys.executable, "-m", "sft_assets", "ui", space.save(), "--port", str(port)]
        server = subprocess.Popen(command, stdout=log, stderr=log, cwd=space.folder, env=environment)
    try:
        ui.poll("{assetNodes {id}}", lambda answer: answer.get("assetNodes") or server.poll() is not None)
        assert server.poll() is None, (space.folder / "ui.log").read_text()
        yield ui
    finally:
        children = psutil.Process(server.pid).children(recursive=True)
        server.terminate()
        server.wait(60)
        for child in psutil.wait_procs(children, 5)[1]:
            child.kill()


def test_left_alone_the_schedule_ends_with_the_bytes_of_a_clean_build(space, chatml_eos):
    space.source("a", numbered_chats(2, "a"), "a/1.jsonl", path="a")
    space.source("b", numbered_chats(2, "b"), transform="hooks.py:blow")
    space.source("c", numbered_chats(2, "c"))
    space.write("hooks.py", FUSE)
    space.dataset["sources"] = ["a", "c"]
    space.recipe["datasets"]["other"] = {"sources": "b", "outputs": "jsonl"}
    # Half a day from now, so that only the test's days bring a tick.
    space.recipe["schedule"] = f"0 {(time.gmtime().tm_hour + 12) % 24} * * *"
    space.build()
    with started_ui(space) as ui:
        assert ui.tick() == "Nothing has changed."

        space.write("b.jsonl", [chat(U("No answer."))])
        space.write("c.jsonl", numbered_chats(3, "c"))
        assert ui.tick() == [("FAILURE", "b: edited: b.jsonl"), ("SUCCESS", "c: edited: c.jsonl")]
        assert (len(space.ids()), ui.shown()) == (5, ("FAILED", ["b"]))
        assert ui.tick().startswith("b still fails reject_rate: 1 of 1 rows rejected")

        space.write("b.jsonl", [*numbered_chats(150, "b"), numbered_chats(1)[0] | {"last": True}])
        fuse = space.write("fuse", "")
        assert (ui.tick(), fuse.exists()) == ([("FAILURE", "b: edited: b.jsonl")], False)

        space.write("a/2.jsonl", numbered_chats(1, "new"))
        space.dataset["shuffle"] = True
        space.save()
        assert ui.tick() == [("SUCCESS", "a: new: 2.jsonl"), ("SUCCESS", "b: edited: b.jsonl")]
        assert (ui.tick(), ui.shown()) == ("Nothing has changed.", ("SUCCEEDED", []))
        assert published(space.folder) == published(built_anew(space))

        selection = 'assetSelection: [{path: ["raw"]}, {path: ["tokens"]}], partitionNames: ["a", "b"]'
        ui.ask(f"mutation {{launchPartitionBackfill(backfillParams: {{{selection}}}) {{__typename}}}}")
        assert ui.new_runs(1) == [("SUCCESS",)]
        if BROWSER:
            launch_in_a_browser(space, ui)
    assert "DEBUG" not in (space.folder / "ui.log").read_text()
    if not BROWSER:
        pytest.skip("the daemon passed, but with no Chromium on the PATH the pages were not tested")


def launch_in_a_browser(space, ui):
    from playwright.sync_api import expect, sync_playwright

    with sync_playwright() as playwright:
        offline = ["--no-sandbox", "--disable-quic", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]
        browser = playwright.chromium.launch(executable_path=BROWSER, args=offline)
        page = browser.new_page(viewport={"width": 1500, "height": 900})
        page.set_default_timeout(120_000)
        page.add_init_script("localStorage.setItem('communityNux', '1')")

        space.dataset["seed"] = 7
        space.save()
        page.goto(f"{ui.url}/locations/sft_assets.definitions/schedules/sft_assets_backfill")
        for button in ("Preview tick result", "Continue", "Launch all"):
            page.get_by_role("button", name=button).click()
        assert ui.new_runs(1) == [("SUCCESS", "d: `seed` changed")]

        space.write("c.jsonl", numbered_chats(4, "c"))
        page.goto(f"{ui.url}/locations/sft_assets.definitions/jobs/sft_assets_build")
        page.get_by_role("button", name="Materialize all").click()
        dialog = page.get_by_role("dialog")
        dialog.get_by_role("button", name="All", exact=True).click()
        dialog.get_by_role("button", name="Launch").click()
        assert ui.new_runs(1) == [("SUCCESS",)]
        assert (len(space.ids()), ui.tick()) == (7, "Nothing has changed.")
        page.goto(f"{ui.url}/assets/d/megatron?view=checks&checkDetail=integrity")
        expect(page.get_by_text("Passed", exact=True)).to_be_visible(timeout=120_000)


def built_anew(space):
    folder = space.folder.with_name(f"{space.folder.name}-anew")
    shutil.copytree(space.folder, folder, ignore=shutil.ignore_patterns("out"))
    build(folder)
    return folder


def published(folder):
    return contents(folder / "out" / "datasets")
