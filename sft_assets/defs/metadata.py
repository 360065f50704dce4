"""What the Dagster UI shows of each asset once it has run."""

from pathlib import Path
from typing import Any

import dagster as dg
import pyarrow as pa
import pyarrow.parquet as pq

from sft_assets.checks.verdicts import Verdict, failures
from sft_assets.core.notes import rule_counts, unused_columns
from sft_assets.core.warnings import warnings_of
from sft_assets.curation.curated import CuratedRecord
from sft_assets.defs.check_results import outcome_cells
from sft_assets.defs.markdown import code, paragraphs, picture, table
from sft_assets.mixing.plan import PlanRecord
from sft_assets.published.manifest import Balance, Manifest
from sft_assets.recipe.selection import Target
from sft_assets.recipe.tokenizer import with_keys_of
from sft_assets.sources.raw import RawSource
from sft_assets.stages.curating.curate_keys import PinnedBenchmarks
from sft_assets.stages.tokenize import Tokenized
from sft_assets.stages.write import WrittenOutput
from sft_assets.store.root import Root
from sft_assets.tokenizer.frozen import TokenizerInfo
from sft_assets.views.charts import length_chart
from sft_assets.views.escaping import printable
from sft_assets.views.segment_lines import marked_lines

Metadata = dict[str, Any]
_MOST_FILES = 20
_MOST_ROWS = 100
_COLUMNS = {
    "input_ids": "The example's tokens, unpadded.",
    "attention_mask": "1 for each token.",
    "labels": "Each token's id where it is trained, and -100 elsewhere. Not shifted.",
    "seq_lengths": "The length of each sequence in the pack.",
    "loss_mask": "1 where the next token is trained.",
    "seq_start_id": "Where each sequence of the pack starts.",
    "prompt": "The prompt's messages.",
    "prompt_ids": "The prompt's tokens, up to where the model starts to write.",
    "chosen_ids": "The tokens of the better answer.",
    "rejected_ids": "The tokens of the worse answer.",
    "completion_ids": "The answer's tokens.",
    "label": "Whether the answer is a good one.",
}


def of_tokenizer(info: TokenizerInfo) -> Metadata:
    return {
        "name": info.name,
        "commit": info.commit or "local",
        "vocabulary": info.vocab_size,
        "vocabulary_fingerprint": info.vocabulary_fingerprint,
        "template_fingerprint": info.template_fingerprint,
        "special_tokens": table(["name", "token"], info.special_tokens.items()),
        "chat_template": code(info.templates.get("default", "none"), "jinja"),
    }


def of_raw(raw: RawSource) -> Metadata:
    files = raw.listing.files
    return {
        "shape": raw.shape.description,
        "files": len(files),
        "megabytes": round(raw.size / 1e6, 3),
        **({"commit": raw.listing.commit} if raw.listing.commit else {}),
        "first_files": table(
            ["file", "bytes", "content"], [(file.name, file.size, file.digest[:16]) for file in files[:_MOST_FILES]]
        ),
    }


def of_tokens(tokens: Tokenized, key: str, verdicts: list[Verdict], root: Root) -> Metadata:
    index, rebuilt_because = tokens.indexes[key], tokens.rebuilt_because.get(key)
    tally = index.tally
    metadata: Metadata = {
        "checks": table(["check", "result", "figures"], [(own.check, *outcome_cells(own)) for own in verdicts]),
        **(_of_ledger(root.rejected(key)) if failures(verdicts) and tally.rejected else {}),
        "dagster/partition_row_count": tally.read,
        "tokens": tally.tokens,
        **({"mask_ratio": round(tally.mask_ratio, 4)} if index.kind.has_mask else {}),
        "rejected": tally.rejected_rows,
        "shape": index.shape.description,
        "engine": ", ".join(tally.engines),
        "megabytes_a_second_a_worker": round(tally.bytes / 1e6 / max(tally.seconds, 1e-6), 2),
        "rebuilt_because": rebuilt_because or "nothing changed, so the tokens were reused",
        "lengths": picture("examples by length", length_chart(tally.lengths)),
        "sample": code("\n".join(label + text for label, _, text in marked_lines(index.sample, width=110)), "diff"),
    }
    if tally.rejected:
        drops = [tally.first_rejections[reason] for reason in tally.rejected]
        rows = [
            (drop.reason, tally.rejected[drop.reason], f"{drop.file}, row {drop.row}", drop.detail) for drop in drops
        ]
        metadata["rejects"] = table(["reason", "rows", "first", "detail"], rows)
    if warnings := warnings_of(index.key, index.findings):
        metadata["notes"] = paragraphs(with_keys_of(root.tokenizer_name, warning.message) for warning in warnings)
    if counts := rule_counts(index.findings):
        rows_of_rules = [(count.rule, count.seen, count.filtered, count.edited) for count in counts]
        metadata["rules"] = table(["rule", "rows seen", "left out", "changed"], rows_of_rules)
    if columns := unused_columns(index.findings):
        metadata["unused_columns"] = ", ".join(columns)
    return metadata


def of_failure(problem: str) -> Metadata:
    return {"error": paragraphs(printable(problem).splitlines())}


def _of_ledger(path: Path) -> Metadata:
    with pq.ParquetFile(path) as ledger:
        first = next(ledger.iter_batches(_MOST_ROWS, columns=["file", "row", "reason", "detail"]))
        count = ledger.metadata.num_rows
    title = "rejected_rows" if count == len(first) else f"first_{len(first)}_rejected_rows"
    rows = [list(row.values()) for row in first.to_pylist()]
    return {title: table(first.schema.names, rows), "all_rejected_rows": dg.MetadataValue.path(path)}


def of_benchmarks(benchmarks: PinnedBenchmarks) -> Metadata:
    found = benchmarks.found.values()
    rows = [(own.name, own.items, len(own.listing.files), (own.listing.commit or "local")[:12]) for own in found]
    warnings = [warning.message for own in found for warning in own.warnings]
    return {
        "dagster/row_count": sum(own.items for own in found),
        "benchmarks": table(["benchmark", "items", "files", "commit"], rows),
        **({"warnings": paragraphs(warnings)} if warnings else {}),
        **({"errors": paragraphs(benchmarks.failures.values())} if benchmarks.failures else {}),
    }


def of_curated(record: CuratedRecord) -> Metadata:
    reasons = list(dict.fromkeys(reason for own in record.dropped.values() for reason in own))
    rows = [(key, count, *map(record.dropped[key].get, reasons)) for key, count in record.compared.items()]
    compared = sum(record.compared.values())
    dropped = {reason: sum(own[reason] for own in record.dropped.values()) for reason in reasons}
    metadata: Metadata = {
        "dagster/row_count": compared - sum(dropped.values()),
        "compared": compared,
        **dropped,
        "sources": table(["source", "compared", *reasons], rows),
    }
    if record.matches:
        matches = [(f"{own.score:.2f}", own.row, own.match) for own in record.matches]
        metadata["some_matches"] = table(["score", "dropped", "match"], matches)
    if record.warnings:
        metadata["warnings"] = paragraphs(warning.message for warning in record.warnings)
    return metadata


def of_plan(record: PlanRecord) -> Metadata:
    train = record.splits["train"]
    rows = [
        (
            key,
            f"{share.share:.1%}",
            share.tokens,
            share.epochs,
            account.read,
            account.written,
            account.unused,
            sum(account.rejected.values()),
        )
        for (key, share), account in zip(record.contributions.items(), record.accounts.values(), strict=True)
    ]
    return {
        "dagster/row_count": train.examples,
        "tokens": train.tokens,
        "mask_ratio": round(train.trained_tokens / train.tokens, 4),
        "validation_examples": record.splits["val"].examples if "val" in record.splits else 0,
        **Balance.total(record.balance.values()).examples,
        "sources": table(["source", "share", "tokens", "epochs", "read", "written", "unused", "rejected"], rows),
    }


def of_output(output: WrittenOutput, target: Target) -> Metadata:
    sizes = [(name, seal.size) for name, seal in output.record.files.items()]
    return {
        "dagster/row_count": output.plan.record.splits["train"].examples,
        "megabytes": round(sum(size for _, size in sizes) / 1e6, 3),
        "files": table(["file", "bytes"], sizes[:_MOST_FILES]),
        **_column_schema(output, target),
    }


def of_published(manifest: Manifest, address: str, build: Path, changes: str | None) -> Metadata:
    return {
        "dagster/row_count": manifest.splits["train"].examples,
        "dagster/uri": address,
        "train_from": dg.MetadataValue.path(build),
        "report": dg.MetadataValue.path(f"{address}/report.html"),
        "tokens": manifest.splits["train"].tokens,
        "formats": ", ".join(manifest.formats),
        **({"changes": paragraphs([printable(changes)])} if changes else {}),
        **({"warnings": paragraphs(manifest.warnings)} if manifest.warnings else {}),
    }


def _column_schema(output: WrittenOutput, target: Target) -> Metadata:
    """Returns the columns of an output's first Parquet shard, as its footer gives them."""
    shard = next((name for name in output.record.files if name.endswith(".parquet")), None)
    if shard is None:
        return {}
    kept = (name for partition in target.partitions.values() for name in partition.spec.keep_columns)
    meanings = _COLUMNS | dict.fromkeys(kept, "A kept column.")
    columns = [
        dg.TableColumn(field.name, _type_name(field.type), meanings.get(field.name))
        for field in pq.read_schema(output.folder / shard)
    ]
    return {"dagster/column_schema": dg.TableSchema(columns)}


def _type_name(type: pa.DataType) -> str:
    return f"list<{_type_name(type.value_type)}>" if pa.types.is_list(type) else str(type)
