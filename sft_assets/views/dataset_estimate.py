"""Estimate a dataset's size from the samples of its sources."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from sft_assets.core.dataset_rules import Rules
from sft_assets.formats import OUTPUTS
from sft_assets.kinds import kind_of
from sft_assets.mixing.mix_inputs import resolve_rules
from sft_assets.mixing.selecting.weights import passes_by_source, sampled_shares
from sft_assets.recipe.selection import Target
from sft_assets.tokenizer.frozen import TokenizerInfo
from sft_assets.views.estimate import SourceEstimate


@dataclass(frozen=True)
class DatasetEstimate:
    max_length: int | None
    overlong: dict[str, float]  # the share of each source's rows
    rows: float  # that fit, before sampling and repeating
    examples: float
    tokens: float
    sizes: dict[str, float]  # bytes by format

    def summary(self) -> dict[str, Any]:
        """Returns what `preview --json` gives."""
        return {
            "examples": round(self.examples),
            "tokens": round(self.tokens),
            "bytes": {format: round(size) for format, size in self.sizes.items()},
            "max_length": self.max_length,
            "overlong": self.overlong,
        }


def estimate_dataset(target: Target, tokenizer: TokenizerInfo, estimates: dict[str, SourceEstimate]) -> DatasetEstimate:
    """Estimates a dataset's size. It takes an overlong row as cut at `max_length`, and ignores duplicates."""
    spec = target.spec
    sources = {key: estimates[key] for key in target.partitions}
    rules = resolve_rules(target, {key: source.raw.shape for key, source in sources.items()}, tokenizer)
    limit = rules.max_length or 2**32
    rows, examples_by_source, tokens, counted, overlong = {}, {}, {}, {}, {}
    for key, source in sources.items():
        lengths = _lengths_with_separators(source, rules)
        overlong[key] = float((lengths > limit).mean()) if len(lengths) else 0.0
        kept = lengths[lengths <= limit] if rules.overlong == "drop" else np.minimum(lengths, limit)
        pieces = len(kept)
        if rules.split_every and not kind_of(source.raw.shape).has_mask:
            kept, pieces, overlong[key] = lengths, int(np.ceil(lengths / limit).sum()), 0.0
        rows[key], examples_by_source[key] = len(kept) * source.scale, pieces * source.scale
        tokens[key] = float(kept.sum()) * source.scale * _stored_over_longest(source)
        counted[key] = int(tokens[key] * (1 if spec.shares_count == "tokens" else source.tally.mask_ratio))

    sampled = sampled_shares(target, rows)
    passes = passes_by_source(target, {key: int(counted[key] * sampled[key]) for key in sources})
    epochs = {key: sampled[key] * passes[key] * spec.epochs for key in sources}
    total = sum(tokens[key] * epochs[key] for key in sources)
    if rules.packed:
        examples = float(np.ceil(total / (rules.row_length or 1)))  # the last pack need not be full
    elif rules.chunk:
        examples = total / rules.chunk
    else:
        examples = sum(examples_by_source[key] * epochs[key] for key in sources)
    sizes = {format: OUTPUTS[format].writer.estimate_bytes(rules, examples, total) for format in target.formats}
    return DatasetEstimate(rules.max_length, overlong, sum(rows.values()), examples, total, sizes)


def _stored_over_longest(source: SourceEstimate) -> float:
    """Returns how many tokens a source has for each that `lengths` counts: 1, but for pairs."""
    return source.tally.tokens / max(int(source.lengths.sum()), 1)


def _lengths_with_separators(source: SourceEstimate, rules: Rules) -> np.ndarray:
    if kind_of(source.raw.shape).takes_separators:
        return source.lengths + len(rules.prefix) + len(rules.suffix)
    return source.lengths
