"""Encode the start of each source, writing nothing, to estimate what a build would make of it."""

import sys
from dataclasses import asdict, dataclass
from itertools import islice
from typing import Any

import numpy as np

from sft_assets.core.errors import UserError
from sft_assets.core.notes import Finding, Note, merge_findings, rule_counts, unused_columns
from sft_assets.kinds import kind_of
from sft_assets.recipe.checks import Checks
from sft_assets.recipe.source import SourceSpec
from sft_assets.shards.tally import Tally, add_tallies
from sft_assets.shards.unit_encoder import EncodedUnit, UnitEncoder
from sft_assets.sources.files import DataFile
from sft_assets.sources.raw import RawSource
from sft_assets.sources.readers import read_units
from sft_assets.sources.units import Blank, naming_file_in_errors
from sft_assets.tokenizer.decode import DecodedSegment
from sft_assets.tokenizer.text_encoder import EngineMismatch, TextEncoder

_SAMPLE_BYTES, _SAMPLE_ROWS, _SAMPLE_FILES = 1 << 19, 1000, 50
_SAMPLE_FACTORS = (1, 8, 64)  # a sample grows while it has no example
_ERROR_IN_ROWS = 2  # a source may have so many times the rows that its size suggests
_SEGMENT_CHARACTERS = 240


@dataclass(frozen=True)
class SourceEstimate:
    raw: RawSource
    tally: Tally  # of the sample
    lengths: np.ndarray  # [examples]: of a pair, with its longer answer
    scale: float  # the source's size over the sample's
    examples: list[dict[str, list[DecodedSegment]]]  # each by the titles of its parts
    findings: list[Finding]
    is_whole: bool  # the sample is all that a build would read

    def rejects_too_many(self, checks: Checks) -> bool:
        """Returns whether the sample's rejected rows alone are over the limit of the whole source."""
        most_rows = self.tally.read * self.scale * _ERROR_IN_ROWS
        return sum(checks.counted(self.tally.rejected).values()) > checks.max_rejected * most_rows

    def summary(self) -> dict[str, Any]:
        """Returns what `preview --json` gives."""
        raw, tally = self.raw, self.tally
        return {
            "kind": raw.shape.kind,
            "files": len(raw.listing.files),
            "bytes": raw.size,
            "rows": round(tally.read * self.scale),
            "whole": self.is_whole,
            "read": tally.read,
            "tokens": tally.tokens,
            "mask_ratio": tally.mask_ratio if kind_of(raw.shape).has_mask and tally.tokens else None,
            "rejected": tally.rejected,
            "first_rejected": list(tally.first_rejections.values()),
            "rules": rule_counts(self.findings),
            "unused_columns": unused_columns(self.findings),
            "examples": [
                [
                    {"part": title or None, **asdict(own.segment), "text": own.text}
                    for title, shown in parts.items()
                    for own in shown
                ]
                for parts in self.examples
            ],
        }


@dataclass(frozen=True)
class _FileSample:
    file: DataFile
    items: list[Any]
    notes: list[Note]


def estimate_source(
    raw: RawSource, spec: SourceSpec, text_encoder: TextEncoder, examples: int, checks: Checks
) -> SourceEstimate:
    for factor in _SAMPLE_FACTORS:
        estimate = _estimate_source(raw, spec, text_encoder, examples, factor)
        if estimate.tally.examples or estimate.is_whole or estimate.rejects_too_many(checks):
            break
    return estimate


def _estimate_source(
    raw: RawSource, spec: SourceSpec, text_encoder: TextEncoder, examples: int, factor: int
) -> SourceEstimate:
    try:
        samples, scale, is_whole = _sample(raw, spec, factor)
        kind = kind_of(raw.shape)
        encoder = UnitEncoder(text_encoder, kind, spec, raw.shape)
        units = [_encode(sample, encoder) for sample in samples]
    except UserError as error:
        raise UserError(f"{raw.key}: {error}") from None
    tally = add_tallies(unit.tally.placed(sample.file.name, 0) for sample, unit in zip(samples, units, strict=True))
    if spec.limit:
        scale = min(scale, spec.limit / tally.read)
    entries = ((unit.shard, entry) for unit in units for entry in range(unit.tally.examples))
    shown = [encoder.decode_parts(shard, entry, _SEGMENT_CHARACTERS) for shard, entry in islice(entries, examples)]
    findings = spec.unsettled(merge_findings([*raw.findings, *tally.findings]))
    lengths = np.concatenate([kind.sequence_lengths(unit.shard.ids.lengths, unit.shard.columns) for unit in units])
    return SourceEstimate(raw, tally, lengths, scale, shown, findings, is_whole or tally.read == spec.limit)


def _encode(sample: _FileSample, encoder: UnitEncoder) -> EncodedUnit:
    try:
        return encoder.encode(sample.items, 0, sample.notes)
    except EngineMismatch:  # the reference has taken that engine's place
        return encoder.encode(sample.items, 0, sample.notes)


def _sample(raw: RawSource, spec: SourceSpec, factor: int) -> tuple[list[_FileSample], float, bool]:
    """Returns the first rows, by file; how many times as many the source seems to have; and whether they are all."""
    samples, most_bytes = [], _SAMPLE_BYTES * factor
    wanted = min(_SAMPLE_ROWS * factor, spec.limit or sys.maxsize)
    size = seen = 0
    for number, file in enumerate(raw.listing.files, 1):
        unread = read_units(file, spec, raw.shape.column, most_bytes)
        units = list(islice(unread, 2))
        with naming_file_in_errors(file):
            items = [item for unit in units for item in unit.rows()]
        row_numbers = [row for row, item in enumerate(items, 1) if item is not Blank]
        if seen < wanted:
            last = max(row_numbers[: wanted - seen], default=0)
            samples.append(_FileSample(file, items[:last], [note for unit in units for note in unit.notes]))
        seen += len(row_numbers)
        may_go_on = next(unread, None) is not None
        size += sum(unit.size for unit in units) if may_go_on else file.size
        if seen and (may_go_on or size >= most_bytes or number >= _SAMPLE_FILES * factor):
            break
    if not seen:
        raise UserError("found no rows at the start of its files.")
    is_whole = number == len(raw.listing.files) and not may_go_on and seen <= wanted
    return samples, max(raw.size / max(size, 1), 1) * seen / min(seen, wanted), is_whole
