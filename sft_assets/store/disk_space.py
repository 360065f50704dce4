"""Refuse work whose files the disk can't hold, before it starts."""

import shutil
from pathlib import Path

from sft_assets.core.errors import UserError


def require_disk_space(root: Path, size: float, what: str) -> None:
    free = shutil.disk_usage(root).free
    if size > free:
        raise UserError(
            f"{what} would take about {_in_words(size)}, and the disk of {root} has {_in_words(free)} free. "
            "Make the dataset smaller, free some room, perhaps with `sft-assets clean`, or choose another `root`."
        )


def _in_words(size: float) -> str:
    return f"{size / 1e9:,.1f} GB" if size >= 1e9 else f"{size / 1e6:.1f} MB"
