"""What a preview's samples say of whether the build will pass."""

from dataclasses import dataclass

from sft_assets.checks.verdicts import Verdict, check_tally
from sft_assets.recipe.checks import Checks
from sft_assets.recipe.mix import Validation
from sft_assets.recipe.selection import Target
from sft_assets.views.dataset_estimate import DatasetEstimate
from sft_assets.views.estimate import SourceEstimate


@dataclass(frozen=True)
class Forecast:
    """A check that a sample fails."""

    message: str
    is_sure: bool  # that the whole source fails it too


def source_forecasts(label: str, source: SourceEstimate, checks: Checks) -> list[Forecast]:
    verdicts = check_tally(label, source.raw.shape, source.tally, source.findings, checks)
    return [_forecast(source, checks, verdict) for verdict in verdicts if not verdict.passed]


def _forecast(source: SourceEstimate, checks: Checks, verdict: Verdict) -> Forecast:
    # A sample without an example has been read on for as long as a preview can wait.
    is_hopeless = verdict.check == "reject_rate" and (source.rejects_too_many(checks) or not source.tally.examples)
    is_sure = source.is_whole or is_hopeless
    outcome = "would fail" if is_sure else "may fail"
    extent = "" if source.is_whole else f", by its first {source.tally.read:,} rows"
    return Forecast(
        f"{verdict.subject}: {verdict.check} {outcome}{extent}: {verdict.figures}. {verdict.advice}", is_sure
    )


def why_empty(target: Target, dataset: DatasetEstimate, sources: dict[str, SourceEstimate]) -> str | None:
    """Returns why a dataset would surely have no training example, if it would."""
    spec, own = target.spec, [sources[key] for key in target.partitions]
    if not all(source.is_whole for source in own):
        return None
    if not any(source.tally.examples for source in own):
        return "Every row is rejected or filtered."
    if not dataset.rows:
        return f"Every row is too long. Raise `max_length` from {dataset.max_length:,}."
    if spec.chunk and dataset.tokens < spec.chunk:
        return f"No source has {spec.chunk:,} tokens to fill a `chunk` with."
    if isinstance(spec.validation, Validation) and (spec.validation.rows or 0) >= sum(s.tally.examples for s in own):
        return "`validation` takes all the rows."
    return None
