"""Print to the terminal. Nothing that comes from data is read as markup or as an escape sequence."""

import io
import logging
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from rich import progress as bars
from rich.console import Console
from rich.table import Table
from rich.text import Text

from sft_assets.tokenizer.decode import DecodedSegment
from sft_assets.views.charts import abbreviate
from sft_assets.views.escaping import printable
from sft_assets.views.segment_lines import COLOURS, marked_lines
from sft_assets.workers.progress import Advance, Meter

for stream in (sys.stdout, sys.stderr):
    if isinstance(stream, io.TextIOWrapper):
        stream.reconfigure(errors="replace")  # an ASCII locale must not crash a summary
out = Console(markup=False, highlight=False, emoji=False)
err = Console(markup=False, highlight=False, emoji=False, stderr=True)


def say(text: str, style: str = "", console: Console = out) -> None:
    console.print(Text(printable(text), style), soft_wrap=True)


def show_error(message: str) -> None:
    err.print(Text("Error: ", "bold red") + Text(printable(message)), soft_wrap=True)


def show_warning(message: str) -> None:
    err.print(Text("Warning: ", "bold yellow") + Text(printable(message)), soft_wrap=True)


def show_table(header: Sequence[str], rows: Sequence[Sequence[object]]) -> None:
    """Prints a table whose first column is names, and whose others are figures."""
    table = Table(box=None, pad_edge=False, header_style="dim")
    for number, title in enumerate(header):
        table.add_column(title, justify="right" if number else "left")
    for row in rows:
        table.add_row(*(f"{cell:,}" if isinstance(cell, int) else Text(printable(str(cell))) for cell in row))
    # At its full width, since rich would shorten the figures to fit a narrow terminal.
    table.width = out.measure(table, options=out.options.update_width(sys.maxsize)).maximum
    out.print(table, crop=False)


def show_segments(shown: Sequence[DecodedSegment], figures: str = "") -> None:
    for label, part, text in marked_lines(shown, out.width, figures):
        colour = COLOURS[part.segment.kind]
        out.print(Text(label, colour) + Text(text, f"bold {colour}" if part.segment.trained else "dim"), soft_wrap=True)


def size(count: float) -> str:
    """Formats a count of bytes: 1234567 -> 1.23 MB."""
    text = abbreviate(count)
    return f"{text[:-1]} {text[-1].replace('B', 'G')}B" if text[-1].isalpha() else f"{text} B"


class _LogLines(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        if record.levelno >= logging.WARNING:
            show_warning(record.getMessage())
        else:
            say(record.getMessage(), "dim", err)


def show_log(level: int = logging.INFO) -> None:
    core = logging.getLogger("sft_assets")
    core.handlers, core.propagate = [_LogLines(level)], False
    core.setLevel(logging.INFO)


@contextmanager
def progress(task: str, total: int, unit: str, seconds_between_lines: float = 5) -> Iterator[Advance]:
    """Shows a bar on a terminal, and elsewhere a line every few seconds."""
    meter = Meter(total)
    columns = (
        bars.TextColumn("{task.description}", markup=False),
        bars.BarColumn(),
        bars.TextColumn("{task.fields[figures]}"),
    )
    with bars.Progress(*columns, console=err, transient=True, disable=not err.is_terminal) as bar:
        handle = bar.add_task(task, total=total or None, figures="")

        def advance(amount: int) -> None:
            meter.done += amount
            if not meter.done:
                return
            speed = size(meter.rate) if unit == "bytes" else f"{abbreviate(meter.rate)} {unit}"
            minutes, seconds = divmod(round(meter.seconds_left), 60)
            figures = f"{meter.fraction:.0%}  {speed}/s  {minutes}:{seconds:02d} left"
            bar.update(handle, completed=meter.done, figures=figures)
            if not err.is_terminal and meter.is_due(seconds_between_lines):
                say(f"{task}: {figures}", console=err)

        yield advance
