"""What changed between two builds: in their rows, in their tokens, and in what they were made from."""

from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from sft_assets.core.ragged import in_blocks
from sft_assets.published.build import build_name
from sft_assets.published.inputs import read_inputs
from sft_assets.published.manifest import FileEntry, Manifest
from sft_assets.published.row_table import require_known
from sft_assets.questions.causes import causes
from sft_assets.questions.published_folder import Published
from sft_assets.questions.row_pairing import Change, Table, pair_rows

_CAUSES_IN_A_LINE = 2
_OF_THE_RELEASE = "{} is from an earlier release, and has no row ids and no record of its files or its sources' keys."
_BY_TOKENS = "Rows are known by their tokens instead, so one that is tokenized differently counts as removed and added."
_NO_ROWS = "Its rows can't be compared: that takes an output with tokens, and documents that are not cut into chunks."
_OTHER_RELEASE = "another release of sft-assets built it"
_OWN_DRAWS = ", which draws and shuffles rows in its own way"
_SAME_BYTES = "the same bytes in every output"
_NO_CAUSE = (
    "no recorded input differs. That leaves the version of sft-assets, what a `transform` imports or reads, "
    "and a file that is not hashed, since its source has a `limit`"
)


@dataclass(frozen=True)
class OldAndNew:
    old: float
    new: float


@dataclass(frozen=True)
class SourceChange:
    counts: dict[str, int] | None
    tokens: OldAndNew  # in training, like the share
    share: OldAndNew


@dataclass(frozen=True)
class Diff:
    builds: tuple[str, str]
    counts: dict[str, int] | None  # of written rows; None if they can't be compared
    tokens: OldAndNew
    same_bytes: bool  # in every file of every output
    sources: dict[str, SourceChange]
    causes: list[str]
    lacks: list[str]
    drawn: list[tuple[Change, np.void | None, np.void | None]] = field(default_factory=list)  # old and new ROWs

    @property
    def headline(self) -> str:
        if not self.same_bytes:
            return f"{self._rows_in_words}; {self._tokens_in_words}"
        return _SAME_BYTES if self.counts is None else f"{self._rows_in_words}; {_SAME_BYTES}"

    @property
    def _rows_in_words(self) -> str:
        if self.counts is None:
            return "rows not compared"
        changed = [f"{count:,} {name}" for name, count in self.counts.items() if count and name != "same"]
        same = self.counts["same"]
        return f"rows {', '.join(changed)}, {same:,} the same" if changed else f"all {same:,} rows the same"

    @property
    def _tokens_in_words(self) -> str:
        old, new = self.tokens.old, self.tokens.new
        return (
            f"train tokens {new - old:+,} ({(new - old) / max(old, 1):+.1%})" if old != new else "as many train tokens"
        )

    @property
    def summary(self) -> str:
        """Returns the whole comparison as one line."""
        more = [f"{len(self.causes) - _CAUSES_IN_A_LINE:,} more"] if len(self.causes) > _CAUSES_IN_A_LINE else []
        parts = [self.headline, *self.causes[:_CAUSES_IN_A_LINE], *more]
        return f"since build {self.builds[0]}: {'; '.join(parts)}"


def diff(old: Published, new: Published, *, may_read_tokens: bool = True, scratch: Path | None = None) -> Diff:
    """Compares two builds. It reads their tokens only if one has no row table."""
    keys = list({**new.manifest.sources, **old.manifest.sources})
    lacks = [_OF_THE_RELEASE.format(one.home) for one in (old, new) if one.rows is None]
    tables = [old.rows, new.rows]
    if lacks and may_read_tokens:
        from sft_assets.questions.rows_by_tokens import rows_by_tokens  # a build doesn't wait for this import

        tables = [rows_by_tokens(old), rows_by_tokens(new)]
    before, after = tables
    counts, drawn = None, []
    if before is not None and after is not None:
        pairing = pair_rows(_table(old, before, keys), _table(new, after, keys), len(keys), scratch)
        counts = pairing.counts
        drawn = [(own.change, _at(before, own.old), _at(after, own.new)) for own in pairing.samples]
    if lacks:
        lacks.append(_NO_ROWS if counts is None else _BY_TOKENS)

    found = causes(old.manifest, new.manifest, read_inputs(old.folder), read_inputs(new.folder))
    same_bytes = _output_files(old.manifest) == _output_files(new.manifest)
    if (old.rows is None) != (new.rows is None):
        found.append(_OTHER_RELEASE if same_bytes else _OTHER_RELEASE + _OWN_DRAWS)
    return Diff(
        builds=(build_name(old.manifest), build_name(new.manifest)),
        counts=None if counts is None else _by_name(counts.sum(axis=0)),
        tokens=OldAndNew(*(sum(own.tokens for own in one.manifest.mix.values()) for one in (old, new))),
        same_bytes=same_bytes,
        sources={key: _of_source(old, new, key, None if counts is None else counts[n]) for n, key in enumerate(keys)},
        causes=found or ([_NO_CAUSE] if drawn and not lacks else []),
        lacks=lacks,
        drawn=drawn,
    )


def _output_files(manifest: Manifest) -> dict[str, FileEntry]:
    return {name: entry for name, entry in manifest.files.items() if name.partition("/")[0] in manifest.formats}


def _table(dataset: Published, rows: np.ndarray, keys: list[str]) -> Table:
    for block in in_blocks(len(rows)):
        require_known(rows[block], len(dataset.files), dataset.folder)
    numbers = {key: number for number, key in enumerate(keys)}
    return Table(rows, np.array([numbers[source] for source, _ in dataset.files], np.uint32))


def _at(rows: np.ndarray, position: int | None) -> np.void | None:
    return None if position is None else rows[position]


def _by_name(counts: np.ndarray) -> dict[str, int]:
    return {change.name: int(counts[change]) for change in Change}


def _of_source(old: Published, new: Published, key: str, counts: np.ndarray | None) -> SourceChange:
    shares = [one.manifest.mix.get(key) for one in (old, new)]
    return SourceChange(
        counts=None if counts is None else _by_name(counts),
        tokens=OldAndNew(*(own.tokens if own else 0 for own in shares)),
        share=OldAndNew(*(own.share if own else 0.0 for own in shares)),
    )
