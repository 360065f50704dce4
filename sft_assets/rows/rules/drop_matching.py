"""`drop_matching`: leave out the rows in which a pattern is found."""

from typing import Any

from sft_assets.recipe.source import SourceSpec
from sft_assets.rows.rules.base import Outcome, Rule, Texts


def drop_matching(spec: SourceSpec, kind: Texts) -> list[Rule]:
    """Returns a rule for each pattern whose role the kind has."""
    rules: list[Rule] = []
    for role, patterns in spec.drop_matching.items():
        for number, pattern in enumerate(patterns):
            name = f"drop_matching.{role}" + (f".{number}" if len(patterns) > 1 else "")
            if role == "any" or role in kind.roles:
                rules.append(_DropMatching(name, role, pattern, kind))
    return rules


class _DropMatching(Rule):
    def __init__(self, name: str, role: str, pattern: str, kind: Texts) -> None:
        from sft_assets.rows.rules.patterns import BoundedPattern

        self.names = (name,)
        self._role, self._kind = role, kind
        self._pattern = BoundedPattern(name, pattern)

    def apply(self, value: Any) -> Outcome | None:
        for role, text in self._kind.texts(value):
            is_searched = role == self._role or (self._role == "any" and role != "tools")
            if is_searched and (span := self._pattern.search(text)):
                start, stop = span
                why = f"`{self.names[0]}` matches {text[start:stop][:80]!r}"
                return Outcome(value, left_out=why, culprit=(role, "…" * (start > 0) + text[start:]))
        return None
