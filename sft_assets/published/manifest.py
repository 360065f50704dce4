"""`manifest.json`: what a published dataset holds, and what it was made from."""

from collections import Counter
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import msgspec

from sft_assets.core.errors import Damaged
from sft_assets.core.layouts import LAYOUTS, Layout
from sft_assets.core.notes import ReportedWarning, RuleCount

# Version 2 has pairs, votes and prompts. Chat and text are still written as 1, so that release 0.1 opens them.
SEQUENCES_VERSION, PARTS_VERSION = 1, 2


class Account(msgspec.Struct, frozen=True):
    """What became of one source's rows: read = written + unused + rejected."""

    read: int
    written: int
    unused: int
    rejected: dict[str, int]


def rejected_by_reason(accounts: Iterable[Account]) -> Counter[str]:
    return sum((Counter(account.rejected) for account in accounts), Counter[str]())


class Contribution(msgspec.Struct, frozen=True):
    """What one source gives to a dataset. Tokens are those of the training split, unless named otherwise."""

    kind: str
    commit: str | None
    tokens: int
    trained_tokens: int
    validation_tokens: int
    share: float  # of tokens
    trained_share: float
    epochs: float  # above 1, the source had to repeat
    cut: int  # examples shortened to `max_length`
    dropped_tokens: int  # cut by `max_length` or `wrap`, or in a tail that fills no chunk
    notes: dict[str, int]


class TokenAccount(msgspec.Struct, frozen=True):
    """What became of one source's tokens, with BOS and EOS: read + repeated = written + cut + left out + unused."""

    read: int  # of the rows that were tokenized
    repeated: int  # what further passes over them add
    written: int  # in both splits
    cut: dict[str, int]  # off rows that are used, by `max_length` or `wrap`
    left_out: dict[str, int]  # by the reason in the ledger
    unused: dict[str, int]  # by `sample`, `repeat` or `shares`, or in a `tail`


class Histograms(msgspec.Struct, frozen=True):
    """The lengths and the mask ratios of the training split."""

    lengths: dict[int, int]  # by bit length: of examples, rows in packs, or prompts with their longer answer
    mask_ratios: list[int]  # examples, by tenths


class Balance(msgspec.Struct, frozen=True):
    """How the pairs, votes or prompts of the training split divide, once they are cut."""

    examples: dict[str, int]  # `chosen_longer`, `same_length` and `rejected_longer`; or `good` and `bad`
    tokens: dict[str, int]  # by part

    @classmethod
    def total(cls, balances: Iterable["Balance"]) -> "Balance":
        examples, tokens = Counter[str](), Counter[str]()
        for own in balances:
            examples.update(own.examples)
            tokens.update(own.tokens)
        return cls(dict(examples), dict(tokens))


class SplitSummary(msgspec.Struct, frozen=True):
    examples: int
    tokens: int
    trained_tokens: int
    tokens_by_kind: dict[str, int]


class FileEntry(msgspec.Struct, frozen=True):
    size: int
    xxh128: str


class TokenizerEntry(msgspec.Struct, frozen=True):
    name: str
    commit: str | None
    vocab_size: int
    bos_id: int | None
    eos_id: int | None
    pad_id: int
    template_date: str


class MatchSample(msgspec.Struct, frozen=True):
    """A row that curating left out, beside what it matched, so that a person can judge the threshold."""

    reason: str  # `near_duplicate` or `contaminated`
    row: str  # the one left out, as `SOURCE:FILE:ROW`
    match: str  # as the ledger has it
    score: float
    text: str  # of the row; of a long one, the part that matches
    matched_text: str


class Manifest(msgspec.Struct, frozen=True):
    format_version: int
    dataset: str
    fingerprints: dict[str, str]
    tokenizer: TokenizerEntry
    settings: dict[str, Any]
    formats: list[str]
    row_length: int | None
    masked: bool
    packed: bool
    splits: dict[str, SplitSummary]
    sources: dict[str, Account]
    mix: dict[str, Contribution]
    warnings: list[str]
    files: dict[str, FileEntry]
    # On an object store, the folder beside the manifest that the files are in.
    folder: str = "."
    # Release 0.1 wrote none of these.
    warning_details: list[ReportedWarning] = []  # beside `warnings`
    unused_columns: dict[str, list[str]] = {}  # by source
    rules: dict[str, list[RuleCount]] = {}  # by source, for those that have any
    matches: list[MatchSample] = []
    tokens: dict[str, TokenAccount] = {}  # by source
    histograms: Histograms | None = None
    shared_prompts: int | None = None  # validation rows whose first question is also in training
    kind: str | None = None  # for pairs, votes and prompts
    balance: dict[str, Balance] = {}  # by source

    @property
    def layout(self) -> Layout | None:
        return LAYOUTS[self.kind] if self.kind else None

    @property
    def has_whole_rows(self) -> bool:
        """Whether no document goes on from one example into another."""
        return not (self.settings.get("chunk") or self.settings.get("overlong") == "split")

    @property
    def plural(self) -> str:
        """What people call its examples."""
        if self.layout:
            return self.layout.plural
        return "packs" if self.packed else "examples"

    def noun_for(self, count: int) -> str:
        """Returns what people call so many of its examples."""
        return self.plural.removesuffix("s") if count == 1 else self.plural


def read_manifest(folder: Path) -> Manifest:
    """Returns a dataset's manifest. Raises `Damaged` if it is unsound, or of a later release."""
    where = folder / "manifest.json"
    data = where.read_bytes()
    try:
        version = msgspec.json.decode(data, type=dict).get("format_version")
        if version not in (SEQUENCES_VERSION, PARTS_VERSION):
            raise Damaged(
                f"{where} has format_version {version}; this sft-assets reads up to {PARTS_VERSION}. Upgrade it."
            )
        manifest = msgspec.json.decode(data, type=Manifest)
    except (ValueError, RecursionError) as error:
        raise Damaged(f"{where} is not a manifest of sft-assets: {error}") from None
    if not (manifest.formats and manifest.splits):
        raise Damaged(f"{where} is damaged: it lists no format, or no split.")
    if manifest.kind is not None and manifest.kind not in LAYOUTS:
        raise Damaged(f"{where} is of the kind {manifest.kind!r:.40}, which this sft-assets can't read. Upgrade it.")
    for name in (manifest.folder, manifest.dataset, *manifest.formats, *manifest.splits, *manifest.files):
        if not _is_inner_path(name):
            raise Damaged(f"{where} is damaged: {name!r:.80} is not a name within the dataset's folder.")
    return manifest


def _is_inner_path(name: str) -> bool:
    return "\0" not in name and all(part != ".." and 0 < len(part.encode()) < 256 for part in name.split("/"))
