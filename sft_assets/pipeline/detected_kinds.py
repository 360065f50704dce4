"""The recipe's check of kinds, once more when those that it doesn't name have been detected."""

from sft_assets.core.errors import UserError
from sft_assets.recipe.kind_settings import kind_problems
from sft_assets.recipe.selection import Selection
from sft_assets.stages.pin import Pinned


def require_detected_kinds(selection: Selection, pinned: Pinned) -> None:
    """Raises `UserError` for each dataset that doesn't suit the kinds of its pinned sources."""
    problems = []
    for name, target in selection.targets.items():
        kinds = {key: pinned.sources[key].raw.shape.kind for key in target.partitions if key in pinned.sources}
        problems += kind_problems(name, target.spec, kinds)
    if problems:
        raise UserError("\n".join(problems))
