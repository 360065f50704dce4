"""The driver's credentials and settings for the Hub and for object stores, as a worker on another machine needs them.

They travel as a task's argument. Ray writes a `runtime_env` into its logs, and shows it in its dashboard.
"""

import os
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

_PREFIXES = ("HF_", "HUGGING_FACE_", "HUGGINGFACE_", "AWS_", "AZURE_", "GOOGLE_APPLICATION_CREDENTIALS")
# These name the driver's own machine or container, for which a node has its own.
_OF_THIS_MACHINE = ("AWS_CONTAINER_", "AWS_WEB_IDENTITY_", "AWS_ROLE_", "AWS_EXECUTION_ENV", "HF_OIDC_")
_PATH_SUFFIXES = ("_HOME", "_CACHE", "_PATH", "_FILE", "_BUNDLE", "_CREDENTIALS")
_AWS_PROFILES = ("AWS_PROFILE", "AWS_DEFAULT_PROFILE")
_AWS_KEYS = {
    "aws_access_key_id": "AWS_ACCESS_KEY_ID",
    "aws_secret_access_key": "AWS_SECRET_ACCESS_KEY",
    "aws_session_token": "AWS_SESSION_TOKEN",
}
_AWS_SETTINGS = {"region": "AWS_DEFAULT_REGION", "endpoint_url": "AWS_ENDPOINT_URL"}


@dataclass(frozen=True)
class Credentials:
    variables: dict[str, str] = field(repr=False)
    file_systems: dict[str, Any] = field(repr=False)  # fsspec's options, by protocol

    @classmethod
    def of_this_process(cls) -> "Credentials":
        """Returns what is in the environment, in the Hub's token file, in the AWS profile and in fsspec's config."""
        import fsspec.config
        from huggingface_hub import get_token

        variables = {
            name: value
            for name, value in os.environ.items()
            if name.startswith(_PREFIXES) and not name.startswith(_OF_THIS_MACHINE)
        }
        if token := get_token():
            variables["HF_TOKEN"] = token
        return cls(_with_aws_profile(variables), dict(fsspec.config.conf))

    def adopt(self) -> None:
        """Makes them this process's. A path is taken only if it exists on this machine."""
        if "AWS_ACCESS_KEY_ID" in self.variables:  # the node's own token would not fit these keys
            os.environ.pop("AWS_SESSION_TOKEN", None)
        for name, value in self.variables.items():
            if not (name.endswith(_PATH_SUFFIXES) and Path(value).is_absolute()) or os.access(value, os.R_OK):
                os.environ[name] = value
        if self.file_systems:
            import fsspec.config

            fsspec.config.conf.update(self.file_systems)


def _with_aws_profile(variables: dict[str, str]) -> dict[str, str]:
    """Returns the variables with the AWS profile spelled out in them, since a node may lack the profile's files."""
    profile = _aws_profile()
    names = dict(_AWS_SETTINGS)
    # As in botocore, keys in the environment come first, and a profile's keys may only serve to assume its role.
    if "AWS_ACCESS_KEY_ID" not in variables and "role_arn" not in profile:
        names |= _AWS_KEYS
    variables = {name: profile[key] for key, name in names.items() if key in profile} | variables
    if "AWS_ACCESS_KEY_ID" in variables:
        return {name: value for name, value in variables.items() if name not in _AWS_PROFILES}
    return variables


def _aws_profile() -> dict[str, Any]:
    """Returns the chosen profile of ~/.aws/config and ~/.aws/credentials. It asks no server."""
    with suppress(ImportError):
        from botocore.exceptions import BotoCoreError
        from botocore.session import Session

        with suppress(BotoCoreError):  # whatever reads S3 will report it
            return dict(Session().get_scoped_config())
    return {}
