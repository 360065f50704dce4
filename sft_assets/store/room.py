"""Refuse work whose files the disk can't hold, before it starts."""

import shutil
from pathlib import Path

from sft_assets.core.errors import UserError


def require_room(folder: Path, size: float, what: str) -> None:
    free = shutil.disk_usage(folder).free
    if size > free:
        raise UserError(
            f"{what} would take about {size / 1e9:,.1f} GB, and the disk of {folder} has {free / 1e9:,.1f} GB free. "
            "Make the dataset smaller, free some room, or choose another `root`."
        )
