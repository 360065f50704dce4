"""Turn the core's verdicts into Dagster's check results."""

import logging
from collections.abc import Iterable, Sequence
from typing import Any

import dagster as dg

from sft_assets.checks.verdicts import Verdict, failures
from sft_assets.defs import markdown

_MOST_ROWS = 100


def check_results(log: logging.Logger, checks: Iterable[str], verdicts: Sequence[Verdict]) -> list[dg.AssetCheckResult]:
    """Returns a result for each check, and logs the failures, which Dagster's command line wouldn't print."""
    for message in failures(verdicts):
        log.error(message)
    return [check_result(name, verdicts) for name in checks]


def check_result(name: str, all_verdicts: Sequence[Verdict]) -> dg.AssetCheckResult:
    """Returns one result with a table, since Dagster keeps no check status for each key of a range."""
    verdicts = [verdict for verdict in all_verdicts if verdict.check == name]
    failed = failures(verdicts)
    failed_first = sorted(verdicts, key=lambda verdict: verdict.passed)
    rows = [(verdict.subject, *outcome_cells(verdict)) for verdict in failed_first[: max(len(failed), _MOST_ROWS)]]
    if len(rows) < len(verdicts):
        rows.append((f"{len(verdicts) - len(rows):,} more", "passed", "See each partition."))
    shown: dict[str, Any] = {"results": markdown.table(["of", "result", "figures"], rows)}
    if failed:
        shown["failures"] = "\n".join(failed)
    first_lines = "; ".join(f"{own.subject}: {own.figures}" for own in failed_first[: min(len(failed), 5)])
    return dg.AssetCheckResult(
        check_name=name, passed=not failed, description=markdown.escape(first_lines) or None, metadata=shown
    )


def outcome_cells(verdict: Verdict) -> tuple[str, str]:
    return "passed" if verdict.passed else "FAILED", verdict.figures
