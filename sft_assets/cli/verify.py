"""`sft-assets verify`: check a dataset's files, and print what was found."""

from pathlib import Path

from sft_assets.checks.verify import verify
from sft_assets.cli.document import Document, Failed
from sft_assets.views.console import say


def run_verify(path: Path, tokenizer: str | None) -> Document:
    findings = verify(path, tokenizer)
    for line in findings.passed:
        say(f"ok  {line}", "green")
    for line in findings.skipped:
        say(line, "dim")
    document = {"passed": findings.passed, "skipped": findings.skipped, "problems": findings.problems}
    if findings.problems:
        raise Failed("\n".join(findings.problems), document)
    return document
