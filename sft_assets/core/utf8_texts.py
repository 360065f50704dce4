"""Texts that stay in UTF-8, as files hold them and engines take them. A `str` and back costs as much as encoding."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa


@dataclass(frozen=True)
class Utf8Texts(Sequence[str]):
    """Decodes a text only when it is asked for."""

    encoded: list[bytes]
    characters: int  # of them all

    @classmethod
    def of(cls, strings: pa.StringArray) -> "Utf8Texts":
        """Returns the texts of a whole array that is valid, and has no null."""
        offsets, data = (strings.buffers()[number] for number in (1, 2))
        used = np.frombuffer(data, np.int8)[: np.frombuffer(offsets, np.int32)[len(strings)]]
        starts_character = used >= -64  # any byte but 10xxxxxx
        return cls(strings.view(pa.binary()).to_pylist(), int(np.count_nonzero(starts_character)))

    def __len__(self) -> int:
        return len(self.encoded)

    def __getitem__(self, index: Any) -> Any:
        found = self.encoded[index]
        return list(map(bytes.decode, found)) if isinstance(index, slice) else found.decode()

    def __iter__(self) -> Iterator[str]:
        return map(bytes.decode, self.encoded)


def count_characters(texts: Sequence[str]) -> int:
    return texts.characters if isinstance(texts, Utf8Texts) else sum(map(len, texts))
