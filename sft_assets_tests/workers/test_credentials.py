import os
import pickle

import fsspec.config
import pytest
from huggingface_hub import constants

from sft_assets.workers.credentials import Credentials

KEYS = "aws_access_key_id = id\naws_secret_access_key = secret\n"


@pytest.fixture
def carry(tmp_path, monkeypatch):
    """Returns a function that gives a node's environment once it has adopted the driver's."""
    monkeypatch.setattr(constants, "HF_TOKEN_PATH", str(tmp_path / "token"))
    monkeypatch.setattr(fsspec.config, "conf", {})

    def carry(driver, node=None, profiles=""):
        (aws := tmp_path / "aws").write_text(profiles)
        files = {"AWS_SHARED_CREDENTIALS_FILE": str(aws), "AWS_CONFIG_FILE": str(tmp_path / "none")}
        with monkeypatch.context() as patch:
            patch.setattr(os, "environ", driver | files)
            credentials = pickle.loads(pickle.dumps(Credentials.of_this_process()))
            assert "secret" not in repr(credentials)
            aws.unlink()
            fsspec.config.conf.clear()
            patch.setattr(os, "environ", node or {})
            credentials.adopt()
            return os.environ

    return carry


def test_the_hubs_settings_and_its_token_file_are_carried_and_nothing_else(carry, tmp_path):
    (tmp_path / "token").write_text("hf_secret\n")
    driver = {"HF_ENDPOINT": "http://127.0.0.1:1", "HF_HUB_CACHE": str(tmp_path), "HF_HOME": str(tmp_path / "none")}
    node = carry(driver | {"PATH": "/bin", "AWS_CONTAINER_AUTHORIZATION_TOKEN": "x"}, {"HF_HOME": "/own"})
    assert node == driver | {"HF_HOME": "/own", "HF_TOKEN": "hf_secret"}


def test_a_profile_is_spelled_out_and_replaces_the_nodes_own_keys(carry):
    node = carry({"AWS_PROFILE": "team"}, {"AWS_SESSION_TOKEN": "own"}, f"[team]\n{KEYS}region = eu-west-1\n")
    assert node == {"AWS_ACCESS_KEY_ID": "id", "AWS_SECRET_ACCESS_KEY": "secret", "AWS_DEFAULT_REGION": "eu-west-1"}


def test_keys_in_the_environment_are_not_mixed_with_a_profiles(carry):
    keys = {"AWS_ACCESS_KEY_ID": "a", "AWS_SECRET_ACCESS_KEY": "b"}
    assert carry(keys, profiles=f"[default]\n{KEYS}aws_session_token = t\n") == keys


def test_a_profile_that_assumes_a_role_is_carried_by_name(carry):
    assert carry({"AWS_PROFILE": "team"}, profiles=f"[team]\n{KEYS}role_arn = r\n") == {"AWS_PROFILE": "team"}


def test_fsspecs_options_are_carried(carry):
    fsspec.config.conf["s3"] = {"key": "secret"}
    carry({})
    assert fsspec.config.conf == {"s3": {"key": "secret"}}
