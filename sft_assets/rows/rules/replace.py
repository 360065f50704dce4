"""`replace`: literal texts for others, in one pass, so that what is put in is never replaced again."""

import re
from typing import Any

from sft_assets.core.errors import RowRejected
from sft_assets.rows.edits import Edit
from sft_assets.rows.rules.base import Outcome, Rule, Texts

_MOST_CHARACTERS_ADDED = 2**25


class Replace(Rule):
    def __init__(self, replacements: dict[str, str], kind: Texts) -> None:
        self.names = [f"replace.{old}" for old in replacements]
        self._replacements, self._kind = replacements, kind
        self._pattern = re.compile("|".join(map(re.escape, sorted(replacements, key=len, reverse=True))))

    def apply(self, value: Any) -> Outcome | None:
        found: dict[str, None] = {}
        added = 0

        def find_edits(text: str) -> list[Edit]:
            nonlocal added
            edits = []
            for match in self._pattern.finditer(text):
                new = self._replacements[match[0]]
                added += len(new) - len(match[0])
                if added > _MOST_CHARACTERS_ADDED:
                    raise RowRejected("too_large", f"`replace` would add over {_MOST_CHARACTERS_ADDED:,} characters")
                found[match[0]] = None
                edits.append(Edit(*match.span(), new))
            return edits

        edited = self._kind.edit_texts(value, find_edits)
        return Outcome(edited, edits=[f"replace.{old}" for old in found]) if found else None
