"""`sft-assets preview`: show what a build would make of each source, and write nothing."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np

from sft_assets.cli.document import Document, Failed
from sft_assets.core.errors import UserError
from sft_assets.core.notes import RuleCount, rule_counts, unused_columns
from sft_assets.core.shortening import shortened
from sft_assets.core.warnings import warnings_of
from sft_assets.kinds import kind_of
from sft_assets.mixing.mix_inputs import resolve_rules
from sft_assets.mixing.recording.plan_warnings import idle_dataset_keys
from sft_assets.pipeline.location import store_for
from sft_assets.recipe.benchmark import BenchmarkSpec
from sft_assets.recipe.load import load_recipe
from sft_assets.recipe.partitions import Partition, match_keys
from sft_assets.recipe.selection import Selection, Target, select_all
from sft_assets.recipe.tokenizer import tokens_label, with_keys_of
from sft_assets.stages.freeze import naming_keys_of, stored_tokenizer
from sft_assets.stages.pin import pin
from sft_assets.store.distrust import distrusts, engines_of
from sft_assets.store.store import Store
from sft_assets.tokenizer.decode import DecodedSegment
from sft_assets.tokenizer.frozen import FrozenTokenizer, TokenizerInfo
from sft_assets.tokenizer.loading import load_tokenizer
from sft_assets.tokenizer.text_encoder import TextEncoder
from sft_assets.views import console
from sft_assets.views.charts import abbreviate
from sft_assets.views.console import say
from sft_assets.views.dataset_estimate import DatasetEstimate, estimate_dataset
from sft_assets.views.escaping import one_line
from sft_assets.views.estimate import SourceEstimate, estimate_source
from sft_assets.views.forecast import source_forecasts, why_empty
from sft_assets.views.rule_examples import RuleExample, rule_examples

_MOST_SEGMENTS = 24
_ITEM_CHARACTERS = 300


def show_preview(path: Path, sources: list[str], examples: int) -> Document:
    """Shows each source and dataset, and fails if the build surely would."""
    console.show_log(logging.WARNING)
    recipe = load_recipe(path)
    selection = select_all(recipe)
    keys = match_keys(sources or ["*"], selection.partitions, "--source")
    preview = _Preview(store_for(recipe), examples)
    for part in selection.by_tokenizer():
        if own_keys := [key for key in keys if key in part.partitions]:
            with preview.noting_problems():
                preview.show_part(part, own_keys, with_benchmarks=not sources)
    if preview.problems:
        raise Failed("\n".join(dict.fromkeys(preview.problems)), preview.document)
    return preview.document


class _Preview:
    def __init__(self, store: Store, examples: int) -> None:
        self._store, self._examples = store, examples
        self.document: Document = {"sources": {}, "benchmarks": {}, "datasets": {}}
        self.problems: list[str] = []

    @contextmanager
    def noting_problems(self) -> Iterator[None]:
        try:
            yield
        except UserError as error:
            self.problems.append(str(error))

    def show_part(self, part: Selection, keys: list[str], with_benchmarks: bool) -> None:
        """Shows some of a tokenizer's sources, and the datasets that have no others."""
        encoder, estimates = _encoder_of(part, self._store.for_tokenizer(part.tokenizer_name)), {}
        info, gap = encoder.info, "\n" * bool(self.document["sources"])
        say(f"{gap}{info.name}: {info.vocab_size:,} tokens, encoded by {encoder.engine_name}. + marks what is trained.")
        for warning in info.warnings:
            console.show_warning(with_keys_of(part.tokenizer_name, warning))
        for key in keys:
            with self.noting_problems(), naming_keys_of(part.tokenizer_name):
                estimates[key] = self._source(part.tokenizer_name, part.partitions[key], encoder)
        for name, benchmark in part.benchmarks.items():
            if with_benchmarks and name not in self.document["benchmarks"]:
                with self.noting_problems():
                    self.document["benchmarks"][name] = _show_benchmark(name, benchmark, self._store)
        for target in part.targets.values():
            if estimates.keys() >= target.partitions.keys():
                with self.noting_problems():
                    self._dataset(target, info, estimates)

    def _source(self, tokenizer_name: str | None, partition: Partition, encoder: TextEncoder) -> SourceEstimate:
        label = tokens_label(tokenizer_name, partition.key)
        source = pin(partition, self._store, read=False)
        ruled = rule_examples(source.raw, source.spec, source.kind)
        estimate = estimate_source(source.raw, source.spec, encoder, self._examples, partition.checks)
        forecasts = source_forecasts(label, estimate, partition.checks)
        self.problems += [forecast.message for forecast in forecasts if forecast.is_sure]
        warnings = [with_keys_of(tokenizer_name, own.message) for own in warnings_of(label, estimate.findings)]
        warnings += [forecast.message for forecast in forecasts if not forecast.is_sure]
        _show_source(label, estimate, ruled, warnings)
        self.document["sources"][label] = estimate.summary() | {"warnings": warnings}
        return estimate

    def _dataset(self, target: Target, tokenizer: TokenizerInfo, estimates: dict[str, SourceEstimate]) -> None:
        dataset, warnings = estimate_dataset(target, tokenizer, estimates), _idle_keys(target, tokenizer, estimates)
        _show_dataset(target, dataset, warnings)
        self.document["datasets"][target.name] = dataset.summary() | {"warnings": warnings}
        if why := why_empty(target, dataset, estimates):
            self.problems.append(f"datasets.{target.name} would have no training examples. {why}")


def _encoder_of(part: Selection, store: Store) -> TextEncoder:
    is_frozen = stored_tokenizer(part.tokenizer, store)
    with naming_keys_of(part.tokenizer_name):
        tokenizer = FrozenTokenizer.load(store.root.tokenizer) if is_frozen else load_tokenizer(part.tokenizer)
    return TextEncoder(tokenizer, engines_of(distrusts(store), tokenizer.info.vocabulary_fingerprint))


def _show_source(key: str, source: SourceEstimate, ruled: dict[str, list[RuleExample]], warnings: list[str]) -> None:
    raw, tally = source.raw, source.tally
    files = len(raw.listing.files)
    say(f"\n{key}", "bold")
    say(f"{raw.shape.description}; {files:,} file{'s' * (files > 1)}, {console.size(raw.size)}")
    extent = (
        f"all {tally.read:,} rows"
        if source.is_whole
        else f"the first {tally.read:,} of about {abbreviate(tally.read * source.scale)} rows"
    )
    if tally.examples:
        median, high = np.percentile(source.lengths, [50, 95])
        ratio = f"mask ratio {tally.mask_ratio:.3f}; " if kind_of(raw.shape).has_mask else ""
        extent += f": {ratio}length median {median:,.0f}, 95% within {high:,.0f}, longest {source.lengths.max():,}"
    say(extent)
    for rule in rule_counts(source.findings):
        _show_rule(rule, ruled.get(rule.rule, []))
    for reason, count in tally.rejected.items():
        if reason == "filtered":
            continue
        first = tally.first_rejections[reason]
        example = f"{first.file}, row {first.row}: {first.detail}"
        say(f"rejected: {count:,} {reason} ({count / tally.read:.1%}), such as {example}", "yellow")
    if columns := unused_columns(source.findings):
        say(f"columns not used: {', '.join(columns)}")
    for warning in warnings:
        say(warning, "yellow")
    for parts in source.examples:
        say("")
        for title, shown in parts.items():
            _show_part(title, shown)


def _show_part(title: str, shown: list[DecodedSegment]) -> None:
    if title:
        say(f"{title}: {sum(own.segment.stop - own.segment.start for own in shown):,} tokens", "bold")
    console.show_segments(shown[:_MOST_SEGMENTS])
    if more := len(shown[_MOST_SEGMENTS:]):
        say(f"  and {more} more segment{'s' * (more > 1)}", "dim")


def _show_rule(count: RuleCount, examples: list[RuleExample]) -> None:
    say(str(count))
    for example in examples if count.filtered or count.edited else ():
        say(f"  {example.file}, row {example.row}: {example.why or 'before and after'}", "dim")
        for line in example.before:
            say(f"    - {line}", "red")
        for line in example.after:
            say(f"    + {line}", "green")


def _idle_keys(target: Target, tokenizer: TokenizerInfo, estimates: dict[str, SourceEstimate]) -> list[str]:
    shapes = {key: estimates[key].raw.shape for key in target.partitions}
    findings = idle_dataset_keys(
        target.spec, resolve_rules(target, shapes, tokenizer), list(map(kind_of, shapes.values()))
    )
    return [warning.message for warning in warnings_of(f"datasets.{target.name}", findings)]


def _show_benchmark(name: str, spec: BenchmarkSpec, store: Store) -> Document:
    from sft_assets.stages.benchmarks import items_of, pin_benchmark  # a recipe without benchmarks imports no detector

    benchmark = pin_benchmark(name, spec, store, read=False)
    first = items_of(benchmark)[0]
    say(f"\nbenchmark {name}", "bold")
    say(f"{benchmark.items:,} item{'s' * (benchmark.items > 1)}; the first is in {first.file}, row {first.row}:")
    say(f"  {one_line(shortened(first.text.strip(), _ITEM_CHARACTERS))}")
    for warning in benchmark.warnings:
        say(warning.message, "yellow")
    return {"items": benchmark.items, "warnings": [warning.message for warning in benchmark.warnings]}


def _show_dataset(target: Target, dataset: DatasetEstimate, warnings: list[str]) -> None:
    say(f"\ndataset {target.name}", "bold")
    count, noun = round(dataset.examples), "pack" if target.spec.pack else "example"
    size = f"about {abbreviate(count)} {noun}{'s' * (count != 1)} and {abbreviate(dataset.tokens)} tokens"
    say(size + ", before curating" * target.is_curated)
    say("on disk, about: " + ", ".join(f"{format} {console.size(size)}" for format, size in dataset.sizes.items()))
    if dataset.max_length:
        say(
            f"over max_length {dataset.max_length:,}: "
            + ", ".join(f"{key} {share:.1%}" for key, share in dataset.overlong.items())
        )
    for warning in warnings:
        say(warning, "yellow")
