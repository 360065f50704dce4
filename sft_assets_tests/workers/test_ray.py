"""A real Ray cluster of two nodes, on loopback."""

import shutil
import subprocess
import sys

import pytest

from sft_assets.core.errors import UserError
from sft_assets_tests.support.chats import numbered_chats
from sft_assets_tests.support.hub import TOKEN
from sft_assets_tests.support.ray_cluster import kill_tree, sealed_network, two_nodes
from sft_assets_tests.support.reading_on_ray import AWS_SECRET
from sft_assets_tests.support.workspace import contents, wait_for


@pytest.fixture(scope="module")
def sealed():
    with sealed_network() as prefix:
        yield prefix


@pytest.fixture(scope="module")
def cluster(sealed):
    with two_nodes(sealed) as cluster:
        yield cluster


def test_the_drivers_credentials_reach_the_workers_and_no_log(tmp_path, sealed, cluster):
    command = [*sealed, sys.executable, "-m", "sft_assets_tests.support.reading_on_ray"]
    environment = cluster.environment | {"HOME": str(tmp_path)}
    driver = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=240)
    assert "b'teapot'" in driver.stdout, driver.stderr
    for secret in (TOKEN, AWS_SECRET):
        assert (cluster.files_with(secret), secret in driver.stdout + driver.stderr) == ([], False)
    assert cluster.files_with("Ray runtime started")


# This one is last, since it leaves the cluster a node short.
def test_a_cluster_that_loses_a_node_writes_the_bytes_of_a_local_build(space, small_units, sealed, cluster):
    (_, second), environment = cluster.nodes, cluster.environment
    space.write("hooks.py", "def brief(row):\n    return row | {'system': 'Be brief.'}\n")
    space.source("s", numbered_chats(3000), transform="hooks.py:brief")
    expected = contents(space.build(outputs=["megatron", "parquet"], shuffle=True).published)
    units = len(space.shards())
    shutil.rmtree(space.root)

    space.recipe["executor"] = "ray"
    command = [*sealed, sys.executable, "-m", "sft_assets_tests.support.small_build", "build", space.save()]
    build = subprocess.Popen(command, env=environment, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)

    try:
        wait_for(lambda: (space.shards() and cluster.busy_workers(second)) or build.poll() is not None)
        assert len(space.shards()) < units
        kill_tree(second)
        output = build.communicate(timeout=240)[0]
    finally:
        kill_tree(build)
    assert build.returncode == 0, output
    assert contents(space.published) == expected


def test_no_cluster_is_started_unasked(space):
    space.source("s", numbered_chats(1))
    space.recipe["executor"] = "ray"
    with pytest.raises(UserError, match="Set RAY_ADDRESS"):
        space.build()
