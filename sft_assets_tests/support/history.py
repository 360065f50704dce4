"""A workspace's run history, opened as the UI opens it."""

import dagster as dg

from sft_assets.defs.history import dagster_home


def history(space):
    return dg.DagsterInstance.from_config(str(dagster_home(space.store)))
