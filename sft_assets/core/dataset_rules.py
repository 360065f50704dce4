"""A dataset's settings, resolved against its sources and its tokenizer."""

import msgspec
import numpy as np

from sft_assets.core.layouts import LAYOUTS, Layout

DEFAULT_MAX_LENGTH = 4096  # where there must be one: for chat, and for packs


class Rules(msgspec.Struct, frozen=True):
    """The settings that turn a row of a shard into tokens of an example."""

    max_length: int | None
    overlong: str
    train_on: tuple[str, ...]
    last_turn_only: bool
    prefix: tuple[int, ...]  # before each document
    suffix: tuple[int, ...]  # after each document
    chunk: int | None
    packed: bool
    masked: bool  # some source has a loss mask
    sentences: bool  # each document keeps its sentences, as segments
    vocab_size: int
    pad_id: int
    eos_id: int | None
    pad_multiple: int = 1  # Megatron-Bridge pads each sequence of a pack, less its last token, to a multiple of this
    kind: str | None = None  # for pairs, votes and prompts

    @property
    def layout(self) -> Layout | None:
        return LAYOUTS[self.kind] if self.kind else None

    def room_in_pack(self, lengths: np.ndarray) -> np.ndarray:
        """Returns how much of a pack each row takes: its length, or more if Megatron-Bridge pads it."""
        if self.pad_multiple == 1:
            return lengths
        inputs = lengths.astype(np.int64) - 1
        return np.maximum(lengths, inputs + -inputs % self.pad_multiple)

    @property
    def row_length(self) -> int | None:
        return self.chunk or self.max_length

    @property
    def split_every(self) -> int | None:
        """The length after which a document goes on in another example, if it is not joined to others."""
        return self.max_length if self.overlong == "split" else None

    @property
    def cut_every(self) -> int | None:
        """The length of the pieces that a long document becomes, if it becomes several."""
        return self.chunk or self.split_every
