"""The `tokenizers` library: the judge of every engine, and the one that handles hard cases."""

import re
import secrets
from collections.abc import Sequence
from functools import cached_property, lru_cache

import msgspec
import numpy as np
from tokenizers import AddedToken, Tokenizer

from sft_assets.core.errors import RowRejected

Span = tuple[int, int]


class Reference:
    """A tokenizer as the `tokenizers` library runs it. Its ids are right by definition."""

    def __init__(self, definition: str) -> None:
        self._definition = definition
        self.tokenizer = self._load()
        self.added = self.tokenizer.get_added_tokens_decoder()
        self.special_ids = {token.content: id for id, token in self.added.items() if token.special}
        longest_first = sorted(self.special_ids, key=len, reverse=True)
        self.special_pattern = re.compile("|".join(map(re.escape, longest_first)) or "(?!)")
        self._initials = {text[0] for text in self.special_ids}

    @classmethod
    @lru_cache(maxsize=1)  # a build decodes its sources' samples, and then each report's
    def for_decoding(cls, definition: str) -> "Reference":
        """Loads a tokenizer that can only decode: it leaves out the merges, which take most of the loading."""
        sections = msgspec.json.decode(definition, type=dict[str, msgspec.Raw])
        model = msgspec.json.decode(sections["model"], type=dict[str, msgspec.Raw])
        return cls(msgspec.json.encode({**sections, "model": {**model, "merges": []}}).decode())

    def spells_special(self, text: str) -> bool:
        """Tells whether the text contains the spelling of a special token."""
        for initial in self._initials:
            if initial in text:  # far quicker than the pattern, and usually false
                return self.special_pattern.search(text) is not None
        return False

    def encode(self, text: str) -> np.ndarray:
        (encoding,) = self.tokenizer.encode_batch_fast([text], add_special_tokens=False)
        return np.array(encoding.ids, np.uint32)

    def encode_all(self, texts: list[str]) -> list[list[int]]:
        return [encoding.ids for encoding in self.tokenizer.encode_batch_fast(texts, add_special_tokens=False)]

    def encode_aligned(self, text: str) -> tuple[np.ndarray, np.ndarray]:
        """Returns the ids, and the character at which each token stops."""
        return _aligned(self.tokenizer, text)

    def encode_literal(self, text: str, controls: Sequence[Span] = ()) -> tuple[np.ndarray, np.ndarray]:
        """Encodes as `encode_aligned` does, but only the spans in `controls` become special tokens.

        The controls are swapped for aliases rather than cut out, since a SentencePiece tokenizer encodes
        the start of a text differently from what follows a special token.
        """
        tokenizer, aliases, original_ids = self._literal
        pieces = []
        cursor = 0
        alias_stops, growth = [0], [0]  # where each alias stops, and how much the text has grown by then
        for start, stop in controls:
            alias = aliases[text[start:stop]]
            pieces += [text[cursor:start], alias]
            growth.append(growth[-1] + len(alias) - (stop - start))
            alias_stops.append(stop + growth[-1])
            cursor = stop
        ids, stops = _aligned(tokenizer, "".join([*pieces, text[cursor:]]))
        if np.isin(ids, self._control_ids).any():
            raise RowRejected(
                "control_text",
                "the text spells a special token that this tokenizer has no other way to encode. "
                "Set `special_tokens_in_text: parse` to accept it as that token.",
            )
        latest_alias = np.searchsorted(alias_stops, stops, side="right") - 1  # [tokens]
        return original_ids[ids], stops - np.array(growth)[latest_alias]

    @cached_property
    def surroundings(self) -> tuple[np.ndarray, np.ndarray]:
        """The ids that the tokenizer puts before and after a text when it is asked to add its special tokens."""
        encoding = Tokenizer.from_str(self._definition).encode("a")
        text_positions = [position for position, sequence in enumerate(encoding.sequence_ids) if sequence is not None]
        before = encoding.ids[: text_positions[0]]
        after = encoding.ids[text_positions[-1] + 1 :]
        return np.array(before, np.uint32), np.array(after, np.uint32)

    def decode(self, ids: np.ndarray) -> str:
        return str(self.tokenizer.decode(ids.tolist(), skip_special_tokens=False))

    @cached_property
    def _literal(self) -> tuple[Tokenizer, dict[str, str], np.ndarray]:
        """A tokenizer that reads special tokens as text, their aliases, and the id that each of its ids means."""
        tokenizer = self._load()
        tokenizer.encode_special_tokens = True
        nonce = secrets.token_hex(8)
        aliases = {text: f"<{nonce}x{id}>" for text, id in self.special_ids.items()}
        alias_by_id = {id: aliases[text] for text, id in self.special_ids.items()}
        tokenizer.add_tokens(
            [
                AddedToken(alias_by_id[id], lstrip=token.lstrip, rstrip=token.rstrip, normalized=token.normalized)
                for id, token in self.added.items()
                if token.special
            ]
        )
        original_ids = np.arange(max(tokenizer.get_vocab().values()) + 1, dtype=np.uint32)
        for id, alias in alias_by_id.items():
            original_ids[tokenizer.token_to_id(alias)] = id
        return tokenizer, aliases, original_ids

    @cached_property
    def _control_ids(self) -> list[int]:
        """The special ids that plain text must not give: all but the unknown token, which any text may come out as."""
        unknown = getattr(self.tokenizer.model, "unk_token", None) or "<unk>"
        return [id for text, id in self.special_ids.items() if text != unknown]

    def _load(self) -> Tokenizer:
        tokenizer = Tokenizer.from_str(self._definition)
        tokenizer.post_processor = None  # it adds nothing here, and would trim spaces off the offsets
        return tokenizer


def _aligned(tokenizer: Tokenizer, text: str) -> tuple[np.ndarray, np.ndarray]:
    encoding = tokenizer.encode(text, add_special_tokens=False)
    stops = np.array(encoding.offsets, np.int64).reshape(-1, 2)[:, 1]
    return np.array(encoding.ids, np.uint32), np.maximum.accumulate(stops)
