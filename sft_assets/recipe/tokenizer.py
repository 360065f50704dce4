"""The recipe's `tokenizer` section, and each entry of its `tokenizers`.

Everywhere, a tokenizer's name is its key under `tokenizers`, and None stands for the first: the recipe's `tokenizer`.
"""

import re
from collections.abc import Callable
from pathlib import Path
from typing import Literal, Self

from sft_assets.recipe.section import Section, Strings

BUILT_IN_TEMPLATES = ("chatml", "freqformer")


class TokenizerSpec(Section):
    name: str
    revision: str | None = None
    chat_template: str = "tokenizer"
    add_special_tokens: Strings = ()
    eos_token: str | None = None
    reference: Literal["tokenizer.json", "transformers"] | None = None
    trust_remote_code: bool = False

    def anchored(self, anchor: Callable[[str], str]) -> Self:
        """Returns the same section with its folder and its template's file, if it names them, made absolute."""
        is_folder = self.name.startswith((".", "~")) or Path(anchor(self.name)).is_dir()
        is_file = self.chat_template not in ("tokenizer", *BUILT_IN_TEMPLATES)
        return self.model_copy(
            update={
                "name": anchor(self.name) if is_folder else self.name,
                "chat_template": anchor(self.chat_template) if is_file else self.chat_template,
            }
        )


def section_of(name: str | None) -> str:
    """Returns a tokenizer's place in the recipe."""
    return f"tokenizers.{name}" if name else "tokenizer"


def with_keys_of(name: str | None, message: str) -> str:
    """Returns a message with each key that it names, such as `tokenizer.eos_token`, as that of this tokenizer."""
    if name is None:
        return message
    return re.sub(rf"(?<![\w/.-])tokenizer(?=\.({'|'.join(TokenizerSpec.model_fields)})\b)", section_of(name), message)


def tokens_label(name: str | None, source: str) -> str:
    """Returns what messages call a source's tokens. Those of a further tokenizer go by their asset and partition."""
    return f"{name}/tokens[{source}]" if name else source
