"""Put findings into words, as the warnings that the terminal, the manifest and the report give."""

from collections.abc import Iterable, Mapping

from msgspec.structs import replace

from sft_assets.core.notes import (
    DISTRUSTED_ENGINE,
    RULE_TOPICS,
    UNUSED_COLUMN,
    WHOLE_DOCUMENT,
    Finding,
    Note,
    ReportedWarning,
    merge_findings,
    rule_counts,
)


def warnings_of(source: str, findings: Iterable[Finding]) -> list[ReportedWarning]:
    """Returns a source's warnings. Findings that differ only in their subject share one."""
    subjects: dict[Finding, list[str]] = {}
    findings = list(findings)
    for finding in [*findings, *_doubts_about_rules(findings)]:
        if finding.note.topic not in (UNUSED_COLUMN.topic, WHOLE_DOCUMENT.topic, *RULE_TOPICS):
            subjects.setdefault(replace(finding, note=finding.note.about("")), []).append(finding.note.subject)
    return [_warning(source, finding, list(filter(None, own))) for finding, own in subjects.items()]


def warnings_of_sources(findings: Mapping[str, Iterable[Finding]]) -> list[ReportedWarning]:
    """Returns the warnings of several sources. One that concerns the tokenizer is given once for them all."""
    of_tokenizer: dict[Note, dict[str, Finding]] = {}
    warnings = []
    for source, found in findings.items():
        own = []
        for finding in found:
            if (finding.note.key or "").startswith("tokenizer.") or finding.note.topic == DISTRUSTED_ENGINE.topic:
                of_tokenizer.setdefault(finding.note, {})[source] = finding
            else:
                own.append(finding)
        warnings += warnings_of(source, own)
    for by_source in of_tokenizer.values():
        first, *others = by_source
        [warning] = warnings_of(first, merge_findings(by_source.values()))
        if others:
            sources = f"{first} and {len(others):,} more source{'s' * (len(others) > 1)}"
            warning = replace(warning, message=sources + warning.message.removeprefix(first))
        warnings.append(warning)
    return warnings


def _doubts_about_rules(findings: list[Finding]) -> list[Finding]:
    """Returns a finding for each rule that did nothing, or that left out every row."""
    doubts = []
    for count in rule_counts(findings):
        key, rows = count.rule.partition(".")[0], f"{count.seen:,} row{'s' * (count.seen != 1)}"
        if count.filtered == count.seen:
            note = Note("rule_takes_all", f"{{subject}} left out every row that reached it ({rows})", key, "Check it.")
        elif not (count.filtered or count.edited):
            text = f"{{subject}} had no effect on the {rows} that reached it"
            note = Note("idle_rule", text, key, "Check it, or remove it.")
        else:
            continue
        doubts.append(Finding(replace(note, subject=count.rule, unit="source")))
    return doubts


def _warning(source: str, finding: Finding, subjects: list[str]) -> ReportedWarning:
    note, count = finding.note, finding.count
    text = note.text.replace("{subject}", ", ".join(f"`{subject}`" for subject in subjects))
    advice = note.advice.replace("{subject}", ", ".join(subjects))
    if note.unit == "source":
        return ReportedWarning(f"{source}: {text}. {advice}".strip(), note.topic, source, subjects, key=note.key)
    place = ", ".join(filter(None, [finding.file, f"row {finding.row}" if finding.row else ""]))
    where = f"{'The first is' if count > 1 else 'It is'} {place}."
    message = f"{source}: in {count:,} {note.unit}{'s' * (count != 1)}, {text}. {where} {advice}".strip()
    return ReportedWarning(message, note.topic, source, subjects, count, finding.file, finding.row or None, note.key)
