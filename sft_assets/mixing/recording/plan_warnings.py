"""A plan's warnings: settings that did nothing, or not what they seem to ask for."""

from sft_assets.core.dataset_rules import Rules
from sft_assets.core.notes import Finding, ReportedWarning
from sft_assets.core.warnings import warnings_of
from sft_assets.kinds import KINDS
from sft_assets.kinds.base import RowKind
from sft_assets.kinds.idle_keys import idle_keys
from sft_assets.mixing.mix_inputs import MixInputs
from sft_assets.published.manifest import Balance, Contribution
from sft_assets.recipe.dataset import DatasetSpec
from sft_assets.recipe.mix import Validation


def plan_warnings(
    inputs: MixInputs, mix: dict[str, Contribution], balance: dict[str, Balance], has_validation: bool, held_out: int
) -> list[ReportedWarning]:
    name, spec = inputs.target.name, inputs.target.spec
    warnings = list(inputs.curated.warnings) if inputs.curated else []
    for key, share in mix.items():
        if spec.shares and share.epochs > spec.epochs:
            message = f"{key}: repeats {share.epochs / spec.epochs:.2f} times to fill its share."
            warnings.append(ReportedWarning(message, "repeats", key, key="total_tokens"))
        if not share.tokens:
            warnings.append(ReportedWarning(f"{key}: gives no training tokens to {name}.", "no_tokens", key))
    warnings += warnings_of(f"datasets.{name}", idle_dataset_keys(spec, inputs.rules, inputs.kinds))
    if spec.validation and not has_validation:
        setting = "validation" if isinstance(spec.validation, Validation) else f"validation: {spec.validation}"
        message = f"{name}: `{setting}` drew too little for one example, so there are no val files."
        warnings.append(ReportedWarning(message, "no_validation", key="validation"))
    elif isinstance(spec.validation, Validation) and held_out < (spec.validation.rows or 0):
        message = (
            f"{name}: `validation` asks for {spec.validation.rows:,} rows, and has {held_out:,}. A row that is drawn "
            "is not replaced if it is too long or in a `chunk`'s tail, and under `by` a group is never split."
        )
        warnings.append(ReportedWarning(message, "short_validation", key="validation"))
    votes = Balance.total(balance.values()).examples
    if missing := [label for label in ("good", "bad") if votes.get(label) == 0]:
        message = f"{name}: no training vote is {missing[0]}, and KTO learns from both. Check the sources' `label`."
        warnings.append(ReportedWarning(message, "one_label", key="label"))
    return warnings


def idle_dataset_keys(spec: DatasetSpec, rules: Rules, kinds: list[RowKind]) -> list[Finding]:
    """Returns a finding for each key that a dataset sets, and that can have no effect on it."""
    for_other_kinds = {key for kind in KINDS.values() for key in kind.dataset_keys}
    for_other_kinds -= {key for kind in kinds for key in kind.dataset_keys}
    findings = list(idle_keys(spec, for_other_kinds, "on the kind of its sources"))
    if not spec.chunk:
        findings += idle_keys(spec, ["wrap"], "without `chunk`")
    if not rules.max_length:
        findings += idle_keys(spec, ["overlong"], "without `max_length`")
    if not spec.shares:
        findings += idle_keys(spec, ["shares_count"], "without `shares`")
    if not (spec.shuffle or spec.shares or spec.sample or any(passes % 1 for passes in spec.repeat.values())):
        findings += idle_keys(spec, ["seed"], "where nothing is shuffled or sampled")
    return findings
