"""What a run's log says of a long step."""

import logging

import pytest

from sft_assets.workers import progress


@pytest.mark.parametrize(
    ("total", "unit", "line"),
    [
        (160, "tasks", "Step: 25%, 2.0 tasks a second, 60 s left"),
        (240_000_000, "bytes", "Step: 25%, 3.0 M bytes a second, 60 s left"),
    ],
)
def test_a_rate_is_readable_at_any_size(monkeypatch, caplog, total, unit, line):
    now = [0.0]
    monkeypatch.setattr(progress.time, "monotonic", lambda: now[0])
    with caplog.at_level(logging.INFO, progress.log.name), progress.logged_progress("Step", total, unit) as advance:
        now[0] = 20.0
        advance(total // 4)
    assert caplog.messages == [line]
