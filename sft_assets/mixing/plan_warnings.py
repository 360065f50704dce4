"""What a plan's user should hear of: settings that did nothing, or not what they seem to ask for."""

from sft_assets.core.notes import ReportedWarning, warnings_of
from sft_assets.mixing.inputs import MixInputs, idle_dataset_keys
from sft_assets.published.manifest import Balance, Contribution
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
