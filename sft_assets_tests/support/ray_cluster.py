"""A real Ray cluster of two nodes, on loopback."""

import os
import secrets
import shutil
import subprocess
import sys
import tempfile
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import psutil

from sft_assets_tests.support.workspace import free_port, wait_for

_NODE = ["--node-ip-address=127.0.0.1", "--num-cpus=1", "--object-store-memory=100000000", "--disable-usage-stats"]


@dataclass(frozen=True)
class Cluster:
    nodes: list  # the processes of the head and of the second node
    environment: dict  # with which a driver finds it
    home: Path

    def busy_workers(self, node):
        """Returns the processes of one of the nodes that are running one of our tasks."""
        busy = []
        with suppress(psutil.NoSuchProcess):
            for child in psutil.Process(node.pid).children(recursive=True):
                with suppress(psutil.NoSuchProcess):
                    if "ray::_call" in " ".join(child.cmdline()):
                        busy.append(child)
        return busy

    def files_with(self, secret):
        """Returns the cluster's logs and other files that spell a secret."""
        return [path for path in self.home.rglob("*") if path.is_file() and secret.encode() in path.read_bytes()]


def kill_tree(process):
    with suppress(psutil.NoSuchProcess):
        for member in [psutil.Process(process.pid), *psutil.Process(process.pid).children(recursive=True)]:
            with suppress(psutil.NoSuchProcess):
                member.kill()
    process.wait()


@contextmanager
def sealed_network():
    """Yields a prefix that runs a command in a network with only loopback. It is empty where the system has none."""
    raise_loopback = "fcntl.ioctl(socket.socket(), 0x8914, struct.pack('16sH14x', b'lo', 0x41))"
    hold = f"import fcntl, socket, struct; {raise_loopback}; print('up', flush=True); input()"
    if not (shutil.which("unshare") and shutil.which("nsenter")):
        yield []
        return
    with subprocess.Popen(
        ["unshare", "-n", sys.executable, "-c", hold], stdin=subprocess.PIPE, stdout=subprocess.PIPE
    ) as holder:
        try:
            yield ["nsenter", "-n", "-t", str(holder.pid)] if holder.stdout.readline() else []
        finally:
            holder.kill()


@contextmanager
def two_nodes(sealed=()):
    """Yields a cluster whose nodes have none of this process's settings for the Hub or for S3."""
    home = Path(tempfile.mkdtemp(prefix="ray"))  # short, since Ray puts sockets in it
    # Without this file, Ray's head asks cloud metadata addresses where it is.
    (home / "ray_bootstrap_config.yaml").write_text("provider: {type: local}\n")
    port = free_port()
    environment = {name: value for name, value in os.environ.items() if not name.startswith(("HF_", "AWS_", "XDG_"))}
    environment |= {
        "HOME": str(home),
        "RAY_TMPDIR": str(home),
        "RAY_ADDRESS": f"127.0.0.1:{port}",
        "RAY_AUTH_TOKEN": secrets.token_hex(32),
        "RAY_USAGE_STATS_ENABLED": "0",
        "RAY_health_check_period_ms": "500",
        "AWS_EC2_METADATA_DISABLED": "true",
        "HF_HUB_DISABLE_TELEMETRY": "1",
        "PYTHONUNBUFFERED": "1",
    }
    nodes = []
    try:
        for role in (["--head", f"--port={port}", "--include-dashboard=false"], [f"--address=127.0.0.1:{port}"]):
            log = home / f"{len(nodes)}.log"
            with log.open("w") as output:
                command = [*sealed, Path(sys.executable).with_name("ray"), "start", *role, *_NODE, "--block"]
                nodes.append(subprocess.Popen(command, env=environment, stdout=output, stderr=output))
            wait_for(lambda log=log: "Ray runtime started" in log.read_text() or nodes[-1].poll() is not None)
            assert nodes[-1].poll() is None, log.read_text()
        yield Cluster(nodes, environment, home)
    finally:
        for node in nodes:
            kill_tree(node)
        shutil.rmtree(home, ignore_errors=True)
