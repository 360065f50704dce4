"""`sft-assets preview`"""

import logging
from pathlib import Path

import numpy as np

from sft_assets.core.errors import UserError
from sft_assets.core.notes import RuleCount, rule_counts, unused_columns, warnings_of
from sft_assets.kinds import kind_of
from sft_assets.mixing.inputs import idle_dataset_keys, resolve_rules
from sft_assets.pipeline.location import store_for
from sft_assets.recipe.benchmark import BenchmarkSpec
from sft_assets.recipe.load import load_recipe
from sft_assets.recipe.partitions import match_keys
from sft_assets.recipe.selection import Target, select_all
from sft_assets.stages.freeze import stored_tokenizer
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
from sft_assets.views.estimate import DatasetEstimate, SourceEstimate, estimate_dataset, estimate_source
from sft_assets.views.rule_examples import RuleExample, rule_examples

_MOST_SEGMENTS = 24
_ITEM_CHARACTERS = 300


def show_preview(path: Path, sources: list[str], examples: int) -> None:
    console.show_log(logging.WARNING)
    recipe = load_recipe(path)
    selection, store = select_all(recipe), store_for(recipe)
    keys = match_keys(sources or ["*"], selection.partitions, "--source")
    is_frozen = stored_tokenizer(recipe.tokenizer, store)
    tokenizer = FrozenTokenizer.load(store.root.tokenizer) if is_frozen else load_tokenizer(recipe.tokenizer)
    encoder = TextEncoder(tokenizer, engines_of(distrusts(store), tokenizer.info.vocabulary_fingerprint))
    info = encoder.info
    say(f"{info.name}: {info.vocab_size:,} tokens, encoded by {encoder.engine_name}. + marks what is trained.")
    for warning in info.warnings:
        console.show_warning(warning)

    estimates, problems = {}, []
    for key in keys:
        try:
            source = pin(selection.partitions[key], store, read=False)
            ruled = rule_examples(source.raw, source.spec, source.kind)
            estimates[key] = estimate_source(source.raw, source.spec, encoder, examples)
            _show_source(key, estimates[key], ruled)
        except UserError as error:
            problems.append(str(error))
    for name, benchmark in () if sources else selection.benchmarks.items():
        try:
            _show_benchmark(name, benchmark, store)
        except UserError as error:
            problems.append(str(error))
    for target in selection.targets.values():
        try:
            if estimates.keys() >= target.partitions.keys():
                _show_dataset(target, estimate_dataset(target, info, estimates))
                _show_idle_keys(target, info, estimates)
        except UserError as error:
            problems.append(str(error))
    if problems:
        raise UserError("\n".join(problems))


def _show_source(key: str, source: SourceEstimate, ruled: dict[str, list[RuleExample]]) -> None:
    raw, tally = source.raw, source.tally
    files = len(raw.listing.files)
    say(f"\n{key}", "bold")
    say(f"{raw.shape.description}; {files:,} file{'s' * (files > 1)}, {console.size(raw.size)}")
    extent = (
        f"all {tally.read:,} rows"
        if source.scale == 1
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
    for warning in warnings_of(key, source.findings):
        say(warning.message, "yellow")
    for parts in source.examples:
        say("")
        for title, shown in parts.items():
            _show_part(title, shown)


def _show_part(title: str, shown: list[DecodedSegment]) -> None:
    if title:
        say(f"{title}: {sum(own.segment.stop - own.segment.start for own in shown):,} tokens", "bold")
    console.show_segments(shown[:_MOST_SEGMENTS])
    if len(shown) > _MOST_SEGMENTS:
        say(f"  and {len(shown) - _MOST_SEGMENTS} more segments", "dim")


def _show_rule(count: RuleCount, examples: list[RuleExample]) -> None:
    say(str(count))
    for example in examples if count.filtered or count.edited else ():
        say(f"  {example.file}, row {example.row}: {example.why or 'before and after'}", "dim")
        for line in example.before:
            say(f"    - {line}", "red")
        for line in example.after:
            say(f"    + {line}", "green")


def _show_idle_keys(target: Target, tokenizer: TokenizerInfo, estimates: dict[str, SourceEstimate]) -> None:
    shapes = {key: estimates[key].raw.shape for key in target.partitions}
    findings = idle_dataset_keys(
        target.spec, resolve_rules(target, shapes, tokenizer), list(map(kind_of, shapes.values()))
    )
    for warning in warnings_of(f"datasets.{target.name}", findings):
        say(warning.message, "yellow")


def _show_benchmark(name: str, spec: BenchmarkSpec, store: Store) -> None:
    from sft_assets.stages.benchmarks import items_of, pin_benchmark  # a recipe without benchmarks imports no detector

    benchmark = pin_benchmark(name, spec, store, read=False)
    first = items_of(benchmark)[0]
    say(f"\nbenchmark {name}", "bold")
    say(f"{benchmark.items:,} item{'s' * (benchmark.items > 1)}; the first is in {first.file}, row {first.row}:")
    say("  " + first.text.strip()[:_ITEM_CHARACTERS].replace("\n", "↵") + "…" * (len(first.text) > _ITEM_CHARACTERS))
    for warning in benchmark.warnings:
        say(warning.message, "yellow")


def _show_dataset(target: Target, dataset: DatasetEstimate) -> None:
    say(f"\ndataset {target.name}", "bold")
    size = f"about {abbreviate(round(dataset.examples))} examples and {abbreviate(dataset.tokens)} tokens"
    say(size + ", before curating" * target.is_curated)
    say("on disk, about: " + ", ".join(f"{format} {console.size(size)}" for format, size in dataset.sizes.items()))
    if dataset.max_length:
        say(
            f"over max_length {dataset.max_length:,}: "
            + ", ".join(f"{key} {share:.1%}" for key, share in dataset.overlong.items())
        )
