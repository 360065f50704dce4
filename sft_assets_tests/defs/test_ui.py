"""The real `sft-assets ui`: its daemon, its GraphQL API, and its pages in a browser."""

import json
import shutil
import subprocess
import sys
import urllib.request
from contextlib import contextmanager, suppress

import dagster as dg
import psutil
import pytest

from sft_assets_tests.support.chats import numbered_chats
from sft_assets_tests.support.workspace import free_port, wait_for

BROWSER = shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")


def graphql(url, query):
    request = urllib.request.Request(
        f"{url}/graphql", json.dumps({"query": query}).encode(), {"Content-Type": "application/json"}
    )
    with suppress(OSError), urllib.request.urlopen(request, timeout=60) as response:
        return json.load(response)["data"]
    return None


@contextmanager
def ui(space):
    url = f"http://127.0.0.1:{(port := free_port())}"
    with (space.folder / "ui.log").open("w") as log:
        command = [sys.executable, "-m", "sft_assets", "ui", space.save(), "--port", str(port)]
        server = subprocess.Popen(command, stdout=log, stderr=log, cwd=space.folder)
    try:
        wait_for(lambda: (graphql(url, "{assetNodes {id}}") or {}).get("assetNodes") or server.poll() is not None)
        assert server.poll() is None, (space.folder / "ui.log").read_text()
        yield url
    finally:
        children = psutil.Process(server.pid).children(recursive=True)
        server.terminate()
        server.wait(60)
        for child in psutil.wait_procs(children, 20)[1]:
            child.kill()


def finished_runs(url):
    runs = graphql(url, "{runsOrError {... on Runs {results {status}}}}")["runsOrError"]["results"]
    return [run["status"] for run in runs if run["status"] in ("SUCCESS", "FAILURE")]


def test_the_daemon_tokenizes_only_what_changed_and_backfills_any_keys(space):
    for key in "abc":
        space.source(key, numbered_chats(2, key))
    before = space.build().shards()
    space.source("b", numbered_chats(5))
    space.recipe["schedule"] = "* * * * *"
    with ui(space) as url:
        assert wait_for(lambda: finished_runs(url), 240) == ["SUCCESS"]
        assert len(space.shards().items() - before.items()) == 1
        assert len(space.ids()) == 9
        with dg.DagsterInstance.from_config(str(space.root / "dagster")) as instance:
            assert instance.get_materialized_partitions(dg.AssetKey("tokens")) == {"b"}
            selection = 'assetSelection: [{path: ["raw"]}, {path: ["tokens"]}], partitionNames: ["a", "c"]'
            launch = "mutation {launchPartitionBackfill(backfillParams: {" + selection + "}) {__typename}}"
            assert graphql(url, launch) == {"launchPartitionBackfill": {"__typename": "LaunchBackfillSuccess"}}
            wait_for(lambda: instance.get_materialized_partitions(dg.AssetKey("tokens")) == {"a", "b", "c"}, 240)


@pytest.mark.skipif(BROWSER is None, reason="no Chromium on the PATH, so the UI is not tested in a browser")
def test_a_materialization_launched_in_the_browser_succeeds_with_its_checks(space):
    from playwright.sync_api import expect, sync_playwright

    space.source("only", numbered_chats(5))
    with ui(space) as url, sync_playwright() as playwright:
        offline = ["--no-sandbox", "--disable-quic", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]
        page = playwright.chromium.launch(executable_path=BROWSER, args=offline).new_page(
            viewport={"width": 1500, "height": 900}
        )
        page.set_default_timeout(120_000)
        page.add_init_script("localStorage.setItem('communityNux', '1')")
        page.goto(f"{url}/locations/sft_assets.definitions/jobs/sft_assets_build")
        page.get_by_role("button", name="Materialize all").click()
        dialog = page.get_by_role("dialog")
        dialog.get_by_role("button", name="All", exact=True).click()
        dialog.get_by_role("button", name="Launch").click()
        assert wait_for(lambda: page.wait_for_timeout(200) or finished_runs(url), 240) == ["SUCCESS"]
        for asset, check in (("tokens", "reject_rate"), ("d/megatron", "integrity")):
            page.goto(f"{url}/assets/{asset}?view=checks&checkDetail={check}")
            expect(page.get_by_text("Passed", exact=True)).to_be_visible(timeout=120_000)
    assert len(space.ids()) == 5
