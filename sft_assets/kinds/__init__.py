"""The kinds of row. Each module has all that is particular to its kind: how to detect, read, encode and cut it."""

from sft_assets.kinds.base import RowKind
from sft_assets.kinds.chat import Chat
from sft_assets.kinds.preference import Preference
from sft_assets.kinds.pretokenized import PretokenizedChat, PretokenizedText
from sft_assets.kinds.prompts import Prompts
from sft_assets.kinds.text import Text
from sft_assets.kinds.unpaired import Unpaired
from sft_assets.sources.raw import Shape

# By the name that a manifest gives them.
KINDS: dict[str, RowKind] = {
    "chat": Chat(),
    "text": Text(),
    "preference": Preference(),
    "unpaired": Unpaired(),
    "prompts": Prompts(),
}
_PRETOKENIZED: dict[str, RowKind] = {"chat": PretokenizedChat(), "text": PretokenizedText()}


def kind_of(shape: Shape) -> RowKind:
    return (_PRETOKENIZED if shape.tokenized else KINDS)[shape.kind]
