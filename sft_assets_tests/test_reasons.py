"""Every reason for leaving a row out is declared once, and the docs and the report take their words from there."""

import re
from pathlib import Path

import pytest

import sft_assets
from sft_assets.core.drops import REASONS, Drop
from sft_assets.views.reasons_page import reasons_page
from sft_assets_tests.support.chats import U, chat, numbered_chats

CODE = "\n".join(path.read_text() for path in Path(sft_assets.__file__).parent.rglob("*.py"))


def test_every_reason_that_the_code_gives_is_declared():
    given = set(re.findall(r'RowRejected\(\s*"(\w+)"', CODE))
    assert len(given) > 20
    assert given <= REASONS.keys()


def test_a_drop_with_an_undeclared_reason_is_refused():
    with pytest.raises(LookupError, match="`whim` is not among the REASONS"):
        Drop(1, "whim", "")


def test_the_docs_have_the_table():
    assert (Path(__file__).parents[1] / "docs/reference/reasons.md").read_text() == reasons_page(), "run `make docs`"


def test_the_report_explains_the_drops_of_every_stage(space):
    space.allow_rejects()
    space.source("s", [*numbered_chats(1) * 2, chat(U("Anyone?"))])
    report = (space.build(dedup=True).published / "report.html").read_text()
    assert "An earlier row has the same tokens and mask." in report
    assert "The conversation has no assistant message." in report
