"""The rules, by their key in the recipe and in the order in which they apply."""

from collections.abc import Callable, Collection

from sft_assets.recipe.source import SourceSpec
from sft_assets.rows.rules.base import Rule, Texts
from sft_assets.rows.rules.drop_matching import drop_matching
from sft_assets.rows.rules.replace import Replace
from sft_assets.rows.rules.system import SetSystem
from sft_assets.rows.rules.tools_format import OpenAITools
from sft_assets.rows.rules.turn_templates import TurnTemplates
from sft_assets.rows.rules.where import Where

# These take a stored row, after `transform`.
_OF_COLUMNS: dict[tuple[str, ...], Callable[[SourceSpec], Rule]] = {
    ("where",): Where,
    ("prompt_template", "completion_template"): TurnTemplates,
}
# These take its content, once it has its id. A kind's `rule_keys` say which of them act on it.
_OF_CONTENT: dict[str, Callable[[SourceSpec, Texts], list[Rule]]] = {
    "drop_matching": drop_matching,
    "replace": lambda spec, kind: [Replace(spec.replace, kind)],
    "system": lambda spec, kind: [SetSystem(spec.system)],
    "tools_format": lambda spec, kind: [OpenAITools()],
}
CONTENT_KEYS = list(_OF_CONTENT)


def column_rules(spec: SourceSpec) -> list[Rule]:
    return [make(spec) for keys, make in _OF_COLUMNS.items() if set(keys) & set(spec.rule_keys)]


def content_rules(spec: SourceSpec, kind: Texts, keys: Collection[str]) -> list[Rule]:
    """Returns the rules that the source sets, among these keys."""
    chosen = [make for key, make in _OF_CONTENT.items() if key in keys and key in spec.rule_keys]
    return [rule for make in chosen for rule in make(spec, kind)]
