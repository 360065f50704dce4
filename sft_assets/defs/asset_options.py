"""The arguments of `dg.asset` that all our assets have."""

from collections.abc import Mapping
from typing import Any

import dagster as dg

from sft_assets.defs.names import Names
from sft_assets.defs.resources import shared_keys


def asset_options(
    names: Names, key: dg.AssetKey, group: str, checks: Mapping[str, str] | None = None
) -> dict[str, Any]:
    """Returns an asset's key, group, IO manager and resources, and a blocking check for each name and description."""
    return {
        "key": key,
        "group_name": names.group(group),
        "io_manager_key": names.io_manager(key.path[-1]),
        "required_resource_keys": set(shared_keys(names)),
        # Every asset needs it, partitioned or not, for one command to build a range and what follows it.
        "backfill_policy": dg.BackfillPolicy.single_run(),
        "check_specs": [
            dg.AssetCheckSpec(name, asset=key, description=text, blocking=True) for name, text in (checks or {}).items()
        ],
    }
