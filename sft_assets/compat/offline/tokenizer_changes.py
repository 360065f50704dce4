"""The tokenizer as fms-hf-tuning changes it."""

import argparse

from msgspec.structs import replace

from sft_assets.recipe.tokenizer import TokenizerSpec
from sft_assets.tokenizer.frozen import FrozenTokenizer
from sft_assets.tokenizer.loading import load_tokenizer, view_of

_DEFAULTS = {"pad_token": "<PAD>", "eos_token": "</s>", "bos_token": "<s>", "unk_token": "<unk>"}
_OF_CLASS = {
    "LlamaTokenizer": {"bos_token": "<s>", "eos_token": "</s>", "unk_token": "<unk>", "pad_token": "<pad>"},
    "GPTNeoXTokenizer": {"pad_token": "<pad>"},
}


def changed_tokenizer(flags: argparse.Namespace, template: str | None) -> tuple[FrozenTokenizer, int]:
    """Returns the tokenizer, and its `model_max_length`."""
    # The script needs transformers 4, whose AutoTokenizer takes tokenizer.json as it is.
    spec = TokenizerSpec(name=flags.tokenizer_name_or_path or flags.model_name_or_path, reference="tokenizer.json")
    view, changes = view_of(spec), {}
    own = view.special_tokens
    if not flags.tokenizer_name_or_path:  # a tokenizer that is named apart is left as it is
        changes = _OF_CLASS.get(view.class_name, {}) | {
            key: token for key, token in _DEFAULTS.items() if key not in own
        }
        if "pad_token" in own and own["pad_token"] == own.get("eos_token"):
            key = "eos_token" if own["eos_token"] == _DEFAULTS["pad_token"] else "pad_token"
            changes[key] = _DEFAULTS[key]
    frozen = load_tokenizer(
        spec.model_copy(update={"add_special_tokens": (*changes.values(), *flags.add_special_tokens)})
    )
    info = replace(
        frozen.info,
        special_tokens=own | changes,
        templates={"default": template} if template else frozen.info.templates,
    )
    return FrozenTokenizer(info, frozen.definition), view.max_length
