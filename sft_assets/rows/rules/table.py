"""The rules, by their key in the recipe and in the order in which they apply."""

from collections.abc import Callable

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
# These take its content, once it has its id. They suit every kind that has texts.
_OF_TEXTS: dict[str, Callable[[SourceSpec, Texts], list[Rule]]] = {
    "drop_matching": drop_matching,
    "replace": lambda spec, kind: [Replace(spec.replace, kind)],
}
# These take a `Conversation`, and suit every kind that has prompts. Of a pair or a vote they are given the prompt.
_OF_PROMPTS: dict[str, Callable[[SourceSpec], Rule]] = {
    "system": lambda spec: SetSystem(spec.system),
    "tools_format": lambda spec: OpenAITools(),
}


def column_rules(spec: SourceSpec) -> list[Rule]:
    return [make(spec) for keys, make in _OF_COLUMNS.items() if set(keys) & set(spec.rule_keys)]


def content_rules(spec: SourceSpec, kind: Texts) -> list[Rule]:
    """Returns the source's rules that suit this kind's content."""
    keys = set(spec.rule_keys) - set(unsuited_keys(spec, kind))
    of_texts = [rule for key, make in _OF_TEXTS.items() if key in keys for rule in make(spec, kind)]
    return of_texts + [kind.on_prompt(make(spec)) for key, make in _OF_PROMPTS.items() if key in keys]


def unsuited_keys(spec: SourceSpec, kind: Texts) -> list[str]:
    """Returns the source's keys whose rules can't act on this kind's content."""
    return [
        key
        for key in spec.rule_keys
        if (key in _OF_TEXTS and not kind.roles) or (key in _OF_PROMPTS and not kind.has_prompts)
    ]
