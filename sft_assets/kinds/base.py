"""What the pipeline asks of a kind of row."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from enum import IntEnum
from typing import Any, Protocol

import numpy as np
import pyarrow as pa

from sft_assets.core.dataset_rules import Rules
from sft_assets.core.encoded_rows import EncodedRows
from sft_assets.core.layouts import Part, Parts
from sft_assets.core.notes import UNUSED_COLUMN, Finding
from sft_assets.core.ragged import Ragged
from sft_assets.recipe.dataset import DatasetSpec
from sft_assets.recipe.source import SourceSpec
from sft_assets.rows.dialects.fields import Row
from sft_assets.rows.edits import FindEdits
from sft_assets.rows.rules.base import Rule
from sft_assets.rows.texts import RoleText
from sft_assets.sources.files import DataFile
from sft_assets.sources.raw import Shape
from sft_assets.sources.readers import stored_columns
from sft_assets.tokenizer.frozen import TokenizerInfo
from sft_assets.tokenizer.text_encoder import TextEncoder


@dataclass(frozen=True)
class FirstRows:
    """The start of a source, from which its shape is detected."""

    file: DataFile
    spec: SourceSpec
    rows: list[Any]
    objects: list[Row]  # those that are objects, with lower-case keys
    columns: list[str]

    @property
    def listed_columns(self) -> str:
        return ", ".join(self.columns[:20]) or "(none)"

    def unused(self, used: Iterable[str | None]) -> tuple[Finding, ...]:
        """Returns a finding for each column besides these."""
        names = {name.lower() for name in used if name}
        # Of a columnar file, it may be that only the column that the source names has been read.
        stored = None if self.spec.transform else stored_columns(self.file, self.spec)
        columns = [column.lower() for column in stored or self.columns]
        return tuple(Finding(UNUSED_COLUMN.about(column)) for column in columns if column not in names)


class RowReader(Protocol):
    """Takes one source's rows to their content, which is a type of the kind's own, such as a `Conversation`."""

    def read(self, row: Any) -> Any:
        """Returns the content of a stored row, whatever the tokenizer, or raises `RowRejected`."""
        ...

    def identify(self, content: Any) -> int:
        """Returns the row's id."""
        ...


class RowEncoder(Protocol):
    """Takes the contents of one source's rows to tokens."""

    def encode(self, contents: Sequence[Any]) -> EncodedRows: ...


class Fate(IntEnum):
    """What a dataset does with an example. The names after `cut` are reasons for a drop."""

    whole = 0
    cut = 1
    identical_pair = 2  # after the cut
    too_long = 3
    nothing_to_train = 4
    duplicate = 5
    near_duplicate = 6
    contaminated = 7


class StoredExamples(Protocol):
    """What cutting needs of a shard."""

    @property
    def ids(self) -> Ragged: ...

    @property
    def segments(self) -> Ragged: ...

    @property
    def columns(self) -> pa.StructArray | None: ...


@dataclass(frozen=True)
class Fit:
    """What a dataset's rules keep of each of a shard's examples. All arrays are [examples]."""

    lengths: np.ndarray  # with any separators
    trained: np.ndarray
    mask_checksums: np.ndarray  # equal where the same tokens are trained
    fates: np.ndarray
    kept_ids: dict[int, np.ndarray] | None = None  # of each example that is cut, unless that keeps just its start


class RowKind(ABC):
    """One kind of row. The methods come in the order in which a build calls them, and most have a default."""

    has_mask = False  # some of its tokens are not trained
    has_prompts = False  # its rows ask something, and have a `prompt_hash`
    takes_separators = False  # a dataset puts its `bos` and `eos` round each example
    encodes_rows_apart = True  # the rows beside one change nothing of it, so small files may share a batch
    default_max_length: int | None = None
    dataset_keys: tuple[str, ...] = ()  # those that act on this kind and not on all
    roles: tuple[str, ...] = ()  # of its texts, as `drop_matching` names them; ids have none

    # Reading

    @abstractmethod
    def reader(self, spec: SourceSpec, shape: Shape) -> RowReader: ...

    def texts(self, content: Any) -> list[RoleText]:
        """Returns a content's texts as people wrote them, in order and each with its role. Ids have none."""
        return []

    def curated_texts(self, content: Any) -> list[RoleText]:
        """Returns `texts`, with any mark by which curating tells rows apart that say the same."""
        return self.texts(content)

    def edit_texts(self, content: Any, edit: FindEdits) -> Any:
        """Returns a content with the edits that `edit` finds in each of its texts."""
        return content

    def has_something_to_train(self, content: Any) -> bool:
        """Tells whether a content could give an example, under any tokenizer."""
        return True

    def content_rules(self, spec: SourceSpec) -> list[Rule]:
        """Returns the source's rules that act on this kind's content, in order."""
        if not spec.rule_keys:
            return []
        from sft_assets.rows.rules.table import content_rules

        return content_rules(spec, self)

    def on_prompt(self, rule: Rule) -> Rule:
        """Returns a rule of conversations as one of this kind's content."""
        return rule

    def prompt_hash(self, content: Any) -> int:
        """Returns a hash of the first thing that a content asks, or 0 for a kind without prompts."""
        return 0

    # Tokenizing

    def token_inputs(self, tokenizer: TokenizerInfo) -> dict[str, str]:
        """Returns a fingerprint of each thing besides the source that decides its tokens, by its name for users."""
        return {"the vocabulary": tokenizer.vocabulary_fingerprint}

    @abstractmethod
    def encoder(self, text_encoder: TextEncoder, spec: SourceSpec, shape: Shape) -> RowEncoder: ...

    def shown_parts(self, length: int, columns: dict[str, Any]) -> list[Part]:
        """Returns the parts of a shard's example that has so many tokens, and these values in the shard's columns."""
        return [Part("", 0, length)]

    def sequence_lengths(self, lengths: np.ndarray, columns: pa.StructArray | None) -> np.ndarray:
        """Returns the longest sequence that a model sees of each of a shard's examples."""
        return lengths

    def with_default_mask(self, segments: Ragged) -> Ragged:
        """Returns a shard's segments as a dataset that sets no policy would train them."""
        return segments

    # Mixing

    def check_dataset(self, name: str, spec: DatasetSpec, source: str) -> None:  # noqa: B027
        """Raises `UserError` if a dataset has settings that make no sense for this kind."""

    @abstractmethod
    def fit(self, stored: StoredExamples, rules: Rules) -> Fit:
        """Cuts a shard's examples to a dataset's length."""

    def balance_groups(self, parts: Parts) -> dict[str, np.ndarray]:
        """Returns each group that the manifest's `balance` counts, such as `good`, with which examples are in it."""
        return {}

    @abstractmethod
    def published_segments(
        self, segments: Ragged, columns: pa.StructArray | None, lengths: np.ndarray, rules: Rules
    ) -> Ragged:
        """Returns the segments that a dataset publishes for these examples, of which it keeps `lengths` tokens."""
