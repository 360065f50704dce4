"""The account of one unit's rows, as its batches are encoded. Each stored row gives examples or one drop."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field

from sft_assets.core.drops import REASONS, Drop
from sft_assets.core.encoded_rows import EncodedRows
from sft_assets.core.notes import RULE_EDITED, RULE_FILTERED, RULE_SAW, Finding, Note, of_rule
from sft_assets.rows.rules.base import Rule
from sft_assets.shards.source_reader import Lost, Said

PARTLY_LOST = Note(
    "partly_lost",
    "`transform` made several rows, of which some are kept and some were left out as {subject}",
    "transform",
    "The ledger has only stored rows of which nothing is kept, so it doesn't list these.",
)


@dataclass
class Collected:
    """What a unit's batches have given so far."""

    span: int = 0
    read: int = 0
    batches: list[EncodedRows] = field(default_factory=list)
    rows: list[int] = field(default_factory=list)  # [examples]
    row_ids: list[int] = field(default_factory=list)  # [examples]
    prompt_hashes: list[int] = field(default_factory=list)  # [examples], if the kind has prompts
    kept: list[tuple[bytes | None, ...]] = field(default_factory=list)  # [examples], if the source keeps columns
    parts: list[int] = field(default_factory=list)  # [examples], if the source has a `transform`
    drops: list[tuple[Drop, int]] = field(default_factory=list)  # in order, each with its row's id
    rejected: Counter[str] = field(default_factory=Counter)  # the drops, by reason
    _notes: dict[Note, list[int]] = field(default_factory=dict)  # how many rows, the first of them and the last
    _seen: Counter[Rule] = field(default_factory=Counter)

    def note(self, row: int, notes: Iterable[Note]) -> None:
        """Counts each note for a row, once however many results the row has."""
        for note in notes:
            figures = self._notes.get(note)
            if figures is None:
                self._notes[note] = [1, row, row]
            elif figures[2] != row:
                figures[0] += 1
                figures[2] = row

    def count_rules(self, row: int, results: list[Said | Lost]) -> None:
        """Counts the rules that saw a stored row, and those that edited it."""
        steps = [step for result in results for step in result.steps]
        for rule in dict.fromkeys(step.rule for step in steps):
            self._seen[rule] += 1
        for step in steps:
            if step.outcome is not None:
                self.note(row, [*(of_rule(RULE_EDITED, name) for name in step.outcome.edits), *step.outcome.notes])

    def lose(self, row: int, losses: list[Lost], has_examples: bool) -> None:
        """Drops a row that has no example, with its worst loss. Of a row that has some, it notes what was lost."""
        rejected = [lost for lost in losses if not lost.filter]
        worst = (
            None if has_examples else max(rejected or losses, key=lambda lost: REASONS[lost.rejection.reason].counts)
        )
        # A filter that takes a part of a row has edited it.
        filters = [lost.filter for lost in losses if lost.filter and (not worst or lost.filter != worst.filter)]
        self.note(row, [of_rule(RULE_EDITED, name) for name in filters])
        if worst is None:
            self.note(row, [PARTLY_LOST.about(lost.rejection.reason) for lost in rejected])
            return
        self.drops.append((Drop(row, worst.rejection.reason, worst.rejection.detail), worst.row_id))
        self.rejected[worst.rejection.reason] += 1
        if note := of_rule(RULE_FILTERED, worst.filter) if worst.filter else REASONS[worst.rejection.reason].note:
            self.note(row, [note])

    def findings(self) -> list[Finding]:
        seen = [Finding(of_rule(RULE_SAW, name), count) for rule, count in self._seen.items() for name in rule.names]
        return seen + [Finding(note, count, row=first) for note, (count, first, _) in self._notes.items()]
