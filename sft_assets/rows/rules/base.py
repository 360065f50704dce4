"""What a rule is given, and what it gives back."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Sequence
from typing import Any, Protocol

import msgspec

from sft_assets.core.errors import UserError
from sft_assets.core.notes import Note
from sft_assets.rows.columns import NamedColumn
from sft_assets.rows.edits import Edit
from sft_assets.rows.texts import RoleText


class Outcome(msgspec.Struct, frozen=True):
    """What a rule did with one row."""

    value: Any  # the row or its content, as it goes on
    edits: Collection[str] = ()  # the rule's `names` under which it changed the row
    left_out: str = ""  # why, for the ledger, if the rule is a filter that took the row
    notes: tuple[Note, ...] = ()
    culprit: RoleText | None = None  # for `preview`: the text for which a filter took the row, if one is to blame


class Rule(ABC):
    """A filter or an edit. It gets its counts, its warnings, its ledger entries and its preview for free."""

    names: Sequence[str] = ()  # under which its work is counted; a filter has one
    columns: Sequence[NamedColumn] = ()  # that it reads

    @abstractmethod
    def apply(self, value: Any) -> Outcome | None:
        """Returns None for a row that it leaves alone. It never changes its argument, and may raise `RowRejected`."""


class Texts(Protocol):
    """What rules need of a kind of row: how to read and edit the texts in its content."""

    roles: tuple[str, ...]
    has_prompts: bool

    def on_prompt(self, rule: Rule) -> Rule: ...

    def texts(self, content: Any) -> list[RoleText]: ...

    def edit_texts(self, content: Any, edit: Callable[[str], list[Edit]]) -> Any: ...


class RuleFailed(UserError):
    """A rule is at fault, and not the row, so the build stops. Whoever knows the row's number adds it."""

    def __init__(self, problem: str, row: int = 0) -> None:
        super().__init__(problem, row)
        self.problem, self.row = problem, row

    def __str__(self) -> str:
        return f"row {self.row}: {self.problem}" if self.row else self.problem

    def in_file(self, file: object, row: int) -> UserError:
        return UserError(f"{file}, row {row}: {self.problem}")
