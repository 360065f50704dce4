"""The recipe's check of kinds, once more when those that it doesn't name have been detected."""

from sft_assets.core.errors import UserError
from sft_assets.recipe.kind_settings import kind_problems
from sft_assets.recipe.selection import Selection
from sft_assets.stages.pin import Pinned


def without_misfits(selection: Selection, pinned: Pinned) -> tuple[Selection, list[str]]:
    """Sets aside each dataset that doesn't suit the kinds of its pinned sources, and returns the rest and why.

    Raises `UserError` if that leaves nothing to build.
    """
    misfits = {}
    for name, target in selection.targets.items():
        kinds = {key: pinned.sources[key].raw.shape.kind for key in target.partitions if key in pinned.sources}
        if problems := kind_problems(name, target.spec, kinds):
            misfits[name] = "\n".join(problems)
    if not misfits:
        return selection, []
    if len(misfits) == len(selection.targets):
        raise UserError("\n".join(misfits.values()))
    return selection.without(misfits), list(misfits.values())


def require_detected_kinds(selection: Selection, pinned: Pinned) -> None:
    _, problems = without_misfits(selection, pinned)
    if problems:
        raise UserError("\n".join(problems))
