"""Warnings as data. The code that notices something declares a `Note`, and a `Finding` counts where it holds."""

from collections import Counter
from collections.abc import Iterable
from functools import lru_cache
from typing import Literal

import msgspec
from msgspec.structs import replace

# Rows may have keys of their own without end, so past this many a topic's subjects are counted together.
MAX_SUBJECTS = 30
_OTHER_SUBJECTS = "…"


class Note(msgspec.Struct, frozen=True, cache_hash=True, omit_defaults=True):
    """Something that users should know of a row, a file or a whole source."""

    topic: str  # a stable code
    text: str  # a clause, in which `{subject}` stands for the subject
    key: str | None = None  # the recipe key that settles it, if one does
    advice: str = ""  # a sentence on how
    subject: str = ""  # such as the name of a field
    unit: Literal["row", "file", "source"] = "row"

    def about(self, subject: str) -> "Note":
        return replace(self, subject=subject[:100])


def ignorable(topic: str, text: str, remedy: str = "", subject: str = "") -> Note:
    """Returns a note that ends once `ignore_fields` lists its subject. `remedy` is a sentence on what else helps."""
    advice = f"{remedy} If that is as it should be, set `ignore_fields: [{{subject}}]`.".lstrip()
    return Note(topic, text, "ignore_fields", advice, subject)


class Finding(msgspec.Struct, frozen=True, omit_defaults=True):
    """A note, with how many rows or files it holds for and the first of them."""

    note: Note
    count: int = 1
    file: str = ""
    row: int = 0  # 0 unless the note is of rows


class ReportedWarning(msgspec.Struct, frozen=True):
    """A warning as the manifest gives it."""

    message: str  # all of the rest, in words
    topic: str
    source: str | None = None
    subjects: list[str] = []
    count: int | None = None
    file: str | None = None
    row: int | None = None
    key: str | None = None


CONTROL_TEXT = Note(
    "control_text",
    "text that spells a special token was kept as text",
    "special_tokens_in_text",
    "`special_tokens_in_text: parse` makes it that token.",
)
DISTRUSTED_ENGINE = Note(
    "distrusted_engine",
    "the engine {subject} failed an audit with this tokenizer, so these tokens were made without it",
    advice="No key settles it. Copies of datasets that were built before it was caught may hold wrong tokens.",
    unit="source",
)
# Most files have some, so these are listed and not warned of.
UNUSED_COLUMN = Note("unused_column", "the column {subject} is not used")
# Not a warning either. It lifts the upper limit of the mask ratio, which is there to catch prompts that are trained.
WHOLE_DOCUMENT = Note("whole_document", "the row is a document among chat, and all of it is trained")

# A source's rules are counted as findings, so that their counts add up and travel as warnings do.
RULE_SAW = Note("rule_saw", "{subject} saw the row")
RULE_FILTERED = Note("rule_filtered", "{subject} left the row out")
RULE_EDITED = Note("rule_edited", "{subject} changed the row")
RULE_TOPICS = (RULE_SAW.topic, RULE_FILTERED.topic, RULE_EDITED.topic)


class RuleCount(msgspec.Struct, frozen=True):
    """What one rule of a source did, in stored rows."""

    rule: str  # its key in the recipe, such as `where` or `drop_matching.assistant`
    seen: int  # the rows that reached it
    filtered: int
    edited: int

    def __str__(self) -> str:
        deeds = {"left out": self.filtered, "changed": self.edited}
        done = " and ".join(f"{verb} {count:,}" for verb, count in deeds.items() if count) or "matched none"
        return f"`{self.rule}` {done} of {self.seen:,} row{'s' * (self.seen != 1)}"


@lru_cache(4096)
def of_rule(note: Note, rule: str) -> Note:
    return replace(note, subject=rule)


def merge_findings(findings: Iterable[Finding]) -> list[Finding]:
    """Adds up the findings of each note. They come in the order of their rows, so the first gives the place."""
    merged: dict[Note, Finding] = {}
    subjects: Counter[str] = Counter()
    for finding in findings:
        note = finding.note
        if note not in merged and note.topic not in RULE_TOPICS:
            subjects[note.topic] += 1
            if subjects[note.topic] > MAX_SUBJECTS:
                note = note.about(_OTHER_SUBJECTS)
        first = merged.get(note)
        merged[note] = replace(first, count=first.count + finding.count) if first else replace(finding, note=note)
    return list(merged.values())


def unused_columns(findings: Iterable[Finding]) -> list[str]:
    return [finding.note.subject for finding in findings if finding.note.topic == UNUSED_COLUMN.topic]


def rule_counts(findings: Iterable[Finding]) -> list[RuleCount]:
    """Returns what each of a source's rules did, in the order in which they apply."""
    counts = Counter({(own.note.topic, own.note.subject): own.count for own in findings})
    rules = [rule for topic, rule in counts if topic == RULE_SAW.topic]
    return [RuleCount(rule, *(counts[topic, rule] for topic in RULE_TOPICS)) for rule in rules]
