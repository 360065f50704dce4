"""The verdicts that block a build. Each names the place and the figures."""

from collections.abc import Iterable
from dataclasses import dataclass

from sft_assets.core.layouts import LAYOUTS, Layout
from sft_assets.core.notes import WHOLE_DOCUMENT, Finding
from sft_assets.kinds import kind_of
from sft_assets.recipe.checks import Checks, MaskRatio
from sft_assets.shards.source_index import SourceIndex
from sft_assets.shards.tally import Tally
from sft_assets.sources.raw import Shape


@dataclass(frozen=True)
class Verdict:
    check: str
    subject: str  # a source's key, or `<dataset>/<asset>`
    passed: bool
    figures: str
    advice: str = ""  # if it failed

    def __str__(self) -> str:
        outcome = "passed" if self.passed else "failed"
        return f"{self.subject}: {self.check} {outcome}: {self.figures}. {self.advice}".strip()


def failures(verdicts: Iterable[Verdict]) -> list[str]:
    return [str(verdict) for verdict in verdicts if not verdict.passed]


def check_source(source: SourceIndex, limits: Checks) -> list[Verdict]:
    return check_tally(source.key, source.shape, source.tally, source.findings, limits)


def check_tally(key: str, shape: Shape, tally: Tally, findings: list[Finding], limits: Checks) -> list[Verdict]:
    """Judges the rows of a source, or of a sample of it."""
    verdicts = [_reject_rate(key, tally, limits)]
    if kind_of(shape).has_mask and tally.tokens:
        return [*verdicts, mask_ratio(key, tally.trained, tally.tokens, mask_limits(limits, findings))]
    if tally.tokens:
        return [*verdicts, no_mask(key, LAYOUTS.get(shape.kind))]
    return [*verdicts, Verdict("mask_ratio", key, True, "no tokens")]


def no_mask(subject: str, layout: Layout | None) -> Verdict:
    return Verdict("mask_ratio", subject, True, f"{layout.plural} have no mask" if layout else "text has no mask")


def mask_limits(checks: Checks, findings: Iterable[Finding]) -> MaskRatio:
    """Returns a source's limits. With documents among its rows, all of its tokens may be trained."""
    if "max" not in checks.mask_ratio.non_default() and any(finding.note == WHOLE_DOCUMENT for finding in findings):
        return MaskRatio(min=checks.mask_ratio.min, max=1)
    return checks.mask_ratio


def _reject_rate(key: str, tally: Tally, checks: Checks) -> Verdict:
    """Measures the rejected rows against those that no rule left out, so that a filter can't dilute them."""
    limit = checks.max_rejected
    reasons = checks.counted(tally.rejected)
    rejected, wanted = sum(reasons.values()), tally.read - tally.rejected.get("filtered", 0)
    share = rejected / max(wanted, 1)
    rows = "rows" if wanted == tally.read else "unfiltered rows"
    figures = f"{rejected:,} of {wanted:,} {rows} rejected ({share:.1%}); the limit is {limit:.1%}"
    if share <= limit:
        return Verdict("reject_rate", key, True, figures)
    lines = ["Fix the rows, or raise `checks.max_rejected`. To let one reason pass, list it in `checks.ignore`."]
    for reason, count in list(reasons.items())[:3]:
        first = tally.first_rejections[reason]
        lines.append(f"  {count:,} {reason}, such as {first.file}, row {first.row}: {first.detail}")
    return Verdict("reject_rate", key, False, figures, "\n".join(lines))


def mask_ratio(subject: str, trained: int, tokens: int, limits: MaskRatio) -> Verdict:
    ratio = trained / tokens
    figures = f"{trained:,} of {tokens:,} tokens trained ({ratio:.3f}); the limits are {limits.min:g} to {limits.max:g}"
    passed = limits.min <= ratio <= limits.max
    advice = "Look at the masks with `sft-assets preview`. If they are right, change `checks.mask_ratio`."
    return Verdict("mask_ratio", subject, passed, figures, "" if passed else advice)
