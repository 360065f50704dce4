import gc
import os
import sys
from contextlib import suppress
from pathlib import Path
from unittest import mock

import pytest
from alembic.script import ScriptDirectory
from hypothesis import HealthCheck, settings

from sft_assets import build
from sft_assets.tokenizer import auto
from sft_assets_tests.support import tokenizers
from sft_assets_tests.support.hub import StandInHub
from sft_assets_tests.support.workspace import Workspace, build_command

for name in ("DAGSTER_HOME", "SFT_ASSETS_RECIPE", "RAY_ADDRESS"):
    os.environ.pop(name, None)
os.environ |= {
    "DAGSTER_DISABLE_TELEMETRY": "1",
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "HF_UPDATE_DOWNLOAD_COUNTS": "0",
    "AWS_EC2_METADATA_DISABLED": "true",
    "RAY_USAGE_STATS_ENABLED": "0",
    "TOKENIZERS_PARALLELISM": "false",
    "TRANSFORMERS_VERBOSITY": "error",
}

settings.register_profile(
    "seeded", derandomize=True, database=None, deadline=None, max_examples=60, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


def pytest_collection_finish():
    """Keeps the garbage collector from walking torch, transformers and Dagster over and over."""
    gc.freeze()
    gc.set_threshold(50_000)


@pytest.fixture(scope="session", autouse=True)
def transformers_in_this_process():
    """Spares each local tokenizer the two seconds of a child process, if transformers is imported here anyway.

    Tokenizers from the Hub, those that fail to load and those of a spawned command still go through the child.
    """

    def ask(name, revision, trust_remote_code):
        if "transformers" in sys.modules and Path(name).is_dir() and not trust_remote_code:
            with suppress(Exception, SystemExit):
                return auto._view(name, revision, trust_remote_code)
        return auto.ask_transformers(name, revision, trust_remote_code)

    with mock.patch("sft_assets.tokenizer.loading.ask_transformers", ask):
        yield


@pytest.fixture(scope="session", autouse=True)
def migrations_read_once():
    """Dagster has Alembic read all its migrations for each database that it opens: a third of a small run."""
    read, from_config = {}, ScriptDirectory.from_config

    def read_once(config):
        place = config.get_main_option("script_location")
        return read.get(place) or read.setdefault(place, from_config(config))

    with mock.patch.object(ScriptDirectory, "from_config", read_once):
        yield


@pytest.fixture(scope="session")
def toy(tmp_path_factory):
    return tokenizers.save_toy(tmp_path_factory.mktemp("toy"))


@pytest.fixture(scope="session")
def bpe(tmp_path_factory):
    return tokenizers.save_bpe(tmp_path_factory.mktemp("bpe"))


@pytest.fixture(scope="session")
def mistral(tmp_path_factory):
    return tokenizers.save_mistral(tmp_path_factory.mktemp("mistral"))


@pytest.fixture
def text_space(tmp_path, toy):
    """A recipe folder with the toy tokenizer: a to e are 10 to 14, PAD 0, BOS 1, EOS 2."""
    return Workspace(tmp_path, {"name": str(toy)})


@pytest.fixture
def space(tmp_path, bpe):
    """A recipe folder with a small byte-level BPE and ChatML."""
    return Workspace(tmp_path, {"name": str(bpe), "chat_template": "chatml"})


@pytest.fixture
def chatml_eos(space):
    """Makes ChatML's ending the EOS of `space`, for tests in which a warning of that would be in the way."""
    space.recipe["tokenizer"]["eos_token"] = "<|im_end|>"


@pytest.fixture(params=[build, build_command], ids=["build()", "sft-assets build"])
def both_entry_points(request, space):
    """Runs a test of `space` through the function, and again through the command."""
    space.entry_point = request.param


@pytest.fixture
def hub(tmp_path, monkeypatch):
    """A stand-in for the Hub, to which its clients are pointed."""
    from huggingface_hub import constants  # only now, since it reads the environment that is set above

    hub = StandInHub()
    monkeypatch.setattr(constants, "ENDPOINT", hub.url)
    monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", hub.url + "/{repo_id}/resolve/{revision}/{filename}")
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(constants, "HF_TOKEN_PATH", str(tmp_path / "token"))
    monkeypatch.setattr("sft_assets.sources.hub_client._WAITS", (0, 0, 0))
    monkeypatch.delenv("HF_TOKEN", raising=False)
    yield hub
    hub.shutdown()
    hub.server_close()


@pytest.fixture(autouse=True)
def log_reaches_pytest(monkeypatch):
    """A command that runs in this process would otherwise take the log for its terminal."""
    monkeypatch.setattr("sft_assets.views.console.show_log", lambda *level: None)


@pytest.fixture
def small_units(monkeypatch):
    """Makes a few kilobytes enough for several units and parts, and for a pool of workers."""
    monkeypatch.setattr("sft_assets.sources.units.UNIT_BYTES", 2000)
    monkeypatch.setattr("sft_assets.sources.stream.BLOCK_BYTES", 1500)
    monkeypatch.setattr("sft_assets.formats.base.PART_TOKENS", 700)
    monkeypatch.setattr("sft_assets.workers.workers.SMALL_WORK", {"bytes": 0, "tokens": 0, "rows": 0})


@pytest.fixture
def small_blocks(monkeypatch):
    """Makes a few hundred rows enough for several shards, slices and blocks."""
    monkeypatch.setattr("sft_assets.sources.units.UNIT_BYTES", 2000)
    monkeypatch.setattr("sft_assets.mixing.job.BLOCK_ROWS", 150)
