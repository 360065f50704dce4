"""What is done to a stored row before any kind reads it."""

from sft_assets.recipe.source import SourceSpec
from sft_assets.rows.column_code import ColumnTemplate
from sft_assets.rows.kept import KeptColumns
from sft_assets.rows.rules.base import Rule


class RowSteps:
    """A source's `transform`, its rules over columns, and every column that its keys name in passing."""

    def __init__(self, spec: SourceSpec, trial: bool = False) -> None:
        self.transform = None
        self.rules: list[Rule] = []
        if spec.rule_keys:
            from sft_assets.rows.rules.table import column_rules
            from sft_assets.rows.rules.transform import Transform

            self.transform = Transform(spec, trial) if spec.transform else None
            self.rules = column_rules(spec)
        self.columns = [column for rule in self.rules for column in rule.columns]
        self.kept = KeptColumns(spec)
        self.columns += self.kept.columns
        if spec.text_template:
            self.columns += ColumnTemplate("text_template", spec.text_template).columns
