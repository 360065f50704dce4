"""Refuse a dataset whose sources' kinds don't go together, or don't go with its keys and outputs."""

from collections.abc import Iterator, Mapping

from sft_assets.core.errors import UserError
from sft_assets.core.layouts import LAYOUTS, Layout
from sft_assets.formats import OUTPUTS
from sft_assets.recipe.dataset import DatasetSpec

_ONE_AN_EXAMPLE = "Their trainers take one for each example."
_FROM_THE_TEMPLATE = "The template writes their special tokens."
_ALL_OR_NOTHING = "A prompt is never trained, and all of an answer is."
_KEYS_OF_SEQUENCES = {
    "pack": _ONE_AN_EXAMPLE,
    "chunk": _ONE_AN_EXAMPLE,
    "wrap": _ONE_AN_EXAMPLE,
    "bos": _FROM_THE_TEMPLATE,
    "eos": _FROM_THE_TEMPLATE,
    "train_on": _ALL_OR_NOTHING,
    "train_turns": _ALL_OR_NOTHING,
}


def kind_problems(name: str, spec: DatasetSpec, kinds: Mapping[str, str]) -> list[str]:
    """Returns what is wrong with a dataset, given the kind of each source for which that is known."""
    source_of = {kind: source for source, kind in reversed(list(kinds.items()))}  # the first of each kind
    layout = next((LAYOUTS[kind] for kind in kinds.values() if kind in LAYOUTS), None)
    if layout and len(source_of) > 1:
        return [f"datasets.{name}.sources: {_mixed(layout, source_of)}"]
    problems = [
        *_unfit_outputs(spec, source_of),
        *(_unfit_keys(spec, layout, source_of[layout.kind]) if layout else ()),
    ]
    return [f"datasets.{name}.{problem}" for problem in problems]


def require_fitting_kinds(name: str, spec: DatasetSpec, kinds: Mapping[str, str]) -> None:
    if problems := kind_problems(name, spec, kinds):
        raise UserError("\n".join(problems))


def _mixed(layout: Layout, source_of: dict[str, str]) -> str:
    other = next(kind for kind in source_of if kind != layout.kind)
    return (
        f"`{source_of[layout.kind]}` is of the kind {layout.kind} and `{source_of[other]}` of the kind {other}, "
        "and only chat and text mix. Give each a dataset of its own, or read both as one `kind`."
    )


def _unfit_outputs(spec: DatasetSpec, source_of: dict[str, str]) -> Iterator[str]:
    for kind, source in source_of.items():
        fitting = [name for name, format in OUTPUTS.items() if kind in format.kinds]
        if unfit := [f"`{name}`" for name in spec.outputs.chosen if name not in fitting]:
            as_chat = " To train on the chosen answers alone, give the source `kind: chat`." * (kind == "preference")
            yield (
                f"outputs: {' and '.join(unfit)} can't hold `{source}`, which is of the kind {kind}. "
                f"Choose from: {', '.join(fitting)}.{as_chat}"
            )


def _unfit_keys(spec: DatasetSpec, layout: Layout, source: str) -> Iterator[str]:
    rows = f"the {layout.plural} of `{source}`"
    for key in spec.non_default(include=list(_KEYS_OF_SEQUENCES)):
        yield f"{key} doesn't apply to {rows}. {_KEYS_OF_SEQUENCES[key]} Remove it."
    if spec.overlong == "split":
        yield f"overlong: `split` is for text, and would take apart {rows}. Remove it."
    if not layout.answers and spec.overlong == "truncate":
        yield f"overlong: `truncate` would cut the generation prompt off {rows}. Remove it."
    if not layout.answers and spec.shares_count == "trained_tokens":
        yield f"shares_count: {rows} have no trained tokens. Remove it."
