"""The inputs of a plan, with the dataset's settings resolved against its sources and its tokenizer."""

from dataclasses import dataclass

from sft_assets.core.dataset_rules import DEFAULT_MAX_LENGTH, Rules
from sft_assets.core.errors import UserError
from sft_assets.core.layouts import LAYOUTS
from sft_assets.curation.curated import Curated
from sft_assets.kinds import kind_of
from sft_assets.kinds.base import RowKind
from sft_assets.mixing.catalog import Catalog
from sft_assets.recipe.kind_settings import require_fitting_kinds
from sft_assets.recipe.selection import Target
from sft_assets.shards.source_index import SourceIndex
from sft_assets.sources.raw import Shape
from sft_assets.store.root import Root
from sft_assets.tokenizer.frozen import TokenizerInfo


@dataclass(frozen=True)
class MixInputs:
    target: Target
    rules: Rules
    sources: list[SourceIndex]
    kinds: list[RowKind]  # of each source
    catalog: Catalog
    root: Root
    curated: Curated | None = None

    @classmethod
    def of(cls, target: Target, sources: list[SourceIndex], tokenizer: TokenizerInfo, root: Root) -> "MixInputs":
        rules = resolve_rules(target, {source.key: source.shape for source in sources}, tokenizer)
        return cls(target, rules, sources, [source.kind for source in sources], Catalog.of(root.shards, sources), root)


def resolve_rules(target: Target, shapes: dict[str, Shape], tokenizer: TokenizerInfo) -> Rules:
    """Returns what a dataset's settings mean for its sources and its tokenizer, or says why they can't be met."""
    name, spec = target.name, target.spec
    require_fitting_kinds(name, spec, {key: shape.kind for key, shape in shapes.items()})
    layout = next((LAYOUTS.get(shape.kind) for shape in shapes.values()), None)  # such a kind mixes with no other
    kinds = {key: kind_of(shape) for key, shape in shapes.items()}
    for key, kind in kinds.items():
        kind.check_dataset(name, spec, key)
        if shapes[key].tokenized and "messages" in spec.outputs.chosen:
            raise UserError(f"datasets.{name}.outputs: `messages` can't hold `{key}`, whose rows are ids and not text.")

    defaults = [DEFAULT_MAX_LENGTH if spec.pack else kind.default_max_length for kind in kinds.values()]
    max_length = spec.max_length or max(filter(None, defaults), default=None)
    if spec.outputs.chosen.get("freqsft") and not (max_length or spec.chunk):
        raise UserError(f"datasets.{name}.outputs: `freqsft` has rows of one length. Set `chunk` or `max_length`.")

    def separator(key: str, token: int | None) -> tuple[int, ...]:
        if not getattr(spec, key) or not any(kind.takes_separators for kind in kinds.values()):
            return ()
        if token is None:
            raise UserError(f"datasets.{name}.{key}: {tokenizer.name} has no {key.upper()} token. Set `{key}: false`.")
        return (token,)

    if spec.overlong == "split" and all(kind.has_mask for kind in kinds.values()):
        raise UserError(f"datasets.{name}.overlong: `split` is for text, and would cut conversations. Remove it.")
    masked = layout is not None or any(kind.has_mask for kind in kinds.values())
    is_recut = spec.chunk or spec.pack or (max_length and spec.overlong == "split")
    return Rules(
        max_length=max_length,
        overlong="drop" if layout and spec.overlong == "turns" else spec.overlong,  # no earlier turn can end it
        train_on=spec.train_on,
        last_turn_only=spec.train_turns == "last",
        prefix=separator("bos", tokenizer.bos_id),
        suffix=separator("eos", tokenizer.eos_id),
        chunk=spec.chunk,
        packed=spec.pack,
        masked=masked,
        sentences=any(shape.sentences for shape in shapes.values()) and not (masked or is_recut),
        vocab_size=tokenizer.vocab_size,
        pad_id=tokenizer.pad_id,
        eos_id=tokenizer.eos_id,
        pad_multiple=spec.pad_multiple,
        kind=layout.kind if layout else None,
    )
